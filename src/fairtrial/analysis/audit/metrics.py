"""One metric over all of a run's variants, and how far its value can be trusted."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Literal

from fairtrial.analysis.audit.hits import Hit, hits_of, numerator_of
from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.figures import whole
from fairtrial.core.audit import AuditRules
from fairtrial.core.errors import did_you_mean
from fairtrial.core.frozen import Frozen
from fairtrial.core.score import ROUNDING, Score
from fairtrial.store.run import StoredRun
from fairtrial.store.tallies import CaseTally, tally_cases

Confidence = Literal["full", "directional-only", "not-observed"]

_EXAMPLES = 3
_FIRST_COUNT = CaseTally._fields.index("scored")


class AuditedMetric(Frozen):
    source: str
    value: float | None
    low: float | None
    high: float | None
    """The 95% interval, in which a case with all its traces is one unit of evidence."""
    numerator: int | float
    denominator: int | float
    confidence: Confidence
    higher_is_better: bool
    shortfall: float | None
    """How far the value is from the best, as a share of the range; `None` for an open range."""
    extreme: bool
    """At either end of its range."""
    at_best: bool
    justification: str | None
    traces_hit: int
    not_applicable: int
    unscored: int
    """Traces whose score is an error, pending or missing. They are in no count above."""
    why_not: str | None
    """Why a trace was left out, for the first that was."""
    breakdown: dict[str, dict[str, int]]
    """For `agent.tool_errors`, its errors by class and by tool."""
    examples: tuple[Hit, ...]
    """The first traces in which something went wrong."""
    caution: str | None = None
    """Why the value may come of a mistake in the metric's options."""


@dataclass(slots=True)
class Details:
    """What only the scores themselves say of a metric."""

    source: str
    traces_hit: int = 0
    why_not: dict[str, str | None] = field(default_factory=dict)
    breakdown: dict[str, Counter[str]] = field(default_factory=dict)
    first_tools: set[str] = field(default_factory=set)
    """For `agent.order`, the tools that must come first."""
    not_stuck: float = 0
    """For `agent.loops`, how many of its hits were making headway."""

    def add(self, score: Score) -> None:
        self.traces_hit += numerator_of(score) > 0
        if score.value is None:
            self.why_not.setdefault(score.status, score.reason)
        elif self.source == "agent.tool_errors" and score.parts:
            for kind in ("classes", "tools"):
                self.breakdown.setdefault(kind, Counter()).update(score.parts.get(kind, {}))
        elif self.source == "agent.order" and score.parts:
            self.first_tools.update(score.parts.get("first", ()))
        elif self.source == "agent.loops" and score.parts and "stuck" in score.parts:
            self.not_stuck += numerator_of(score) - score.parts["stuck"]

    def caution(self, called: Collection[str]) -> str | None:
        if self.not_stuck:
            return (
                f"{self.not_stuck:,.0f} of its hits are parallel calls, or were making headway. "
                "Remove `stuck: false` to count only real loops."
            )
        unseen = sorted(self.first_tools.difference(called))
        hints = (
            f'no trace calls "{tool}".{did_you_mean(tool, called) or " Check its name."}'
            for tool in unseen
        )
        return " ".join(hints) or None


def audit_metric(
    run: StoredRun, name: str, details: Details, rules: AuditRules, called: Collection[str]
) -> AuditedMetric:
    scale = run.record.metrics[name].scale
    evidence = Evidence(_pooled(run, name), scale.model_copy(update={"per_event": True}))
    counts, estimate = evidence.counts, evidence.estimate()
    value = counts.numerator / counts.denominator if counts.denominator else None

    shortfall = None
    if value is not None and scale.low is not None and scale.high is not None:
        height = (value - scale.low) / (scale.high - scale.low)
        shortfall = 1 - height if scale.higher_is_better else height
    at_best = shortfall is not None and shortfall < ROUNDING
    extreme = at_best or (shortfall is not None and shortfall > 1 - ROUNDING)
    enough = counts.denominator >= rules.min_events
    return AuditedMetric(
        source=details.source,
        value=value,
        low=estimate.low if estimate else None,
        high=estimate.high if estimate else None,
        numerator=whole(counts.numerator),
        denominator=whole(counts.denominator),
        confidence="not-observed" if value is None else "full" if enough else "directional-only",
        higher_is_better=scale.higher_is_better,
        shortfall=shortfall,
        extreme=extreme,
        at_best=at_best,
        justification=(rules.justify.get(name, "").strip() or None) if extreme else None,
        traces_hit=details.traces_hit,
        not_applicable=counts.not_applicable,
        unscored=counts.unknown,
        why_not=details.why_not.get("error") or next(iter(details.why_not.values()), None),
        breakdown={kind: dict(own.most_common()) for kind, own in details.breakdown.items()},
        examples=tuple(hits_of(run, name, faults=True, limit=_EXAMPLES) if shortfall else ()),
        caution=details.caution(called),
    )


def _pooled(run: StoredRun, metric: str) -> Iterator[CaseTally]:
    """One tally a case. The same task under two models is not two tasks."""
    position = attrgetter("position")
    per_event = run.record.metrics[metric].scale.per_event
    variants = (tally_cases(run, variant, metric) for variant in run.record.variants)
    for _, tallies in groupby(heapq.merge(*variants, key=position), position):
        case, *others = tallies
        if others:
            columns = zip(*(one[_FIRST_COUNT:] for one in (case, *others)), strict=True)
            case = CaseTally._make([*case[:_FIRST_COUNT], *map(sum, columns)])
        # Any other metric's event is the trace, whatever fraction gave the trace's value.
        yield case if per_event else case._replace(numerator=case.total, denominator=case.scored)
