"""Keep what took a pass over a whole run to work out, for as long as the run is unchanged."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel

import fairtrial
from fairtrial.core.base import Frozen
from fairtrial.core.jsontext import encodable, to_json
from fairtrial.store.database import LOCK_WAIT_SECONDS
from fairtrial.store.stored_run import StoredRun

Summary = TypeVar("Summary", bound=Frozen)

_LOCK_WAIT_MS = 250


class _Span(Frozen):
    ends: tuple[int | None, int | None]


def cached_summary(
    run: StoredRun,
    name: str,
    kind: type[Summary],
    work_out: Callable[[], Summary],
    *,
    against: StoredRun | None = None,
    reads_labels: bool = False,
) -> Summary:
    """The summary of that name, from the store if it still holds, and else worked out and kept.

    Say if it also rests on another run, or on labels. Nothing is kept of a run in progress.
    """
    runs = [run, against] if against else [run]
    if any(each.state == "running" for each in runs):
        return work_out()
    # Taken first, so that a change made during the work leaves its result out of date.
    stamp = to_json(
        [fairtrial.__version__, *map(_stamp_of, runs), reads_labels and _labels_stamp(run)]
    )
    row = run.db.execute(
        "SELECT body FROM summaries WHERE run = ? AND name = ? AND stamp = ?",
        (run.key, encodable(name), stamp),
    ).fetchone()
    if row:
        with suppress(ValueError):
            return kind.from_json(row[0])
    summary = work_out()
    # It needs no redaction: all that it holds came from the store.
    _keep(run, encodable(name), stamp, to_json(_every_field(summary)))
    return summary


def _stamp_of(run: StoredRun) -> tuple[Any, ...]:
    row = run.db.execute("SELECT revision FROM revisions WHERE run = ?", (run.key,)).fetchone()
    return run.id, run.state, run.ended, row


def _labels_stamp(run: StoredRun) -> Any:
    """Labels are only added and deleted, and an id is never used twice.

    The span of the run's traces leaves most other runs' labels out, without a pass over its trials.
    """

    def measure() -> _Span:
        query = "SELECT min(trace), max(trace) FROM trials WHERE run = ?"
        return _Span(ends=run.db.execute(query, (run.key,)).fetchone())

    span = cached_summary(run, "span of traces", _Span, measure)
    query = "SELECT count(*), max(id) FROM labels WHERE trace BETWEEN ? AND ?"
    return run.db.execute(query, span.ends).fetchone()


def _keep(run: StoredRun, name: str, stamp: str, body: str) -> None:
    """A store that is busy, full or read-only loses only speed."""
    run.db.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
    with suppress(sqlite3.OperationalError):
        run.db.execute("REPLACE INTO summaries VALUES (?, ?, ?, ?)", (run.key, name, stamp, body))
    run.db.execute(f"PRAGMA busy_timeout = {int(LOCK_WAIT_SECONDS * 1000)}")


def _every_field(value: Any) -> Any:
    """Plain data, with the fields that a model leaves out of its public JSON."""
    if isinstance(value, BaseModel | dict):
        return {key: _every_field(item) for key, item in dict(value).items()}
    return [_every_field(item) for item in value] if isinstance(value, list | tuple) else value
