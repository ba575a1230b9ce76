"""Find the part of a text that is marked as its final answer."""

import re
from typing import NamedTuple

from fairtrial.metrics.checks.json import is_citation

RETRACTION = re.compile(
    r"\b(?:wait|actually|oops|sorry|correction|mistake|reconsider\w*|second thought|scratch that"
    r"|(?:that|this|which)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct)))\b",
    re.IGNORECASE,
)
"""Words with which a reply goes back on what it said."""

_MARK = re.compile(
    r"""
      (?P<box> \\(?:boxed|fbox) \s* \{ )
    | (?P<tag> <answer> )
    | (?P<line> (?<!\#)\#{4}(?!\#) | ^[ \t*]* A: )
    | (?i: \banswer ["*]* [ ]? (?: [:=] | (?:is|would[ ]be)\b :? ) ) | 答案 [是为：:]+
    """,
    re.VERBOSE | re.MULTILINE,
)
_SUPPOSED = re.compile(r"\b(?:if|whether|suppose|assume)(?: the| my)? \Z", re.IGNORECASE)
_BRACE = re.compile(r"\\.|[{}]")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[()\[\], ]|\\q?quad|\\text|[{}]|\b(?:and|or)\b)*")
_LEADING_BLANKS = re.compile(r"[\s*:]*")
_NUMBERED = re.compile(r"\d+[.)] +\**[^\W\d]")
_WORDS = re.compile(r"[^\W\d]{2}|\W*\Z")
_NEXT_LABEL = re.compile(r"^[ \t*]*B:", re.MULTILINE)
_CITATION = re.compile(
    r"(\[\^\d+\]|【[^】\n]{0,40}†[^】\n]{0,40}】|(?<=\n)\[\d+\]:? [^\d\n].*)|\[[\d, ]{1,10}\]"
)
# Far more marks than this are a model that is stuck repeating itself.
_MOST_MARKS = 50


class Marked(NamedTuple):
    """What follows a mark such as `\\boxed`, `####`, `A:` or `The answer is`."""

    text: str
    is_enclosed: bool
    """Whether braces or tags show where it ends. Otherwise it runs to the end of the line."""
    after: str


def last_marked(text: str) -> Marked | None:
    """Return the last box or `<answer>` tag, unless a later mark is followed by a value."""
    marks = list(_MARK.finditer(text))[-_MOST_MARKS:]
    while marks:
        mark = marks.pop()
        if mark["box"]:
            return _boxed(text, mark, marks)
        if mark["tag"]:
            inside, _, after = text[mark.end() :].partition("</answer>")
            return Marked(inside.strip(), True, after)
        follows_a_box = any(each["box"] or each["tag"] for each in marks)
        if (line := _line(text, mark)) and not (follows_a_box and _WORDS.match(line.text)):
            return line
    return None


def without_citations(text: str) -> str:
    """Return the text without marks such as `[2]`, or the lines that list their sources."""
    return _CITATION.sub(_unless_cited, text) if "[" in text or "【" in text else text


def _unless_cited(found: re.Match[str]) -> str:
    return "" if found[1] or is_citation(found.string, *found.span()) else found[0]


def _line(text: str, mark: re.Match[str]) -> Marked | None:
    blanks = _LEADING_BLANKS.match(text, mark.end())
    assert blanks is not None
    line, _, after = text[blanks.end() :].partition("\n")
    # `####` also starts a heading, `A:` a list of speakers, and `Answer:` a list of steps.
    is_heading = "#" in mark[0] and line[:1].isalpha() and bool(after.strip())
    is_step = ("#" in mark[0] or "\n" in blanks[0]) and _NUMBERED.match(line)
    is_label = mark["line"] and _NEXT_LABEL.search(after)
    is_supposed = _SUPPOSED.search(text, max(0, mark.start() - 20), mark.start())
    return None if is_heading or is_step or is_label or is_supposed else Marked(line, False, after)


def _boxed(text: str, mark: re.Match[str], earlier: list[re.Match[str]]) -> Marked:
    """Read a boxed answer. Boxes that stand side by side form a single answer, which is a list."""
    end = _closing_brace(text, mark.end())
    parts, start = [text[mark.end() : end].strip()], mark.start()
    for other in reversed(earlier):
        other_end = _closing_brace(text, other.end())
        between = text[other_end + 1 : start]
        is_listed = _BETWEEN_BOXES.fullmatch(between) and re.search(r"(?<!\\),|and|or", between)
        if not (other["box"] and is_listed):
            break
        parts.insert(0, text[other.end() : other_end].strip())
        start = other.start()
    return Marked(", ".join(dict.fromkeys(parts)), True, text[end + 1 :])


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return brace.start()
    return len(text)
