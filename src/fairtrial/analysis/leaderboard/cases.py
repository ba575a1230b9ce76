"""Read a run case by case, with each variant's trials side by side."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from fairtrial.core.jsontext import from_json
from fairtrial.core.trace import Status
from fairtrial.metrics.rivals.parts import Duels, Scorecard
from fairtrial.store.run import StoredRun
from fairtrial.store.side_by_side import TrialRow, trial_rows

SIDE_BY_SIDE: dict[str, type[Scorecard | Duels]] = {"comparative": Scorecard, "pairwise": Duels}


@dataclass(slots=True)
class PlayedTrial:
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

    @property
    def finished(self) -> bool:
        return self.status == "ok" and not self.forfeits

    def quality(self, profile: str) -> float | None:
        return self.parts.value(profile) if isinstance(self.parts, Scorecard) else self.value


@dataclass(frozen=True, slots=True)
class PlayedCase:
    id: str
    group: str | None
    tool: str | None
    trials: dict[str, list[PlayedTrial]]
    """For each variant that has the case, its repeats."""


def played_cases(
    run: StoredRun, metric: str | None, *, by_group: bool = False
) -> Iterator[PlayedCase]:
    """Stream the cases in plan order, or with each group's together."""
    record = run.record.metrics[metric] if metric else None
    parts = SIDE_BY_SIDE.get(record.source) if record else None
    per_event = bool(record and record.scale.per_event)

    def trial(row: TrialRow) -> PlayedTrial:
        kept = from_json(row.score).get("parts") if row.score else None
        return PlayedTrial(
            repeat=row.repeat,
            trace=row.trace,
            status=row.status,
            cost_usd=row.cost_usd,
            tokens=row.tokens,
            latency_ms=row.latency_ms,
            value=row.value,
            events=row.denominator if per_event and row.denominator else 1,
            unscored=bool(row.unscored),
            parts=parts.model_validate(kept) if parts and kept else None,
        )

    rows = trial_rows(run, metric, whole=parts is not None, by_group=by_group)
    of_case = attrgetter("position", "case", "group", "tool")
    for (_, case_id, group, tool), own in itertools.groupby(rows, of_case):
        by_variant = itertools.groupby(own, attrgetter("variant"))
        trials = {variant: list(map(trial, repeats)) for variant, repeats in by_variant}
        yield PlayedCase(case_id, group, None if tool is None else str(tool), trials)


def quality_of(
    trials: Sequence[PlayedTrial], profile: str, fill: float | None = None
) -> tuple[float, float] | None:
    """The mean of the repeats, and their events. With `fill`, an unscored one has that value."""
    total = events = 0.0
    for trial in trials:
        value = fill if trial.unscored else trial.quality(profile)
        if value is not None:
            total, events = total + value * trial.events, events + trial.events
    return (total / events, events) if events else None


def spend_of(trials: Sequence[PlayedTrial], spend: str) -> float | None:
    """The mean over the repeats that finished, for stopping early is no saving."""
    amounts = [getattr(each, spend) for each in trials if each.finished]
    return None if not amounts or None in amounts else sum(amounts) / len(amounts)
