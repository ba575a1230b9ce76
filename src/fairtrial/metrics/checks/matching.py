"""Text handling that the checks share: acceptable answers, normal forms and quoting."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.secrets import redact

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
