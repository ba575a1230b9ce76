"""A run's audit, from the store alone and in one pass over its traces."""

import re
from collections.abc import Iterator, Mapping

from fairtrial.core.base import Frozen
from fairtrial.core.numbers import count_of
from fairtrial.core.score import Score
from fairtrial.features.audit.measure import (
    AuditedMetric,
    Census,
    Details,
    Overlap,
    Overlaps,
    Totals,
    audit_metric,
    numerator_of,
)
from fairtrial.features.audit.model import (
    AuditRecord,
    AuditRules,
    Classification,
    Expected,
    Insight,
    KnownTrace,
)
from fairtrial.store.database import snapshot
from fairtrial.store.queries import trials_at
from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import position_of


class Expectation(Frozen):
    metric: str
    trace: KnownTrace
    must_fire: bool
    problem: str | None
    """`None` when it holds. One that cannot be checked does not hold."""

    def __str__(self) -> str:
        wanted = f"{self.metric} must {'' if self.must_fire else 'not '}fire on {self.trace}"
        return f"{wanted}, but {self.problem}" if self.problem else wanted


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


# The narrowest subject comes first, since an insight about retries also speaks of errors.
_SUBJECTS = {
    "agent.single_tool_call": r"(parallel|simultaneous|multiple|several|one|single) tool.calls?"
    r"|one tool at a time|tools? in parallel",
    "agent.loops": r"loop(s|ing|ed)?|same (tool|call)s? (again|repeatedly)|repeated (tool )?calls",
    "agent.recovery": r"recover\w*|retr(y|ies|ied|ying)",
    "agent.give_up": r"(giv(e|es|ing)|gave) up|abandon\w*",
    "agent.over_exploration": r"over.?explor\w*|reads? too (much|many)",
    "agent.grounded_claims": r"(hallucinat|fabricat|invent(?!ory)|made.up|ungrounded)\w*"
    r"( \w+){0,3} (price|amount|fee|id|number|value)s?",
    "agent.tool_errors": r"tool(.call)? (error|failure)s?|(failed|failing) tool.calls?"
    r"|tool(.call)?s? (fail|error)\w*",
    "agent.clean_success": r"clean(ly)? (success|finish|complet)\w*",
}
_OF_TRUTH = r"(in)?correct(ly)?|wrong(ly)?|(in)?accura\w+|ground.truth|expected (answer|action)s?"
_HOW_TO_MAP = "Name a metric for it under `measures`, or have --propose and --judge draft one."


class MappedInsight(Frozen):
    """An insight's metric, or else a `reason`, with a `classification` if it is unmeasurable."""

    id: str
    title: str
    metric: str | None = None
    classification: Classification | None = None
    reason: str | None = None
    guessed: bool = False
    """The suite does not place it, so it was placed by its words."""
    attempted: bool = True
    """False if nothing placed it, so that it is not known whether it can be measured."""

    @property
    def warning(self) -> str | None:
        return None if self.attempted else f"insight {self.id} was not attempted. {self.reason}"


def map_insight(
    insight: Insight, rules: AuditRules, metrics: Mapping[str, AuditedMetric]
) -> MappedInsight:
    mapped = MappedInsight(id=insight.id, title=insight.title)
    if stated := rules.unmeasurable.get(insight.id):
        return mapped.model_copy(update=dict(stated))

    name = rules.measures.get(insight.id)
    if name is None:
        name = _by_words(insight.title, metrics) or _by_words(insight.text, metrics)
        mapped = mapped.model_copy(update={"guessed": True})
    if name is None and _says(f"{insight.title}\n{insight.text}", _OF_TRUTH):
        kind = "needs-ground-truth"
        reason = f"It turns on what was right, which a trace does not say. {_HOW_TO_MAP}"
    elif name is None:
        reason = f"Its words name no detector. {_HOW_TO_MAP}"
        return mapped.model_copy(update={"reason": reason, "guessed": False, "attempted": False})
    elif name in metrics and metrics[name].value is not None:
        return mapped.model_copy(update={"metric": name})
    else:
        why = metrics[name].why_not if name in metrics else None
        kind, reason = "insufficient-data", f"{name} found no events: {why or 'it scored nothing'}."
    return mapped.model_copy(update={"metric": name, "classification": kind, "reason": reason})


def _by_words(text: str, metrics: Mapping[str, AuditedMetric]) -> str | None:
    return next(
        (
            name
            for source, subject in _SUBJECTS.items()
            for name, metric in metrics.items()
            if metric.source == source and _says(text, subject)
        ),
        None,
    )


def _says(text: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", text.replace("_", " "), re.IGNORECASE))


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
