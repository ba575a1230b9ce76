"""Repair the rows that redaction damaged in a store of format 6 or older.

Secrets were then replaced in finished JSON text, so `[redacted]` may stand in a number or a key.
"""

import sqlite3
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.score import Score
from fairtrial.core.secrets import REDACTED, mend_json
from fairtrial.core.trace import Failure, Trace
from fairtrial.store.record import Alert, BaselineRecord, QueueSettings, RunRecord

_JSON_COLUMNS: list[tuple[str, str, type[Frozen]]] = [
    ("runs", "record", RunRecord),
    ("shards", "record", RunRecord),
    ("baselines", "record", BaselineRecord),
    ("cases", "body", Case),
    ("shard_rest", "body", Case),
    ("traces", "body", Trace),
    ("settled", "body", Score),
    ("settled", "pending", Score),
    ("queues", "body", QueueSettings),
    ("alerts", "body", Alert),
]
_LOST = Trace(
    status="unavailable",
    failures=(Failure(kind="unavailable", message="redaction damaged this trace past mending"),),
)


def repair_store(db: sqlite3.Connection) -> None:
    """Make each damaged row readable. Call this inside the migration's transaction."""
    kinds = {kind.__name__: kind for _, _, kind in _JSON_COLUMNS}
    db.create_function("repaired", 2, lambda kind, text: _repaired(kinds[kind], text))
    db.create_function("repaired_score", 4, _repaired_score)
    db.create_function("repaired_reply", 1, _repaired_reply)
    db.create_function("repaired_span", 1, _repaired_span)
    # An embedding that lost a number is asked for again, and a summary is worked out again.
    db.execute("DELETE FROM replies WHERE body GLOB '[[][-0-9]*' AND instr(body, ?)", (REDACTED,))
    db.execute("DELETE FROM summaries WHERE instr(body, ?)", (REDACTED,))
    for table, column, repaired in (
        *(
            (table, column, f"repaired('{kind.__name__}', {column})")
            for table, column, kind in _JSON_COLUMNS
        ),
        ("scores", "body", "repaired_score(body, value, numerator, denominator)"),
        ("replies", "body", "repaired_reply(body)"),
        ("spans", "body", "repaired_span(body)"),
    ):
        db.execute(
            f"UPDATE {table} SET {column} = {repaired} WHERE instr({column}, ?)", (REDACTED,)
        )


def _repaired(kind: type[Frozen], text: str) -> str:
    """Return valid JSON for a damaged row, leaving out damaged numbers and field names."""
    with suppress(ValueError):
        kind.from_json(text)
        return text
    with suppress(ValueError):
        data = from_json(mend_json(text))
        while True:
            try:
                return kind.model_validate(data).to_json()
            except ValidationError as error:
                if not _drop(data, error.errors()[0]["loc"]):
                    break
    return _LOST.to_json() if kind is Trace else text


def _drop(data: Any, place: tuple[int | str, ...]) -> bool:
    """Remove the innermost value on an error's path, and return whether there was one."""
    owner, last = None, None
    for key in place:  # A place also holds the tags of unions, which are no keys.
        is_index = isinstance(data, list) and isinstance(key, int)
        if is_index or (isinstance(data, dict) and key in data):
            owner, last, data = data, key, data[key]
    if owner is not None:
        del owner[last]
    return owner is not None


def _repaired_score(text: str, *figures: float | None) -> str:
    """Repair a score, taking its numbers from their columns, which were never redacted."""
    whole = dict(zip(("value", "numerator", "denominator"), figures, strict=True))
    with suppress(ValueError):
        return Score.from_json(_repaired(Score, text)).model_copy(update=whole).to_json()
    return text


def _repaired_reply(text: str) -> str:
    """Repair a judge's reply only if that makes it JSON, since a reply may be any text."""
    with suppress(ValueError):
        from_json(repaired := mend_json(text))
        return repaired
    return text


def _repaired_span(text: str) -> str:
    with suppress(ValueError):
        span = from_json(mend_json(text))
        times = {name: 0 for name in ("start_ns", "end_ns") if isinstance(span.get(name), str)}
        return to_json(span | times)
    return text
