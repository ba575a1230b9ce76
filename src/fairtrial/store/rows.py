"""Turn runs, traces and scores into redacted rows, and hold the writes that all writers share."""

import functools
import math
import secrets
import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.jsontext import encodable
from fairtrial.core.score import Score, ScoreStatus
from fairtrial.core.secrets import redact, redact_bytes, redacted_json, secret_source
from fairtrial.core.trace import Trace
from fairtrial.core.usage import Spending
from fairtrial.store.record import RunRecord

TRACE_FACTS = "status, flag, duration_ms, input_tokens, output_tokens, cost_usd"
AT_SLOT = "run = ? AND position = ? AND variant = ? AND repeat = ?"
SET_SCORE = "REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
"""Takes a `score_row`."""
ADD_SPENDING = """
    INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        calls = calls + excluded.calls,
        input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens,
        cost_usd = cost_usd + excluded.cost_usd,
        unknown_tokens = unknown_tokens + excluded.unknown_tokens,
        unknown_cost = unknown_cost + excluded.unknown_cost
"""

_BARE = frozenset({"status", "value"})

Row = tuple[Any, ...]

NULL = math.nan
"""SQLite stores NaN as NULL, and sqlite3 binds it ten times faster than `None`."""


class Slot(NamedTuple):
    """A trial's place in its run's plan. `position` is the position of the trial's case."""

    position: int
    variant: str
    repeat: int


TrialScores = tuple[Slot, Mapping[str, Score], bool | None]
"""A trial's slot, its scores by metric, and whether it passed."""


def body_of(value: Frozen) -> str:
    return redacted_json(value)


def bodies_of(values: Sequence[Frozen]) -> list[str]:
    """Return `body_of` each value. The environment is searched for new secrets only once."""
    texts = [value.to_json() for value in values]
    return list(map(body_of, values)) if secret_source(*texts) else texts


def text_column(text: str | None) -> str | None:
    return None if text is None else encodable(redact(text))


def blob_rows(blobs: dict[str, bytes]) -> list[tuple[str, bytes]]:
    return [(name, redact_bytes(data)) for name, data in blobs.items()]


def case_from_row(case_id: str, body: str) -> Case:
    """Return a stored case without its blobs. An id that Fairtrial made is not in the body."""
    case = Case.from_json(body)
    return case if case.id == case_id else case.model_copy(update={"id": case_id})


def trace_facts(trace: Trace) -> Row:
    """Return the values of `TRACE_FACTS`, which reports read without opening the trace."""
    calls = trace.model_calls
    noted = trace.notes[0].flag if trace.notes else None
    if not calls and "model_call" not in trace.captured:
        return (trace.status, noted or NULL, trace.duration_ms, NULL, NULL, NULL)
    stops = [call.stop for call in calls]
    flag = "refused" if "refused" in stops else "cut_off" if "cut_off" in stops else None
    usage = trace.usage
    return (
        trace.status,
        noted or flag or NULL,
        trace.duration_ms,
        usage.input_tokens,
        usage.output_tokens,
        usage.cost_usd,
    )


def score_row(run: int, slot: Slot, metric: str, score: Score) -> Row:
    is_bare = score.model_fields_set == _BARE
    return (
        run,
        metric,
        slot.variant,
        slot.position,
        slot.repeat,
        score.status,
        score.value,
        NULL if score.numerator is None else score.numerator,
        NULL if score.denominator is None else score.denominator,
        int(score.unreachable),  # sqlite3 is slow to bind a bool.
        _bare_body(score.status, score.value) if is_bare else body_of(score),
    )


@functools.lru_cache(maxsize=64)
def _bare_body(status: ScoreStatus, value: float | None) -> str:
    """Return the JSON of a score that is only a value. Most are 0 or 1, so it is cached."""
    return Score(status=status, value=value).to_json()


def new_run_id() -> str:
    """Return a random id for a run."""
    return secrets.token_hex(6)


def insert_run(db: sqlite3.Connection, run_id: str, record: RunRecord) -> int:
    """Store a run as `running`, and return its key. A run with this id is reopened in place."""
    (key,) = db.execute(
        "INSERT INTO runs (id, suite, started, state, record) VALUES (?, ?, ?, 'running', ?) "
        "ON CONFLICT (id) DO UPDATE SET state = 'running', ended = NULL, stopped = NULL, "
        "verdict = NULL, record = excluded.record RETURNING key",
        (run_id, encodable(record.suite), time.time(), body_of(record)),
    ).fetchone()
    return int(key)


def insert_trace_blobs(
    db: sqlite3.Connection, trace_id: int, blobs: list[tuple[str, bytes]]
) -> None:
    """Store a trace's `blob_rows`, and note that the trace uses them."""
    db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs)
    db.executemany("INSERT INTO trace_blobs VALUES (?, ?)", [(trace_id, name) for name, _ in blobs])


def write_scores(
    db: sqlite3.Connection, run: int, trials: Sequence[TrialScores], schema: str = "main"
) -> None:
    """Store the scores of these trials, and mark each trial as scored."""
    db.executemany(
        SET_SCORE,
        [score_row(run, slot, *named) for slot, scores, _ in trials for named in scores.items()],
    )
    db.executemany(
        f"UPDATE {schema}.trials SET scored = 1, passed = ? WHERE {AT_SLOT}",
        [(NULL if passed is None else int(passed), run, *slot) for slot, _, passed in trials],
    )


def write_replies(db: sqlite3.Connection, replies: Mapping[str, str]) -> None:
    """Add judges' and embedders' replies to the cache."""
    now = time.time()
    rows = [(key, now, redact(reply)) for key, reply in replies.items()]
    db.executemany("REPLACE INTO replies VALUES (?, ?, ?)", rows)


def write_spending(db: sqlite3.Connection, run: int, category: str, spent: Spending) -> None:
    """Add to what a run has spent."""
    db.execute(ADD_SPENDING, (run, category, *spent.counts()))
