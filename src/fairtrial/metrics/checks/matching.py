"""Text handling that the checks share: acceptable answers, normal forms, words and quoting."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.secrets import redact

if TYPE_CHECKING:
    from regex import Pattern

NO_REFERENCE = "the case has no reference"
_LONGEST_SHOWN = 80
_SWITCHES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def acceptable(reference: Any) -> list[Any]:
    """Return each answer that a reference allows, except blanks, which any text would contain."""
    listed = reference if isinstance(reference, list | tuple) else [reference]
    return [one for one in listed if one is not None and (not isinstance(one, str) or one.strip())]


def plain(value: Any, ignore_case: bool = False) -> str:
    """Return a value as trimmed text, with the Unicode form and line endings normalised."""
    text = unicodedata.normalize("NFC", as_text(value).strip()).replace("\r\n", "\n")
    return unicodedata.normalize("NFC", text.casefold()) if ignore_case else text


def switch(value: Any, name: str) -> bool | None:
    """Parse a case's true-or-false field, which a spreadsheet gives as text; `None` if blank."""
    written = plain(value, ignore_case=True)
    if written and written not in _SWITCHES:
        raise InputError(f'"{name}" is {shown(value)}. Write true or false.')
    return _SWITCHES.get(written)


@functools.lru_cache(maxsize=512)
def compiled(pattern: str) -> str:
    """Check a user's regular expression, and return it fit to search `plain` text.

    Search with `core.patterns`, which has a time limit.
    """
    if not pattern:
        raise InputError("the pattern is empty, so it would match anything. Write one.")
    if "\b" in pattern:
        raise InputError(
            f"the pattern {pattern!r} holds a backspace, which is what \\b means between double "
            "quotes. Put it in single quotes in YAML, or write \\\\b."
        )
    try:
        return re.compile(unicodedata.normalize("NFC", pattern)).pattern
    except (re.error, OverflowError) as error:
        raise InputError(
            f"the pattern '{pattern}' is not a regular expression: {error}. "
            "Put a backslash before a sign that stands for itself."
        ) from None


def shown(value: Any) -> str:
    """Format a value as a short line of JSON, for a score's reason."""
    text = redact(to_json(value))  # Half of a secret would not be recognised later.
    if len(text) <= _LONGEST_SHOWN:
        return text
    return f"{text[: _LONGEST_SHOWN - 21]}…{text[-20:]}"


def any_of(values: Sequence[Any]) -> str:
    """Format values as `"a" or "b"`, for a score's reason."""
    rest = f" or {len(values) - 3} more" if len(values) > 3 else ""
    return " or ".join(map(shown, values[:3])) + rest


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
    start = -1
    while phrase and (start := text.find(phrase, start + 1)) >= 0:
        if not no_start.match(text, start) and not no_end.match(text, start + len(phrase)):
            return True
    return False


def word_around(text: str, phrase: str) -> str:
    """Return the phrase's first occurrence in the text, widened to the nearest spaces."""
    before, _, after = text.partition(phrase)
    return before.rpartition(" ")[2] + phrase + after.partition(" ")[0].rstrip(".,;:!?")


@functools.cache
def _edges() -> "tuple[Pattern[str], Pattern[str]]":
    import regex

    return regex.compile(_NO_START, regex.V1), regex.compile(_NO_END, regex.V1)
