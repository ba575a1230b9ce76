"""Mend the rows that redaction damaged in a store of format 6 or older.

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

_NOUNS: list[tuple[str, str, type[Frozen]]] = [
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
    """Make each damaged row readable. Call it inside the transaction of the migration."""
    kinds = {kind.__name__: kind for _, _, kind in _NOUNS}
    db.create_function("mended", 2, lambda kind, text: _mended(kinds[kind], text))
    db.create_function("mended_score", 4, _mended_score)
    db.create_function("mended_reply", 1, _mended_reply)
    db.create_function("mended_span", 1, _mended_span)
    # An embedding that lost a number is asked for again, and a summary is worked out again.
    db.execute("DELETE FROM replies WHERE body GLOB '[[][-0-9]*' AND instr(body, ?)", (REDACTED,))
    db.execute("DELETE FROM summaries WHERE instr(body, ?)", (REDACTED,))
    for table, column, mended in (
        *(
            (table, column, f"mended('{kind.__name__}', {column})")
            for table, column, kind in _NOUNS
        ),
        ("scores", "body", "mended_score(body, value, numerator, denominator)"),
        ("replies", "body", "mended_reply(body)"),
        ("spans", "body", "mended_span(body)"),
    ):
        db.execute(f"UPDATE {table} SET {column} = {mended} WHERE instr({column}, ?)", (REDACTED,))


def _mended(kind: type[Frozen], text: str) -> str:
    """A figure that was cut into is unknown, so it is left out, as is a field with a lost name."""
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
    """Remove the innermost value on the way to a fault's place. Return whether there was one."""
    owner, last = None, None
    for key in place:  # A place also holds the tags of unions, which are no keys.
        is_index = isinstance(data, list) and isinstance(key, int)
        if is_index or (isinstance(data, dict) and key in data):
            owner, last, data = data, key, data[key]
    if owner is not None:
        del owner[last]
    return owner is not None


def _mended_score(text: str, *figures: float | None) -> str:
    """A score's figures also have columns, which were never redacted."""
    whole = dict(zip(("value", "numerator", "denominator"), figures, strict=True))
    with suppress(ValueError):
        return Score.from_json(_mended(Score, text)).model_copy(update=whole).to_json()
    return text


def _mended_reply(text: str) -> str:
    """A judge's reply may be any text, and is changed only if that makes it JSON."""
    with suppress(ValueError):
        from_json(mended := mend_json(text))
        return mended
    return text


def _mended_span(text: str) -> str:
    with suppress(ValueError):
        span = from_json(mend_json(text))
        times = {name: 0 for name in ("start_ns", "end_ns") if isinstance(span.get(name), str)}
        return to_json(span | times)
    return text
