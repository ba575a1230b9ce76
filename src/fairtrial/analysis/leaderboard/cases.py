"""Read a run case by case, with each variant's trials side by side."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from fairtrial.core.jsontext import from_json
from fairtrial.core.trace import Status
from fairtrial.metrics.rivals.parts import Duels, Scorecard
from fairtrial.store.run import StoredRun

SIDE_BY_SIDE: dict[str, type[Scorecard | Duels]] = {"comparative": Scorecard, "pairwise": Duels}

_TRIALS = """
SELECT t.position, c.id, c."group",
       CASE WHEN json_valid(c.body) THEN json_extract(c.body, '$.metadata.tool') END,
       t.variant, t.repeat, t.trace, t.status,
       t.cost_usd, t.input_tokens + t.output_tokens, t.duration_ms,
       s.value, s.denominator,
       coalesce(s.status IN ('error', 'pending'), NOT t.scored AND :metric IS NOT NULL AND
                (NOT :per_case OR :metric IN (SELECT value FROM json_each(c.metrics)))),
       CASE WHEN :with_parts AND s.value IS NOT NULL THEN s.body END
FROM trials t
CROSS JOIN cases c ON c.run = t.run AND c.position = t.position
LEFT JOIN scores s ON s.run = t.run AND s.metric = :metric AND s.variant = t.variant
                  AND s.position = t.position AND s.repeat = t.repeat
WHERE t.run = :run ORDER BY t.position, t.variant, t.repeat
"""


@dataclass(frozen=True, slots=True)
class Outcome:
    """One trial: how it ended, what it spent, and its score for the metric of quality."""

    repeat: int
    trace: int | None
    status: Status | None
    cost_usd: float | None
    tokens: int | None
    latency_ms: float | None
    value: float | None
    events: float
    """Its weight among repeats: a per-event metric's denominator, or else 1."""
    unscored: bool
    """It should have a value, and may yet get one."""
    parts: Scorecard | Duels | None

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "timeout")

    @property
    def forfeits(self) -> bool:
        return self.failed or bool(self.parts and self.parts.forfeit)

    def quality(self, profile: str) -> float | None:
        return self.parts.value(profile) if isinstance(self.parts, Scorecard) else self.value


@dataclass(frozen=True, slots=True)
class PlayedCase:
    id: str
    group: str | None
    tool: str | None
    outcomes: dict[str, list[Outcome]]
    """For each variant that has the case, its repeats."""


def played_cases(run: StoredRun, metric: str | None) -> Iterator[PlayedCase]:
    record = run.record.metrics[metric] if metric else None
    parts = SIDE_BY_SIDE.get(record.source) if record else None
    per_event = bool(record and record.scale.per_event)
    given = {"run": run.key, "metric": metric, "with_parts": parts is not None}
    rows = run.db.execute(_TRIALS, given | {"per_case": bool(record and record.per_case)})

    def outcome(row: Sequence[Any]) -> Outcome:
        repeat, trace, status, cost, tokens, latency, value, events, unscored, body = row[5:]
        kept = from_json(body).get("parts") if body else None
        return Outcome(
            repeat=repeat,
            trace=trace,
            status=status,
            cost_usd=cost,
            tokens=tokens,
            latency_ms=latency,
            value=value,
            events=events if per_event and events else 1,
            unscored=bool(unscored),
            parts=parts.model_validate(kept) if parts and kept else None,
        )

    for (_, case_id, group, tool), of_case in itertools.groupby(rows, lambda row: row[:4]):
        by_variant = itertools.groupby(of_case, itemgetter(4))
        outcomes = {variant: list(map(outcome, trials)) for variant, trials in by_variant}
        yield PlayedCase(case_id, group, None if tool is None else str(tool), outcomes)


def quality_of(
    outcomes: Sequence[Outcome], profile: str, fill: float | None = None
) -> tuple[float, float] | None:
    """The mean of the repeats, and their events. With `fill`, an unscored one has that value."""
    total = events = 0.0
    for outcome in outcomes:
        value = fill if outcome.unscored else outcome.quality(profile)
        if value is not None:
            total, events = total + value * outcome.events, events + outcome.events
    return (total / events, events) if events else None


def spend_of(outcomes: Sequence[Outcome], spend: str) -> float | None:
    """The mean over the repeats that finished, for stopping early is no saving."""
    amounts = [getattr(each, spend) for each in outcomes if finished(each)]
    return None if not amounts or None in amounts else sum(amounts) / len(amounts)


def finished(outcome: Outcome) -> bool:
    return outcome.status == "ok" and not outcome.forfeits
