"""Compute a stored run's audit: its metrics, ranking, expectations and warnings."""

from collections.abc import Iterator, Mapping

from fairtrial.core.score import Score
from fairtrial.features.audit.insights import map_insight
from fairtrial.features.audit.measure import (
    MetricDetails,
    Overlaps,
    TotalsTally,
    audit_metric,
    numerator_of,
)
from fairtrial.features.audit.model import (
    Audit,
    AuditedMetric,
    AuditRecord,
    Expectation,
    Expected,
    KnownTrace,
)
from fairtrial.store.queries import trials_at
from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import position_of


def check_expectations(run: StoredRun, expect: Mapping[str, Expected]) -> Iterator[Expectation]:
    for metric, expected in expect.items():
        for must_fire, traces in ((True, expected.fires), (False, expected.silent)):
            for trace in traces:
                scores = [run.scores(slot).get(metric) for slot in _slots(run, trace)]
                problem = _problem(scores, must_fire)
                yield Expectation(metric=metric, trace=trace, must_fire=must_fire, problem=problem)


def _slots(run: StoredRun, trace: KnownTrace) -> list[Slot]:
    position = position_of(run, trace.case)
    return [
        trial.slot
        for trial in ([] if position is None else trials_at(run, position))
        if trace.variant in (None, trial.variant) and trace.repeat in (None, trial.repeat)
    ]


def _problem(scores: list[Score | None], must_fire: bool) -> str | None:
    if not scores:
        return "there is no such trace"
    known = [score for score in scores if score and score.status in ("scored", "not_applicable")]
    if fired := next((score for score in known if numerator_of(score) > 0), None):
        return None if must_fire else _because("it did", fired)
    if len(known) < len(scores):
        return "it has no score there"
    return _because("it did not", known[0]) if must_fire else None


def _because(outcome: str, score: Score) -> str:
    return f"{outcome} ({score.reason})" if score.reason else outcome


def audit_of(run: StoredRun) -> Audit | None:
    """Return the run's audit, or `None` if its suite asked for none."""
    record = run.record
    if record.audit is None:
        return None
    rules = AuditRecord.model_validate(record.audit)
    totals, overlaps = TotalsTally(), Overlaps(record.metrics)
    details = {name: MetricDetails(metric.source) for name, metric in record.metrics.items()}
    with run.snapshot():
        for planned in run.plan():
            if planned.trace is None:
                continue
            trace, scores = run.trace(planned.trace), run.scores(planned.slot)
            totals.add(trace)
            overlaps.add(trace, scores)
            for name, score in scores.items():
                details[name].add(score)
        read = totals.totals(record.unreadable)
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
    yield from audit.measurement_warnings()
    yield from filter(None, (insight.warning for insight in audit.insights))
    yield from (str(overlap) for overlap in audit.overlaps if not overlap.quiet)
