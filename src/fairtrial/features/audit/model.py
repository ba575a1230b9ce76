"""An audit's settings and its results."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fairtrial.core import hooks
from fairtrial.core.base import Frozen
from fairtrial.core.numbers import count_of
from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun

Classification = Literal["qualitative-only", "insufficient-data", "needs-ground-truth"]


class Insight(Frozen):
    """Something that was noticed about an agent, in words."""

    id: str
    title: str
    text: str = ""
    status: str | None = None
    evidence: tuple[str, ...] = ()


class KnownTrace(Frozen):
    """The traces of a case, or only some of them. A bare id is the case."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    case: str
    variant: str | None = None
    repeat: int | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, given: Any) -> Any:
        return {"case": given} if isinstance(given, str | int | float) else given

    def __str__(self) -> str:
        variant = "" if self.variant is None else f" of {self.variant}"
        return self.case + variant + ("" if self.repeat is None else f", repeat {self.repeat}")


_KnownTraces = Annotated[
    tuple[Annotated[KnownTrace, BeforeValidator(lambda one: one, str | int | KnownTrace)], ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]


class Expected(Frozen):
    """A metric fires on a trace in which its numerator is above zero."""

    fires: _KnownTraces = Field((), description="Cases that it must fire on.")
    silent: _KnownTraces = Field((), description="Cases that it must not fire on.")


class Unmeasurable(Frozen):
    classification: Classification
    reason: str = Field(min_length=1)


class AuditRules(Frozen):
    min_events: int = Field(5, ge=1, description="With fewer, a metric is directional-only.")
    max_overlap: float = Field(
        0.7, ge=0, le=1, description="Flag two metrics that share more of their events than this."
    )
    unranked: tuple[str, ...] = Field((), description="Metrics to count, but not to rank.")
    justify: dict[str, str] = Field(
        default_factory=dict, description="For a metric at 0% or 100%, why that is plausible."
    )
    expect: dict[str, Expected] = Field(
        default_factory=dict, description="For a metric, the traces whose result is known."
    )
    measures: dict[str, str] = Field(
        default_factory=dict, description="For an insight's id, the metric that measures it."
    )
    unmeasurable: dict[str, Unmeasurable] = Field(
        default_factory=dict, description="For an insight's id, why no metric can measure it."
    )


class AuditRecord(AuditRules):
    """The rules as a run keeps them, with the insights themselves in place of their file."""

    insights: tuple[Insight, ...] = ()


class AuditSettings(AuditRules):
    """A suite's `audit`."""

    insights: Path | None = Field(None, description="A Markdown or JSON file of insights.")
    notes: Path | None = Field(None, description="Notes on the domain, for --propose.")

    def to_store(self, folder: Path, metrics: Collection[str]) -> dict[str, Any]:
        """Return these settings as a run keeps them, with the insights read from their file."""
        record: dict[str, Any] = hooks.load("features.audit.insights:audit_record")(
            self, folder, metrics
        )
        return record


class Hit(Frozen):
    """A trial in which a metric counted something."""

    case: str
    position: int
    variant: str
    repeat: int
    steps: tuple[str, ...]
    reason: str | None

    @property
    def slot(self) -> Slot:
        return Slot(self.position, self.variant, self.repeat)


Confidence = Literal["full", "directional-only", "not-observed"]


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


class Totals(Frozen):
    """A total is `None` if some trace did not capture it. `at_least` then sums the others."""

    traces: int
    unreadable: int
    messages: int | None = None
    """System, user and assistant messages. What a log calls a tool message is a tool result."""
    model_calls: int | None = None
    tool_calls: int | None = None
    tool_results: int | None = None
    file_changes: int | None = None
    traces_without_tool_calls: int | None = None
    successes: int | None = None
    """Traces whose logged outcome is 1 or more."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    at_least: dict[str, int | float]
    messages_by_role: dict[str, int]
    calls_by_tool: dict[str, int]


Relation = Literal["same", "first-in-second", "second-in-first", "distinct", "no-hits"]


class Overlap(Frozen):
    first: str
    second: str
    shared: int
    """Steps that are in both denominators."""
    overlap: float
    """`shared` over the smaller denominator."""
    hits: Relation
    """Whether one's hits are a subset of the other's; `no-hits` if either has none."""
    quiet: bool
    """Both are built-in detectors under their own names, which are known to share events."""
    opposed: bool = False
    """A hit is a fault in one and a success in the other, so neither can stand for the other."""

    @property
    def redundant(self) -> bool:
        return self.hits not in ("distinct", "no-hits") and not self.opposed

    def __str__(self) -> str:
        first, second = self.first, self.second
        hits = {
            "same": "their hits are the same, so keep one",
            "first-in-second": f"the hits of {first} are a subset of those of {second}",
            "second-in-first": f"the hits of {second} are a subset of those of {first}",
            "distinct": "neither's hits are a subset of the other's, so both can stay",
            "no-hits": "one has no hits to compare",
        }[self.hits]
        if self.opposed and self.hits != "no-hits":
            hits = "one counts faults and the other successes, so both can stay"
        return f"{first} and {second} share {self.overlap:.0%} of their events; {hits}"


class Expectation(Frozen):
    metric: str
    trace: KnownTrace
    must_fire: bool
    problem: str | None
    """`None` when it holds. One that cannot be checked does not hold."""

    def __str__(self) -> str:
        wanted = f"{self.metric} must {'' if self.must_fire else 'not '}fire on {self.trace}"
        return f"{wanted}, but {self.problem}" if self.problem else wanted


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

    def measurement_warnings(self) -> Iterator[str]:
        """Yield the warnings about the logs and the metrics' values."""
        if self.read.unreadable:
            yield f"{count_of(self.read.unreadable, 'record')} could not be read"
        for name, metric in self.metrics.items():
            if metric.caution:
                yield f"{name}: {metric.caution}"
            if metric.unscored:
                why = f": {metric.why_not}" if metric.why_not else ""
                yield f"{name} has no score for {count_of(metric.unscored, 'trace')}{why}"
            if metric.confidence == "directional-only":
                yield f"{name} rests on {count_of(metric.denominator, 'event')}"
            if metric.extreme and not metric.justification:
                end = "best" if metric.at_best else "worst"
                fix = "If that is right, say why under `justify`"
                yield f"{name} is at its {end} throughout. {fix}"

    @property
    def verdict(self) -> Literal["fail"] | None:
        return "fail" if self.broken else None

    @property
    def headline(self) -> str:
        """The outcome in one line."""
        if broken := self.broken:
            return f"{len(broken):,} of {count_of(len(self.expectations), 'expectation')} broke"
        advice = f"look at {self.ranking[0]} first" if self.ranking else "no metric is ranked"
        return f"audited {count_of(self.read.traces, 'trace')}; {advice}"


def is_audited(run: StoredRun) -> bool:
    """Return whether the run's suite has an `audit`."""
    return run.record.audit is not None
