"""Read a command's output as an agent's events."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fairtrial.clients.outages import reports_outage
from fairtrial.core.errors import CallFailed, CallTimedOut, InputError, Unavailable
from fairtrial.core.jsontext import from_json
from fairtrial.core.process import Finished
from fairtrial.core.secrets import redact
from fairtrial.formats.logs.events.protocol import EventReader
from fairtrial.formats.logs.events.streams import EVENT_READERS, detect_events, note_unread
from fairtrial.targets.conversation import Conversation

MAX_EVENTS = 100_000
_LINES_TO_DETECT_BY = 50
_MOST_UNREAD = 20
_EXCERPT = 200
# An event's type, wherever it stands: behind a progress message, or in Python's quotes.
_NAMES_AN_EVENT = re.compile(
    r"""["']type["']\s*:\s*["'](tool_call|tool_use|message|usage|assistant|item\.|turn\.)"""
)
_STARTS_AS_JSON = re.compile(r'\{\s*"')
_STARTS_AS_A_CALL = re.compile(r'\{\s*"type"\s*:\s*"tool_call"')


class _Line(NamedTuple):
    number: int
    text: str
    event: dict[str, Any] | None
    """`None` if it is not a JSON object."""


def read_events(finished: Finished, printed: str, output: str, conversation: Conversation) -> bool:
    """Write the events into the trace, and raise if the turn failed. False if there are none.

    The events of a turn that failed are kept too: they show what it did and spent.
    """
    reader: EventReader | None = conversation.state
    objects = (line.event for line in _lines(printed) if line.event is not None)
    first = list(itertools.islice(objects, _LINES_TO_DETECT_BY))
    kind = detect_events(first)
    is_sure = reader is not None or output != "auto" or _are_surely_events(first)
    if not (kind and is_sure) and _has_broken_event(printed, beside_others=kind is not None):
        kind, is_sure = kind or "events", True
    if not is_sure:
        return False
    if kind is None:
        finished.check()
        raise CallFailed(f"the command printed no events, but {_excerpt(printed)!r}")
    if reader is None:
        reader = EVENT_READERS[kind if output == "auto" else output](conversation.trace)
        conversation.state = reader

    # Blank lines were trimmed off the front, and they count in a line's number.
    trimmed = finished.stdout.partition(printed[:1])[0].count("\n")
    problems = []
    for line, problem in itertools.islice(_read_into(reader, printed), _MOST_UNREAD):
        problems.append(f"line {line.number + trimmed} of the output: {problem}")
        note_unread(reader, f"{problems[-1]} It reads {_excerpt(line.text)!r}", line.event)
    if len(problems) == _MOST_UNREAD:
        note_unread(reader, f"reading stopped after {_MOST_UNREAD} such lines")
    reader.end_turn()
    if reader.session_id:
        conversation.metadata["session"] = reader.session_id

    if reader.error and not finished.stopped:
        blame = Unavailable if reports_outage(reader.error, reader.error_code) else CallFailed
        raise blame(f"the agent reported an error: {reader.error}")
    if isinstance(finished.stopped, CallTimedOut) and (retry := _last_retry(printed)):
        raise Unavailable(f"the agent ran out of time while retrying its provider: {retry}")
    finished.check()
    if problems:
        raise CallFailed(f"the command's events cannot be read: {problems[0]}")
    return True


def _excerpt(text: str) -> str:
    return redact(text)[:_EXCERPT]  # In this order, since half a key is not recognised.


def _last_retry(printed: str) -> str | None:
    """Return the last event if it is Claude Code's or Codex's notice of retrying in an outage."""
    for line in _lines(printed.rpartition("\n")[2]):
        match line.event:
            case {"type": "system", "subtype": "api_retry"}:
                return _excerpt(line.text)
            case {"type": "error", "message": str(message)} if reports_outage(message):
                return message
    return None


def _read_into(reader: EventReader, printed: str) -> Iterator[tuple[_Line, str]]:
    """Give the reader each event, and yield each line that could not be read, with why."""
    for count, line in enumerate(_lines(printed)):
        if count == MAX_EVENTS:
            yield line._replace(event=None), f"there are more than {MAX_EVENTS:,} in one turn."
            return
        if line.event is None:
            yield line, "it is not one whole JSON object."
            continue
        try:
            reader.add(line.event)
        except InputError as error:
            yield line, error.problem


def _has_broken_event(printed: str, *, beside_others: bool) -> bool:
    """Alone, a broken line may well be an answer, unless it starts as a tool call does."""
    telltale = _NAMES_AN_EVENT.search if beside_others else _STARTS_AS_A_CALL.match
    return any(line.event is None and telltale(line.text) for line in _lines(printed))


def _are_surely_events(objects: list[dict[str, Any]]) -> bool:
    """One line of JSON with a `type` may well be an answer, so it takes more than that."""
    events = [each for each in objects if detect_events([each])]
    if len(events) != 1:
        return bool(events)
    keys = events[0].keys()
    return keys == {"type", "text"} or not keys.isdisjoint(("session_id", "thread_id"))


def _lines(printed: str) -> Iterator[_Line]:
    """Those that are events, or were meant to be. Programs print banners and warnings too."""
    for number, line in enumerate(io.StringIO(printed), 1):
        text = line.strip()
        try:
            event = from_json(text) if text.startswith("{") else None
        except ValueError:
            event = None
        if event is not None and not line.startswith("{") and not _NAMES_AN_EVENT.search(text):
            continue  # One part of a larger value, spread over lines.
        if event is not None or _STARTS_AS_JSON.match(line) or _NAMES_AN_EVENT.search(text):
            yield _Line(number, text, event)
