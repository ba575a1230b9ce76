"""Keep users' and models' text as text, in terminals and in spreadsheets."""

import re
from typing import Any

from fairtrial.core.jsontext import as_text, encodable
from fairtrial.core.secrets import redact

# Control characters but for tab and newline, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def printable(value: Any) -> str:
    """As text with no secret in it, and nothing that a terminal would obey."""
    text = encodable(redact(as_text(value))).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(value: Any, width: int = 200) -> str:
    """Printable, on one line, and with its middle left out if it is long."""
    text = " ".join(printable(value).split())
    if len(text) <= width:
        return text
    tail = width // 3
    return f"{text[: width - tail - 3]} … {text[-tail:]}"


def cell(value: Any) -> str:
    """For CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = encodable(as_text(value))
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if runs and not _NUMBER.fullmatch(text) else text
