"""Keep spans in the store until their trace is complete."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairtrial.store.monitor import Counts, MonitoredRun
from fairtrial.store.stored_run import StoredRun

# Senders retry for minutes. After this long, a span's id is no longer known as a repeat.
_REMEMBERED_SECONDS = 7 * 86400


class SpanRow(NamedTuple):
    trace_id: str
    span_id: str
    is_root: bool
    body: str | None
    """`None` if it could not be redacted, which drops its whole trace."""


class WaitingSpans:
    """The spans of a suite's incomplete traces. Write to them inside `run.writing()`."""

    def __init__(self, monitored: MonitoredRun) -> None:
        self._db = monitored.db
        self._suite = monitored.suite

    def add(self, spans: Iterable[SpanRow], now: float) -> Counts:
        db, counts = self._db, Counter[tuple[str, str]]()
        for span in spans:
            key, state = db.execute(
                "INSERT INTO span_traces VALUES (NULL, ?, ?, 'rootless', ?) "
                "ON CONFLICT DO UPDATE SET state = state RETURNING key, state",
                (self._suite, span.trace_id, now),
            ).fetchone()
            if state == "dropped":
                continue
            body = None if state == "closed" else span.body
            row = (key, span.span_id, body)
            if not db.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?)", row).rowcount:
                counts["", "repeated_spans"] += 1
            elif state == "closed":
                counts["", "late_spans"] += 1
            elif body is None:
                self.close(key, "dropped")
                counts["", "redaction_failed"] += 1
            else:
                db.execute(
                    "UPDATE span_traces SET state = ?, heard = ? WHERE key = ?",
                    ("rooted" if span.is_root else state, now, key),
                )
        return counts

    def silent(self, state: str, since: float, most: int) -> list[int]:
        """Return the traces in a state that have had no span since a time, oldest first."""
        rows = self._db.execute(
            "SELECT key FROM span_traces WHERE suite = ? AND state = ? AND heard <= ? "
            "ORDER BY heard, key LIMIT ?",
            (self._suite, state, since, most),
        )
        return [key for (key,) in rows]

    def bodies(self, key: int) -> Iterator[str]:
        rows = self._db.execute("SELECT body FROM spans WHERE trace = ? ORDER BY rowid", (key,))
        return (body for (body,) in rows.fetchall())

    def close(self, key: int, state: str = "closed") -> None:
        self._db.execute("UPDATE span_traces SET state = ? WHERE key = ?", (state, key))
        self._db.execute("UPDATE spans SET body = NULL WHERE trace = ?", (key,))

    def forget_old(self, now: float) -> None:
        old = "span_traces WHERE suite = ? AND state IN ('closed', 'dropped') AND heard < ?"
        given = (self._suite, now - _REMEMBERED_SECONDS)
        self._db.execute(f"DELETE FROM spans WHERE trace IN (SELECT key FROM {old})", given)
        self._db.execute(f"DELETE FROM {old}", given)


def count_waiting(run: StoredRun) -> int:
    """Count the incomplete traces of a followed run's suite."""
    (count,) = run.db.execute(
        "SELECT count(*) FROM span_traces WHERE state IN ('rootless', 'rooted') "
        "AND suite = (SELECT suite FROM followed WHERE run = ?)",
        (run.key,),
    ).fetchone()
    return int(count)
