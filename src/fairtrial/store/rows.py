"""The nouns as rows of the store. Everything written passes through here, and is redacted."""

import functools
from typing import Any, NamedTuple

from fairtrial.core.base import Frozen
from fairtrial.core.jsontext import encodable
from fairtrial.core.score import Score, ScoreStatus
from fairtrial.core.secrets import redact, redact_bytes, redacted_json
from fairtrial.core.trace import Trace

TRACE_FACTS = "status, flag, duration_ms, input_tokens, output_tokens, cost_usd"
AT_SLOT = "run = ? AND position = ? AND variant = ? AND repeat = ?"
SET_SCORE = "REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
"""Takes a `score_row`."""

Row = tuple[Any, ...]


class Slot(NamedTuple):
    """A trial's place in its run's plan. `position` is its case's."""

    position: int
    variant: str
    repeat: int


def body_of(noun: Frozen) -> str:
    return redacted_json(noun)


def text_column(text: str | None) -> str | None:
    return None if text is None else encodable(redact(text))


def blob_rows(blobs: dict[str, bytes]) -> list[tuple[str, bytes]]:
    return [(name, redact_bytes(data)) for name, data in blobs.items()]


def trace_facts(trace: Trace) -> Row:
    """The values of `TRACE_FACTS`: what reports read without opening the trace."""
    calls = trace.model_calls
    if not calls and "model_call" not in trace.captured:
        return (trace.status, None, trace.duration_ms, None, None, None)
    stops = [call.stop for call in calls]
    flag = "refused" if "refused" in stops else "cut_off" if "cut_off" in stops else None
    usage = trace.usage
    return (
        trace.status,
        flag,
        trace.duration_ms,
        usage.input_tokens,
        usage.output_tokens,
        usage.cost_usd,
    )


def score_row(run: int, slot: Slot, metric: str, score: Score) -> Row:
    is_bare = score.model_fields_set == {"status", "value"}
    return (
        run,
        metric,
        slot.variant,
        slot.position,
        slot.repeat,
        score.status,
        score.value,
        score.numerator,
        score.denominator,
        score.unreachable,
        _bare_body(score.status, score.value) if is_bare else body_of(score),
    )


@functools.lru_cache(maxsize=64)
def _bare_body(status: ScoreStatus, value: float | None) -> str:
    """Most scores are a 1 or a 0 and no more, and need not be written out each time."""
    return Score(status=status, value=value).to_json()
