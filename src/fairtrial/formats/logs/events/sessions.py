"""Make a trial of one session's events."""

import heapq
from collections.abc import Callable, Iterable
from itertools import groupby

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.errors import InputError
from fairtrial.core.trial import Trial
from fairtrial.formats.jsonstream import OnBroken
from fairtrial.formats.logs.events.protocol import EventReader
from fairtrial.formats.logs.events.streams import note_unread
from fairtrial.formats.logs.records import Record
from fairtrial.formats.logs.trials import failure_from, logged_trial, status_of
from fairtrial.formats.logs.values import epoch_seconds

UNREAD = "fairtrial.unread"
"""The key of a record that stands for a line that was not JSON. It holds the problem."""


def read_session(
    records: list[Record],
    open_reader: Callable[[TraceBuilder], EventReader],
    on_broken: OnBroken,
    on_cut_off: Callable[[str], None],
) -> Trial | None:
    """`None` if the events are all bookkeeping. `on_cut_off` gets a place if a turn has no end."""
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
    """Each file's own order, with a sub-agent's file woven into its session's by time."""
    files = [list(lines) for _, lines in groupby(records, lambda record: record.file)]
    if not any(record.value.get("isSidechain") for record in records):
        return records
    return heapq.merge(*files, key=lambda record: epoch_seconds(record.value.get("timestamp")) or 0)
