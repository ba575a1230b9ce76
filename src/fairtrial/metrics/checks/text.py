"""Compare an answer's text with the reference or a pattern."""

import re
import string
import unicodedata
from collections import Counter
from typing import Any

from fairtrial.core.patterns import search, without_blocking
from fairtrial.core.score import Reading
from fairtrial.metrics.checks.json import parse_json, same_json
from fairtrial.metrics.checks.matching import (
    NO_REFERENCE,
    acceptable,
    any_of,
    compiled,
    has_whole_words,
    normalised,
    on_one_line,
    plain,
    shown,
    word_around,
)
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Any sign but those that change a number: a minus before it, and a point within it.
_SIGN = re.compile(r"(?!(?<!\w)-\d|(?<=\d)\.\d)[^\w\s]|_")
_ARTICLES = frozenset({"a", "an", "the"})


@metric(needs=("answer", "reference"))
async def exact(item: Item, ctx: EvalContext, *, ignore_case: bool = False) -> float | None:
    """Whether the whole answer, trimmed, is the reference or one of a list of references.

    A number or an object is compared as JSON, so spacing and the order of keys do not matter.

    Args:
        ignore_case: Let `paris` match `Paris`.

    Example:
        metrics: [{exact: {ignore_case: true}}]
    """
    reference, answer = item.get("reference"), item.get("answer")
    expected = acceptable(reference)
    if not expected:
        return not_applicable(NO_REFERENCE)
    for one in [*expected, reference] if isinstance(reference, list | tuple) else expected:
        if _is_same(answer, one, ignore_case):
            return 1.0
    return Reading(0, f"expected {any_of(expected)}, got {shown(answer)}")


def _is_same(answer: Any, expected: Any, ignore_case: bool) -> bool:
    if isinstance(answer, str) and isinstance(expected, str):
        return answer == expected or plain(answer, ignore_case) == plain(expected, ignore_case)
    if isinstance(answer, bool) or isinstance(expected, bool):  # Spreadsheets write TRUE.
        return plain(answer, ignore_case=True) == plain(expected, ignore_case=True)
    try:
        one, other = (parse_json(v) if isinstance(v, str) else v for v in (answer, expected))
    except ValueError:
        return False
    return answer is not None and same_json(one, other, lambda text: plain(text, ignore_case))


@metric(needs=("answer", "reference"), version=2)
async def includes(
    item: Item, ctx: EvalContext, *, ignore_case: bool = True, whole_words: bool = True
) -> float | None:
    """Whether the answer contains the reference, or one of a list of references, as whole words.

    `no` is not in `know`, and `8` is not in `48` or `8.5`. Scripts without spaces, such as Chinese
    and Thai, have no word boundaries, and a Korean particle may follow a word. Curly quotes,
    kinds of hyphen and runs of white space make no difference. To compare values, use `numeric`.

    Args:
        ignore_case: Let `paris` match `Paris`.
        whole_words: Set it to false to find `refund` in `refunded`.

    Example:
        metrics: [{includes: {whole_words: false}}]
    """
    expected = acceptable(item.get("reference"))
    if not expected:
        return not_applicable(NO_REFERENCE)
    answer = on_one_line(item.get("answer"), ignore_case)
    phrases = (on_one_line(one, ignore_case) for one in expected)
    found = [phrase for phrase in phrases if phrase and phrase in answer]
    if not found:
        return Reading(0, f"the answer does not include {any_of(expected)}")
    if not whole_words or any(has_whole_words(answer, phrase) for phrase in found):
        return 1.0
    return Reading(
        0,
        f"{shown(found[0])} is only inside {shown(word_around(answer, found[0]))}, "
        "which `whole_words: false` would accept",
    )


def _check_pattern(*, pattern: str, **_: Any) -> None:
    compiled(pattern)


@metric(needs=("answer",), check=_check_pattern)
async def regex(item: Item, ctx: EvalContext, *, pattern: str, ignore_case: bool = False) -> float:
    """Whether a regular expression matches anywhere in the trimmed answer.

    A search that takes more than a second is stopped, and the score is an error.

    Args:
        pattern: In Python's syntax. Put it between `^` and `$` to match the whole answer.
        ignore_case: Let `paris` match `Paris`.

    Example:
        metrics: [{regex: {pattern: '^ORD-[0-9]+$'}}]
    """
    answer = plain(item.get("answer"))
    flags = re.IGNORECASE if ignore_case else 0
    if await without_blocking(lambda: search(compiled(pattern), answer, flags)):
        return 1.0
    return Reading(0, f"nothing matches '{pattern}' in {shown(answer)}")


@metric(needs=("answer", "reference"), version=2)
async def token_f1(item: Item, ctx: EvalContext) -> float | None:
    """The F1 of the words that answer and reference share; the best over a list of references.

    As in SQuAD, case, punctuation and English articles are ignored. Unlike there, a number keeps
    its minus sign and decimal point, and each Chinese or Japanese character is a word.

    Example:
        metrics: [token_f1]
    """
    expected = acceptable(item.get("reference"))
    if not expected:
        return not_applicable(NO_REFERENCE)
    said = _words(item.get("answer"))
    return max(_overlap(said, _words(one)) for one in expected)


def _overlap(said: list[str], wanted: list[str]) -> Reading:
    shared = (Counter(said) & Counter(wanted)).total()
    return Reading(
        2 * shared / (len(said) + len(wanted)),
        f"{shared} shared, of the answer's {len(said)} words and the reference's {len(wanted)}",
    )


def _words(value: Any) -> list[str]:
    """Split a text into words. Articles and signs are dropped, unless nothing else remains."""
    text = normalised(value, ignore_case=True)
    words = _WORD.findall(_SIGN.sub(_unless_punctuation, text))
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def _unless_punctuation(match: re.Match[str]) -> str:
    sign = match[0]  # It may be a vowel mark, which `\w` does not cover.
    return "" if sign in string.punctuation or unicodedata.category(sign)[0] == "P" else sign
