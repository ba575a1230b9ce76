"""Normalise text for the metrics that look for words, and find whole words in it."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fairtrial.metrics.checks.matching import plain

if TYPE_CHECKING:
    from regex import Pattern

# NFKC is not used: it would turn 10² into 102. The em dash stays, since it joins no words.
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ", "'")
    | dict.fromkeys("“”„‟", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
)

# SA is Unicode's class for Thai, Lao, Khmer and Burmese.
_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Tibetan}\p{Line_Break=SA}"
_LETTER = rf"[[\p{{L}}\p{{Nd}}\p{{M}}]--[{_UNSPACED}\p{{Hangul}}\p{{Variation_Selector}}]]"
_WITHIN_A_WORD = (
    rf"(?<={_LETTER}_{{0,2}})(?=_{{0,2}}{_LETTER})"  # As in ast_grep, and not in _emphasis_.
    r"|(?<=\p{L})(?=\p{M})"
)
_NO_START = (
    rf"(?<!\\[nrt])(?:{_WITHIN_A_WORD})"  # JSON writes a line break as a backslash and a letter.
    r"|(?<=\p{Hangul})(?=\p{Hangul})"
    r"|(?<=\d[.,]|(?<![\w)-])-|(?<![\w.])\.)(?=\d)|(?<=\b(?i:non)-)"
)
# Korean joins particles to a word's end, so Hangul may follow any word.
_NO_END = rf"{_WITHIN_A_WORD}|(?<=\d)(?=[.,]\d)(?!\.0+(?!\.?\d))|(?<=[nN])(?='[tT]\b)"


def normalised(value: Any, ignore_case: bool = False) -> str:
    """Return the value as NFC text with plain quotes, hyphens and spaces."""
    text = plain(value, ignore_case)
    if text.isascii():
        return text
    # Case folding leaves the dot of Turkish İ behind.
    return text.translate(_TYPOGRAPHY).replace("i\u0307", "i").strip()


def on_one_line(value: Any, ignore_case: bool) -> str:
    """Return the normalised text with each run of spaces and line breaks as one space."""
    return " ".join(normalised(value, ignore_case).split())


def has_whole_words(text: str, phrase: str) -> bool:
    """Return whether the phrase is in the text, other than inside a longer word or number."""
    no_start, no_end = _edges()
    return any(
        not no_start.match(text, start) and not no_end.match(text, start + len(phrase))
        for start in _positions(text, phrase)
    )


def word_around(text: str, phrase: str) -> str:
    """Return the phrase's first occurrence in the text, widened to the nearest spaces."""
    before, _, after = text.partition(phrase)
    return before.rpartition(" ")[2] + phrase + after.partition(" ")[0].rstrip(".,;:!?")


def _positions(text: str, phrase: str) -> Iterator[int]:
    start = -1
    while phrase and (start := text.find(phrase, start + 1)) >= 0:
        yield start


@functools.cache
def _edges() -> "tuple[Pattern[str], Pattern[str]]":
    import regex

    return regex.compile(_NO_START, regex.V1), regex.compile(_NO_END, regex.V1)
