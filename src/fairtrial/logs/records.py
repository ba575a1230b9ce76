"""Cut a log file into records that each fit in memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from fairtrial.core.errors import InputError
from fairtrial.formats.jsonstream import JsonStream, OnBroken
from fairtrial.logs.values import Json
from fairtrial.logs.vendors import is_message

# An object longer than this is read a member at a time.
LARGE = 1 << 18
# A line that is neither indented nor the end of an indented value.
_NEXT_RECORD = re.compile(r"\n(?=[^\s}\]])")
# Members that hold a whole export's spans or simulations.
_BATCHES = (
    "resourceSpans",
    "resource_spans",
    "batches",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
    "simulations",
)


@dataclass(frozen=True, slots=True)
class Record:
    value: Any
    file: str
    line: int
    in_array: bool = False

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class _Large(Exception):
    """The value at the cursor is too long to be read at once."""


class RecordStream(JsonStream):
    """Gives each line, each element of an array, or a large export in slices.

    A slice has the shape of the whole, with one element in its batch. An array of messages is
    one record, since it is one conversation.
    """

    def __init__(self, file: TextIO, name: str) -> None:
        super().__init__(file, name, exact=False)
        self._may_slice = False

    def log_records(self, on_broken: OnBroken) -> Iterator[Record]:
        while first := self.peek():
            if first == ",":  # Lines that were cut out of an array.
                self._take(",")
                continue
            try:
                for line, value in self._array() if first == "[" else self._slices(top=True):
                    yield Record(value, self.name, line, in_array=first == "[")
            except InputError as error:
                on_broken(self._skip(error))

    def _skip(self, error: InputError) -> InputError:
        """Go on to the next record, and say so if more than a line is lost on the way."""
        first = last = self.line
        while True:
            found = _NEXT_RECORD.search(self._text, self._at)
            end = found.end() if found else len(self._text)
            if lost := self._text[self._at : end].rstrip():
                last = self.line + lost.count("\n")
            self._move(end if found else max(self._at, end - 1))
            if found or not self._fill():
                break
        if not found:
            self._move(len(self._text))
        if last == first:  # The parser may have run on, but the fault is in this line.
            return InputError(error.problem, f"{self.name}:{first}")
        return InputError(f"{error.problem} Lines {first} to {last} were not read.", error.place)

    def _array(self) -> Iterator[tuple[int, Any]]:
        start = self.line
        messages: list[Any] = []
        for index, (line, value) in enumerate(self._elements()):
            if messages or (index == 0 and is_message(value)):
                messages.append(value)
            else:
                yield line, value
        if messages:
            yield start, messages

    def _elements(self) -> Iterator[tuple[int, Any]]:
        self._take("[")
        while self.peek() != "]":
            yield from self._slices()
            if self.peek() != "]":
                self._take(",", "]")
        self._take("]")

    def _slices(self, top: bool = False) -> Iterator[tuple[int, Any]]:
        self._may_slice = self.peek() == "{"
        line = self.line
        try:
            value = self._value()
        except _Large:
            self._may_slice = False
            yield from self._members(line)
            return
        finally:
            self._may_slice = False
        end = self.line
        if top and self.peek() not in ("", "{", "[", ",") and self.line == end:
            problem = f"not valid JSON: there is a stray `{self.peek()}` after it. Remove that."
            raise InputError(problem, self.place)
        yield line, value

    def _members(self, start: int) -> Iterator[tuple[int, Any]]:
        head: Json = {}
        for key in self.keys():
            if self.peek() == "[" and _is_batch(key, head):
                for line, element in self._elements():
                    yield line, {**head, key: [element]}
                head[key] = []
            else:
                head[key] = self.value()
        yield start, head

    def _fill(self) -> bool:
        if self._may_slice and len(self._text) - self._at > LARGE:
            raise _Large
        return super()._fill()


def _is_batch(key: str, head: Json) -> bool:
    if key == "data":  # Jaeger's export starts with it.
        return not head
    return key in _BATCHES and "messages" not in head
