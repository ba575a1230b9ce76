"""Stream the values of a JSONL file or of a large JSON array, each with its line."""

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from fairtrial.core.errors import InputError
from fairtrial.formats.text import (
    CODE_FENCE,
    MAX_DEPTH,
    MAX_ROW_CHARACTERS,
    is_too_deep,
    open_bytes,
    open_text,
    too_deep,
    too_large,
)

OnBroken = Callable[[InputError], None]

_CHUNK = 1 << 16
_LOOKAHEAD = 1 << 22
# A token that the buffer's end cuts (`-Infin`, `\ud8`, `1e`) goes wrong within this of that end.
_MARGIN = 16
# Joining files leaves byte-order marks between values; DOS tools end a file with Ctrl-Z.
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")
_ARRAY_PER_LINE = re.compile(r"\[[^\n]*\][ \t]*\n\s*\[")


class WrittenFloat(float):
    """A JSON number that remembers a spelling which `float` would lose, such as `1.10`."""

    text: str


def _float(text: str) -> float:
    number = float(text)
    if repr(number) == text:
        return number
    written = WrittenFloat(number)
    written.text = text
    return written


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise duplicate_key(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return value


def duplicate_key(key: str, place: str | None = None) -> InputError:
    return InputError(f'the key "{key}" is given twice. Remove or rename one.', place)


_EXACT = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)
_PLAIN = json.JSONDecoder()


def read_json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield `(line, value)` for each element of a file's single array, or else each value."""
    with open_text(path) as file:
        yield from JsonStream(file, str(path)).records()


def parse_json(text: str) -> Any:
    """Parse the JSON in a short text, such as a cell, by the same rules as for files."""
    try:
        value = _EXACT.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(_explain(error, error.colno)) from None
    except RecursionError:
        raise too_deep() from None
    except InputError:
        raise
    except ValueError:
        raise InputError(_LONG_NUMBER) from None
    if is_too_deep(value):
        raise too_deep()
    return value


