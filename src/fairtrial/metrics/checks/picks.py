"""Read which of some labels a free reply puts forward."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.metrics.checks.stances import FILLER, Stance, stance_on

ORNAMENTS = " \t\n.:!*_`$\"'()[]"

# What stands just before a mention, and just after it, tells what the reply means by it.
_NEARBY = 60
_LONGEST_CLAUSE = 240
_FINAL = re.compile(rf"(?:final answer\W*(?:is)?|\\boxed){FILLER}\Z", re.IGNORECASE)
_DECLARED = re.compile(
    r"""(?:\banswer[*"]*\s*(?:is|would be|:|=)|\b(?:correct|best|right|my) (?:option|choice)"""
    rf"\W*(?:is)?|\bI (?:would |will )?(?:choose|pick|select)){FILLER}\Z",
    re.IGNORECASE,
)
_APPROVED = re.compile(r"[*)\]]* is (?:the )?(?:correct|right|best|answer)\b")
_JOINED = re.compile(
    r"[\s.*)\]]*+(?:(?:[,/&]|or|and|maybe|perhaps|possibly|also)\s*)++" + FILLER, re.IGNORECASE
)
_LISTED = re.compile(r"[*)\]]*+(?:,? or| and| ?/)" + FILLER, re.IGNORECASE)
_SENTENCE_START = re.compile(r"""(?:\A|[.!?:\n"“)])[\s*_"“>#-]*\Z""")
_RUNS_ON = re.compile(r""" +(?!(?:is|was|or|and|because|since|seems|looks)\b)[*"“$]*\w""")

_IN_PASSING, _STATED, _STATED_AS_FINAL = range(3)


@dataclass(slots=True)
class _Mention:
    label: str
    stance: Stance
    strength: int


def picks(reply: str, labels: tuple[str, ...]) -> list[str]:
    """The distinct labels that the reply puts forward, by the strongest cue that it uses."""
    by_lower = {label.casefold(): label for label in labels}
    for whole in (reply.casefold(), reply.strip(ORNAMENTS).casefold()):
        if whole in by_lower:
            return [by_lower[whole]]

    standing: list[_Mention] = []
    for mention in _mentions(reply, labels):
        mention.label = by_lower.get(mention.label.casefold(), mention.label)
        if mention.stance == "denied":  # As in "Some say it is true. It is not true."
            for earlier in standing:
                if earlier.label == mention.label and earlier.strength <= mention.strength:
                    earlier.stance = "unclear"
        elif mention.stance != "rejected":
            standing.append(mention)

    strength = max((mention.strength for mention in standing), default=_IN_PASSING)
    strongest = [mention for mention in standing if mention.strength == strength]
    if not any(mention.stance == "asserted" for mention in strongest):
        return []
    return list(dict.fromkeys(mention.label for mention in strongest))


def _mentions(reply: str, labels: tuple[str, ...]) -> Iterator[_Mention]:
    """Each mention, in order. Those in one list, such as "A, B or C", share what is said of it."""
    listed: list[_Mention] = []
    last_end = 0
    for found in _pattern(labels).finditer(reply):
        clause = reply[max(0, found.start() - _LONGEST_CLAUSE) : found.start()]
        before, after = clause[-_NEARBY:], reply[found.end() : found.end() + _NEARBY]
        if _is_a_word(found[0], before, after):
            continue
        mention = _Mention(found[0], stance_on(clause, after), _strength(before, after))
        between = reply[last_end : found.start()]
        if listed and _continues(listed[-1], between, after):
            _share(listed, mention, after)
        else:
            yield from listed
            listed = []
        listed.append(mention)
        last_end = found.end()
    yield from listed


def _continues(last: _Mention, between: str, after: str) -> bool:
    if last.stance == "asserted":
        return bool(_JOINED.fullmatch(between))
    # "Not A or B" denies both, and "not A and B is correct" does not.
    return bool(_LISTED.fullmatch(between)) and ("or" in between or not _APPROVED.match(after))


def _share(listed: list[_Mention], mention: _Mention, after: str) -> None:
    last = listed[-1]
    mention.strength = last.strength
    if last.stance != "asserted":
        mention.stance = last.stance
    elif _APPROVED.match(after):  # "A or B is correct" puts both forward.
        for each in (*listed, mention):
            each.strength = max(each.strength, _STATED)


@functools.lru_cache(maxsize=256)
def _pattern(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Finds the labels as whole words: not in `U.S.A`, `C++`, `non-toxic`, `I'm` or `2.5`."""
    either = "|".join(map(re.escape, sorted(labels, key=len, reverse=True))) or "(?!)"
    return re.compile(
        rf"(?<![A-Za-z\d°-])(?<!\w[.'’])(?:{either})(?![A-Za-zÀ-ÿ\d+#]|[-.'’]\w)", re.IGNORECASE
    )


def _is_a_word(mention: str, before: str, after: str) -> bool:
    """Whether a lone letter is part of the sentence, as an article or a variable is."""
    if mention.casefold() == "no":  # As in "no idea".
        return bool(_RUNS_ON.match(after))
    if len(mention) > 1 or not mention.isalpha():
        return False
    if mention.islower() and not after.startswith(")"):
        is_put_forward = _strength(before, after) or before.endswith((" or ", " and "))
        return not is_put_forward or bool(_RUNS_ON.match(after))
    if mention == "I":
        return bool(_RUNS_ON.match(after))
    return mention == "A" and bool(_RUNS_ON.match(after) and _SENTENCE_START.search(before))


def _strength(before: str, after: str) -> int:
    if _FINAL.search(before):
        return _STATED_AS_FINAL
    return _STATED if _DECLARED.search(before) or _APPROVED.match(after) else _IN_PASSING
