"""A run's audit, from the store alone and in one pass over its traces."""

from collections.abc import Iterator, Mapping

from fairtrial.analysis.audit.expectations import Expectation, check_expectations
from fairtrial.analysis.audit.insights import MappedInsight, map_insight
from fairtrial.analysis.audit.metrics import AuditedMetric, Details, audit_metric
from fairtrial.analysis.audit.overlap import Overlap, Overlaps
from fairtrial.analysis.audit.totals import Census, Totals
from fairtrial.analysis.figures import count_of
from fairtrial.core.audit import AuditRecord
from fairtrial.core.frozen import Frozen
from fairtrial.store.database import snapshot
from fairtrial.store.run import StoredRun


class Audit(Frozen):
    read: Totals
    pooled: tuple[str, ...]
    """The variants that every figure here is pooled over."""
    min_events: int
    max_overlap: float
    metrics: dict[str, AuditedMetric]
    ranking: tuple[str, ...]
    """What most needs fixing, first. No metric with few events, or at its best, is in it."""
    unranked: tuple[str, ...]
    """The metrics that would be ranked, but are only counted."""
    overlaps: tuple[Overlap, ...]
    expectations: tuple[Expectation, ...]
    insights: tuple[MappedInsight, ...]
    warnings: tuple[str, ...]

    @property
    def broken(self) -> list[Expectation]:
        """The expectations that do not hold. Any one of them fails the run."""
        return [each for each in self.expectations if each.problem]


def audit_of(run: StoredRun) -> Audit | None:
    """The audit of a run as it stands now; `None` if its suite asked for none."""
    record = run.record
    if record.audit is None:
        return None
    rules = AuditRecord.model_validate(record.audit)
    census, overlaps = Census(), Overlaps(record.metrics)
    details = {name: Details(metric.source) for name, metric in record.metrics.items()}
    with snapshot(run.db):
        for planned in run.plan():
            if planned.trace is None:
                continue
            trace, scores = run.trace(planned.trace), run.scores(planned.slot)
            census.add(trace)
            overlaps.add(trace, scores)
            for name, score in scores.items():
                details[name].add(score)
        read = census.totals(record.unreadable)
        metrics = {
            name: audit_metric(run, name, own, rules, read.calls_by_tool)
            for name, own in details.items()
        }
        expectations = tuple(check_expectations(run, rules.expect))

    insights = tuple(map_insight(insight, rules, metrics) for insight in rules.insights)
    # An insight about a metric's subject asks for that metric.
    unranked = set(rules.unranked) - {insight.metric for insight in insights}
    by_urgency = _by_urgency(metrics)
    audit = Audit(
        read=read,
        pooled=tuple(record.variants),
        min_events=rules.min_events,
        max_overlap=rules.max_overlap,
        metrics=metrics,
        ranking=tuple(name for name in by_urgency if name not in unranked),
        unranked=tuple(name for name in by_urgency if name in unranked),
        overlaps=tuple(overlaps.above(rules.max_overlap)),
        expectations=expectations,
        insights=insights,
        warnings=(),
    )
    return audit.model_copy(update={"warnings": tuple(_warnings(audit))})


def _by_urgency(metrics: Mapping[str, AuditedMetric]) -> tuple[str, ...]:
    urgency = {
        name: (metric.shortfall, metric.denominator)
        for name, metric in metrics.items()
        if metric.confidence == "full" and metric.shortfall is not None and not metric.at_best
    }
    return tuple(sorted(urgency, key=urgency.__getitem__, reverse=True))


def _warnings(audit: Audit) -> Iterator[str]:
    yield from map(str, audit.broken)
    if audit.read.unreadable:
        yield f"{count_of(audit.read.unreadable, 'record')} could not be read"
    for name, metric in audit.metrics.items():
        if metric.caution:
            yield f"{name}: {metric.caution}"
        if metric.unscored:
            why = f": {metric.why_not}" if metric.why_not else ""
            yield f"{name} has no score for {count_of(metric.unscored, 'trace')}{why}"
        if metric.confidence == "directional-only":
            yield f"{name} rests on {count_of(metric.denominator, 'event')}"
        if metric.extreme and not metric.justification:
            end = "best" if metric.at_best else "worst"
            yield f"{name} is at its {end} throughout. If that is right, say why under `justify`"
    yield from filter(None, (insight.warning for insight in audit.insights))
    yield from (str(overlap) for overlap in audit.overlaps if not overlap.quiet)
