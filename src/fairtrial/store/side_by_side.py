"""Stream a run's trials case by case, with what each spent and scored, for a leaderboard."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from fairtrial.core.trace import Status
from fairtrial.store.run import StoredRun

_TRIALS = """
SELECT t.position, c.id, c."group",
       CASE WHEN json_valid(c.body) THEN json_extract(c.body, '$.metadata.tool') END,
       t.variant, t.repeat, t.trace, t.status,
       t.cost_usd, t.input_tokens + t.output_tokens, t.duration_ms,
       s.value, s.denominator,
       coalesce(s.status IN ('error', 'pending'), NOT t.scored AND :metric IS NOT NULL AND
                (NOT :per_case OR :metric IN (SELECT value FROM json_each(c.metrics)))),
       CASE WHEN :whole AND s.value IS NOT NULL THEN s.body END
FROM trials t
CROSS JOIN cases c ON c.run = t.run AND c.position = t.position
LEFT JOIN scores s ON s.run = t.run AND s.metric = :metric AND s.variant = t.variant
                  AND s.position = t.position AND s.repeat = t.repeat
WHERE t.run = :run
"""


class TrialRow(NamedTuple):
    position: int
    case: str
    group: str | None
    tool: Any
    """From the case's metadata."""
    variant: str
    repeat: int
    trace: int | None
    status: Status | None
    cost_usd: float | None
    tokens: int | None
    latency_ms: float | None
    value: float | None
    denominator: float | None
    unscored: bool
    """It should have a value, and may yet get one."""
    score: str | None
    """As JSON, if it has a value and was asked for `whole`."""


def trial_rows(
    run: StoredRun, metric: str | None, *, whole: bool, by_group: bool = False
) -> Iterator[TrialRow]:
    """Every trial, by case and then variant; in plan order, or with each group's together."""
    per_case = metric is not None and run.record.metrics[metric].per_case
    first = 'c."group", ' if by_group else ""
    rows = run.db.execute(
        f"{_TRIALS} ORDER BY {first}t.position, t.variant, t.repeat",
        {"run": run.key, "metric": metric, "whole": whole, "per_case": per_case},
    )
    return map(TrialRow._make, rows)
