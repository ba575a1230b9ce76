"""Split a streamed body into events: server-sent events, JSON lines, or a JSON array."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fairtrial.core.jsontext import from_json

DONE = b"[DONE]"
"""The data of the event with which OpenAI, and many after it, close a stream."""


@dataclass(slots=True)
class Event:
    name: str
    """The `event:` field of a server-sent event, or an empty string."""
    raw: bytes
    data: Any
    """The parsed JSON, or `None` if `raw` is not JSON."""
    end: int
    """How many bytes of the body had to arrive before the event could be read."""
    is_whole: bool = True
    """False for a last event that the end of the body cut short."""

    @property
    def text(self) -> str:
        return self.raw.decode(errors="replace")


def read_events(body: bytes) -> list[Event]:
    """Return the events of a body, whose first character tells how they are framed."""
    start = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    first = body[start : start + 1024].lstrip(b"\x1e \t\r\n")[:1]
    if first == b"[" and isinstance(listed := _parsed(body[start:]), list):
        # Gemini without `alt=sse`. No client reads an item before the array has ended.
        return [Event("", b"", item, len(body)) for item in listed]
    read = _json_lines if first in (b"{", b"[", b'"') else _server_sent
    return list(read(body[start:].splitlines(keepends=True), start))


def _json_lines(lines: list[bytes], end: int) -> Iterator[Event]:
    for line in lines:
        end += len(line)
        if raw := line.strip(b"\x1e \t\r\n"):
            data = _parsed(raw)
            yield Event("", raw, data, end, data is not None or raw == DONE or line[-1] in b"\r\n")


def _server_sent(lines: list[bytes], end: int) -> Iterator[Event]:
    """Follow the HTML standard, but keep a last event that lacks only its blank line."""
    name, parts = "", []
    for line in lines:
        end += len(line)
        if line.startswith(b"data:"):
            parts.append(line[6 if line[5:6] == b" " else 5 :].rstrip(b"\r\n"))
        elif line[0] in b"\r\n":
            if parts or name:
                yield from _events_of(name, parts, end)
                name, parts = "", []
        elif line.startswith(b"event:"):
            name = line[6:].strip().decode(errors="replace")
        elif line.rstrip(b"\r\n") == b"data":
            parts.append(b"")
        elif line.startswith(b"{") or (parts and parts[0].startswith(b"{") and line[0] in b" }"):
            parts.append(line.rstrip(b"\r\n"))  # Google writes a late error as bare JSON.
    if parts or name:
        for event in _events_of(name, parts, end):
            is_closed = isinstance(event.data, dict) or event.raw == DONE
            event.is_whole = is_closed or lines[-1][-1] in b"\r\n"
            yield event
    elif lines and lines[-1][-1] not in b"\r\n" and b"data".startswith(lines[-1]):
        yield Event("", b"", None, end, is_whole=False)


def _events_of(name: str, parts: list[bytes], end: int) -> list[Event]:
    raw = b"\n".join(parts)
    data = _parsed(raw)
    if data is None and len(parts) > 1:
        # Some servers leave out the blank line between events.
        each = [Event(name, part, _parsed(part), end) for part in parts]
        if all(isinstance(event.data, dict) or event.raw == DONE for event in each):
            return each
    return [Event(name, raw, data, end)]


def _parsed(raw: bytes) -> Any:
    if raw == DONE:
        return None
    try:
        return from_json(raw)
    except ValueError:
        return None
