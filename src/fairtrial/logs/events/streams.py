"""Detect which agent printed a stream of events, and read a logged session as a trial."""

import heapq
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.errors import InputError
from fairtrial.core.trace import Failure, TraceBuilder
from fairtrial.formats.jsonstream import OnBroken
from fairtrial.logs.events import claude_code, codex, own
from fairtrial.logs.events.own import OwnEvents
from fairtrial.logs.events.protocol import EventReader
from fairtrial.logs.records import Record
from fairtrial.logs.trials import failure_from, logged_trial, status_of
from fairtrial.logs.values import epoch_seconds

EVENT_READERS: dict[str, Callable[[TraceBuilder], EventReader]] = {
    "claude-code": claude_code.ClaudeCodeEvents,
    "codex": codex.CodexEvents,
    "events": OwnEvents,
}


def detect_events(events: Iterable[Any]) -> str | None:
    """Return the key in `EVENT_READERS` for these parsed lines, or `None` if none fits."""
    found = None
    for event in events:
        if not isinstance(event, dict):
            continue
        if codex.is_event(event):
            return "codex"
        if claude_code.is_event(event):
            return "claude-code"
        if own.is_event(event):
            return "events"
        if event.get("type") == "error" and "message" in event:
            found = "events"  # Codex has the same line, so a later one may still decide.
    return found


def note_unread(
    reader: EventReader, problem: str, event: Any = None, *, recovered: bool = False
) -> None:
    """Keep a line that could not be read as a failure. `event` is its value, if it was JSON."""
    builder = reader.builder
    is_usage = isinstance(event, dict) and event.get("type") == "usage"
    builder.failures.append(
        Failure(
            kind="error",
            message=problem,
            turn=builder.turn,
            recovered=recovered,
            unread=not is_usage,
        )
    )
    # Our own usage lines are added up, so one that is lost leaves the total unknown.
    if isinstance(reader, OwnEvents) and (is_usage or event is None):
        builder.model_call(calls=None)


UNREAD = "fairtrial.unread"
"""The key of a record that stands for a line that was not JSON. It holds the problem."""


def read_session(
    records: list[Record],
    open_reader: Callable[[TraceBuilder], EventReader],
    on_broken: OnBroken,
    on_cut_off: Callable[[str], None],
) -> Trial | None:
    """Return a session's trial, if it has steps. `on_cut_off` is told of a turn with no end."""
    builder = TraceBuilder()
    reader = open_reader(builder)
    for record in _in_order(records):
        if UNREAD in record.value:
            note_unread(reader, record.value[UNREAD], recovered=True)
            continue
        earlier_error = reader.error
        try:
            reader.add(record.value)
        except InputError as error:
            on_broken(error.at(record.place))
            note_unread(reader, f"{record.place}: {error.problem}", record.value, recovered=True)
        if earlier_error and reader.error is None:
            builder.failures.append(failure_from(earlier_error, recovered=True))
    reader.end_turn()
    if reader.cut_off:
        on_cut_off(records[-1].place)
    if reader.error:
        builder.failures.append(failure_from(reader.error))
    if not builder.steps and not builder.failures:
        return None

    times = (epoch_seconds(record.value.get("timestamp")) for record in records)
    trace = builder.build(
        status_of(builder),
        started_at=min(filter(None, times), default=None),
        duration_ms=reader.duration_ms,
    )
    main = next((record for record in records if not record.value.get("isSidechain")), records[0])
    return logged_trial(trace, main.place, case_id=reader.session_id, variant=reader.model)


def _in_order(records: list[Record]) -> Iterable[Record]:
    """Return the records in their files' order, with sub-agents' files merged in by time."""
    files = [list(lines) for _, lines in groupby(records, lambda record: record.file)]
    if not any(record.value.get("isSidechain") for record in records):
        return records
    return heapq.merge(*files, key=lambda record: epoch_seconds(record.value.get("timestamp")) or 0)
