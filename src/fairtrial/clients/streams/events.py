"""Split a streamed body into events: server-sent events, JSON lines, or a JSON array."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pydantic_core

from fairtrial.core.jsontext import from_json

Arrivals = Sequence[tuple[int, float]]
"""Each chunk's size, and the seconds from the request to its arrival."""

DONE = b"[DONE]"
"""The data of the event with which OpenAI, and many after it, close a stream."""

_STREAM_TYPES = re.compile(r"event-stream|nd-?json|json-?(l|seq|stream)|stream\+json", re.I)
_SERVER_SENT = re.compile(
    rb"(?:(?::|event:|id:|retry:)[^\r\n]*[\r\n]|[\r\n])*+"
    rb"data:(?: ?[{]| ?\[DONE\]|.*?(?:\n\r?\n\Z|[\r\n](?:data|event):))",
    re.S,
)
_UNUSED_FIELDS = (b":", b"id:", b"retry:")
_GEMINI_ARRAY = re.compile(rb'\s*\[\s*\{\s*"candidates"\s*:\s*\[\s*\{\s*"content"')
# The lines of the Vercel AI SDK up to version 4, such as `0:"Hello"`, and the kinds that they name.
_CODED = re.compile(rb'(?:0:".*"|[2389a-k]:["{\[].*["}\]])\r?\n(?:[0-9a-k]:["{\[]|\Z)')
_CODES = {b"0": "text", b"3": "error", b"2": "values", b"h": "source", b"g": "reasoning"}
_OBJECT = re.compile(r"[\x1e\s]*(?=\{)")
_DECODER = json.JSONDecoder()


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
    """False for a last event that was cut short, and for a line outside any event."""

    @property
    def text(self) -> str:
        return self.raw.decode(errors="replace")


def is_stream(content_type: str, body: bytes) -> bool:
    """Return whether a body is a stream of events, by its label or else by its looks."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if _STREAM_TYPES.search(content_type):
        return True
    if body.lstrip(b"\x1e \t\r\n").startswith(b"{"):
        return _parsed(body) is None and len(list(_objects(body, 0))) > 1
    return any(pattern.match(body) for pattern in (_SERVER_SENT, _GEMINI_ARRAY, _CODED))


def read_events(body: bytes) -> list[Event]:
    """Return the events of a body, whose first character tells how they are framed."""
    start = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    first = body[start : start + 1024].lstrip(b"\x1e \t\r\n")[:1]
    if first == b"[" and isinstance(listed := _parsed(body[start:]), list):
        # Gemini without `alt=sse`. No client reads an item before the array has ended.
        return [Event("", b"", item, len(body)) for item in listed]
    lines = body[start:].splitlines(keepends=True)
    if first not in (b"{", b"[", b'"'):
        read = _coded_lines if _CODED.match(body, start) else _server_sent
        return list(read(lines, start))
    events = list(_json_lines(lines, start))
    if first == b"{" and events[0].data is None:  # Its objects do not have a line each.
        return list(_objects(body[start:], start))
    return events


def arrival_ms(arrivals: Arrivals, end: int) -> float | None:
    """Return how long after the request the first `end` bytes of the body had come."""
    for size, seconds in arrivals:
        end -= size
        if end <= 0:
            return round(seconds * 1000, 3)
    return None


def _objects(body: bytes, end: int) -> Iterator[Event]:
    """Yield JSON objects that follow one another, and an object that is left unfinished."""
    text, at = body.decode(errors="surrogateescape"), 0
    while opening := _OBJECT.match(text, at):
        try:
            data, after = _DECODER.raw_decode(text, opening.end())
        except (ValueError, RecursionError):
            yield Event("", b"{", None, end, is_whole=False)
            return
        raw = text[at:after].encode(errors="surrogateescape")
        at, end = after, end + len(raw)
        yield Event("", raw.strip(), data, end)


def _coded_lines(lines: list[bytes], end: int) -> Iterator[Event]:
    for line in lines:
        end += len(line)
        if raw := line[2:].strip():
            data = _parsed(raw)
            yield Event(_CODES.get(line[:1], "metadata"), raw, data, end, data is not None)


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
            if len(parts) == 1:
                yield Event(name, parts[0], _parsed(parts[0]), end)
            elif parts or name:
                yield from _events_of(name, parts, end)
            name, parts = "", []
        elif line.startswith(b"event:"):
            name = line[6:].strip().decode(errors="replace")
        elif line.startswith(b"error:"):  # llama.cpp's own field.
            name = "error"
            parts.append(line[6:].strip())
        elif line.rstrip(b"\r\n") == b"data":
            parts.append(b"")
        elif line.startswith(b"{") or (parts and parts[0].startswith(b"{") and line[0] in b" }"):
            parts.append(line.rstrip(b"\r\n"))  # Google writes a late error as bare JSON.
        elif not line.startswith(_UNUSED_FIELDS) and line.strip():
            yield Event("", line.strip(), None, end, is_whole=False)
    if parts or name:
        for event in _events_of(name, parts, end):
            is_closed = isinstance(event.data, dict) or event.raw == DONE
            event.is_whole = is_closed or lines[-1][-1] in b"\r\n"
            yield event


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
    """Parse JSON. Only objects and strings are worth the slower parser, for lone surrogates."""
    try:
        return pydantic_core.from_json(raw, cache_strings="keys")
    except ValueError:
        with contextlib.suppress(ValueError):
            return from_json(raw) if raw.lstrip().startswith((b"{", b'"')) else None
        return None