class JsonStream:
    """A cursor in JSON text, which holds one value in memory at a time.

    `exact` refuses duplicate keys and keeps the spelling of numbers.
    """

    def __init__(self, file: TextIO, name: str, *, exact: bool = True) -> None:
        self.name = name
        self.line = 1
        self._file = file
        self._decode = (_EXACT if exact else _PLAIN).raw_decode
        self._text = ""
        self._at = 0
        self._dropped_columns = 0
        self._ended = False

    @property
    def place(self) -> str:
        return f"{self.name}:{self.line}"

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end."""
        while True:
            text, start = self._text, self._at
            at = self._at = _SPACE.match(text, start).end()  # type: ignore[union-attr]
            self.line += text.count("\n", start, at)
            if at < len(text):
                return text[at]
            if not self._fill():
                return ""

    def value(self) -> Any:
        """Read the whole value at the cursor."""
        self.peek()
        return self._value()

    def at_list(self) -> bool:
        return self.peek() == "["

    def skip(self) -> None:
        """Skip the value at the cursor. An array is skipped in bounded memory."""
        deque(self.elements() if self.at_list() else [self.value()], maxlen=0)

    def elements(self) -> Iterator[tuple[int, Any]]:
        """Yield `(line, value)` for each element of the array at the cursor."""
        self._take("[")
        while self.peek() != "]":
            yield self.line, self._value()
            if self.peek() != "]":
                self._take(",", "]")
        self._take("]")

    def keys(self) -> Iterator[str]:
        """Yield each key of the object at the cursor. Read each value before the next key."""
        seen = set()
        self._take("{")
        while self.peek() != "}":
            key = self._value()
            if not isinstance(key, str):
                raise InputError("not valid JSON: put this key in double quotes.", self.place)
            if key in seen:
                raise duplicate_key(key, self.place)
            seen.add(key)
            self._take(":")
            yield key
            if self.peek() != "}":
                self._take(",", "}")
        self._take("}")

    def records(self) -> Iterator[tuple[int, Any]]:
        """Yield the same records as `read_json_values`, starting at the cursor."""
        if self.peek() == "[" and not self._has_array_per_line():
            yield from self.elements()
            if self.peek():
                problem = "there is more after the array ends. Move it inside the array."
                raise InputError(problem, self.place)
        while first := self.peek():
            if first == ",":  # Lines that were cut out of an array.
                self._at += 1
            else:
                yield self.line, self._value()

    def _value(self) -> Any:
        while True:
            text, start = self._text, self._at
            try:
                value, end = self._decode(text, start)
            except json.JSONDecodeError as error:
                cut = error.pos > len(text) - _MARGIN or error.msg.startswith("Unterminated")
                if self._ended or not cut:
                    raise self._broken(error) from None
            except RecursionError:
                raise too_deep(self.place) from None
            except InputError as error:
                raise error.at(self.place) from None
            except ValueError:
                raise InputError(_LONG_NUMBER, self.place) from None
            else:
                if self._ended or end < len(text) - _MARGIN:
                    break
            if len(text) - start > MAX_ROW_CHARACTERS + _MARGIN:
                raise too_large(self.place)
            self._fill()

        if end - start > MAX_ROW_CHARACTERS:
            raise too_large(self.place)
        if (
            end - start > 2 * MAX_DEPTH
            and text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH
            and is_too_deep(value)
        ):
            raise too_deep(self.place)
        self._move(end)
        return value

    def _broken(self, error: json.JSONDecodeError) -> InputError:
        text, start = self._text, self._at
        line_end = text.find("\n", start)
        if 0 <= line_end < error.pos and text[line_end:].lstrip("\n")[:1] in ("{", ""):
            # The parser ran on into the next record, but the fault is in this one.
            problem = "not valid JSON: this line ends before its value does. Complete or remove it."
            return InputError(problem, self.place)
        column = error.colno + (self._dropped_columns if error.lineno == 1 else 0)
        line = self.line + text.count("\n", start, error.pos)
        return InputError(_explain(error, column), f"{self.name}:{line}")

    def _take(self, *expected: str) -> None:
        found = self.peek()
        if found != expected[0]:
            wanted = " or ".join(f"`{sign}`" for sign in expected)
            seen = f"`{found}`" if found else "the end of the file"
            problem = f"not valid JSON: expected {wanted} but found {seen}."
            raise InputError(f"{problem} {_FIXES.get(found, 'Add what is missing.')}", self.place)
        self._at += 1

    def _has_array_per_line(self) -> bool:
        while self._text.count("\n", self._at, -1) < 2 and len(self._text) < _LOOKAHEAD:
            if not self._fill():
                break
        return bool(_ARRAY_PER_LINE.match(self._text, self._at))

    def _move(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _fill(self) -> bool:
        """Drop what has been read and read more: twice as much each time, for a long value."""
        text, at = self._text, self._at
        more = self._file.read(max(_CHUNK, len(text) - at))
        newline = text.rfind("\n", 0, at)
        self._dropped_columns = at - newline - 1 + (self._dropped_columns if newline < 0 else 0)
        self._text, self._at, self._ended = text[at:] + more, 0, not more
        return bool(more)


_LONG_NUMBER = "a number has thousands of digits. Put it in double quotes."
_COMMENT = "JSON has no comments: remove this one."
_QUOTES = 'Use straight double quotes (").'
_FIXES = {
    "/": _COMMENT,
    "#": _COMMENT,
    "`": CODE_FENCE,
    "'": _QUOTES,
    "“": _QUOTES,
    "”": _QUOTES,
    "}": "Remove the comma before it, or add the missing value.",
    "]": "Remove the comma before it, or add the missing value.",
    "\xa0": "Replace the no-break space with an ordinary one.",
    "": "The text is cut short: complete it.",
}


def _explain(error: json.JSONDecodeError, column: int) -> str:
    rest = error.doc[error.pos : error.pos + 24]
    if error.msg.startswith(("Invalid control", "Unterminated")):
        fix = "Close the quote; inside text, write a line break as \\n and a tab as \\t."
    elif "trailing comma" in error.msg:  # From Python 3.13, which points at the comma itself.
        fix = "Remove the comma."
    elif "escape" in error.msg:
        fix = "Write a backslash as \\\\."
    elif rest.startswith(("True", "False", "None")):
        fix = "JSON writes true, false and null."
    else:
        fix = _FIXES.get(rest[:1], "Look for a missing comma, quote or bracket.")
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    shown = rest.partition("\n")[0]
    near = f", near {shown!r}" if shown else ""
    return f"not valid JSON: {problem[0].lower()}{problem[1:]} at column {column}{near}. {fix}"


_LONG_LISTS = ("samples", "results", "reductions")


def read_outline(path: Path) -> dict[str, Any]:
    """Return a file's object with the lists of samples or results emptied; else `{}`."""
    with open_bytes(path) as head:
        if b"{" not in head.read(64):
            return {}
    with open_text(path) as file:
        stream = JsonStream(file, str(path), exact=False)
        return _outline(stream) if stream.peek() == "{" else {}


def read_list(path: Path, *keys: str) -> Iterator[tuple[str, Any]]:
    """Yield the place and value of each element of the list under these keys."""
    with open_text(path) as file:
        stream = JsonStream(file, str(path), exact=False)
        for wanted in keys:
            for key in stream.keys():  # noqa: SIM118
                if key == wanted:
                    break
                stream.skip()
            else:
                return
        for line, value in stream.elements() if stream.at_list() else ():
            yield f"{path}:{line}", value


def _outline(stream: JsonStream, is_top: bool = True) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in stream.keys():  # noqa: SIM118
        if key in _LONG_LISTS and stream.at_list():
            stream.skip()
            found[key] = []
        elif key in _LONG_LISTS and is_top and stream.peek() == "{":
            found[key] = _outline(stream, is_top=False)
        else:
            found[key] = stream.value()
    return found
