"""A run's report. Its JSON is what `--json` prints."""

from typing import Any, Literal

from pydantic import Field

from fairtrial.analysis.comparing import Comparison, compare_sides
from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.gates import (
    GateResult,
    Outcome,
    over_variants,
    settle_all_pass,
    settle_limit,
    worst_verdict,
)
from fairtrial.analysis.repeats import Repeats, repeats_of
from fairtrial.analysis.sides import Side
from fairtrial.core.frozen import Frozen
from fairtrial.core.gate import Gate, Verdict
from fairtrial.core.score import Scale
from fairtrial.store.database import snapshot
from fairtrial.store.run import State, StoredRun
from fairtrial.store.spending import Spending
from fairtrial.store.tallies import Positions, TrialTally, tally_cases, tally_trials, tally_usage

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class MetricSummary(Frozen):
    """A mean with its 95% interval, and the count of every trial that is not in it."""

    value: float | None
    low: float | None
    high: float | None
    scored: int
    not_applicable: int
    errors: int
    pending: int
    missing: int
    """Trials that were unavailable, or are not yet played or scored."""
    numerator: int | float | None
    """For a pass/fail or per-event metric."""
    denominator: int | float | None
    approximate: bool
    """The interval may hold the truth less often than it says: the range has an open end."""


class TrialCounts(Frozen):
    total: int
    ok: int
    failed: int
    timeout: int
    unavailable: int
    not_run: int
    passed: int
    refused: int
    cut_off: int


class UsageSummary(Frozen):
    """A total is `None` if any part of it is unknown. `known_cost_usd` sums the known parts."""

    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    known_cost_usd: float


class Spent(UsageSummary):
    calls: int


class VariantReport(Frozen):
    model: str | None
    trials: TrialCounts
    usage: UsageSummary
    """What its traces cost when they were made, in this run or an earlier one."""
    metrics: dict[str, MetricSummary]
    repeats: Repeats | None = None


class Report(Frozen):
    run: str
    suite: str
    verdict: Verdict | Literal["ungated"]
    variants: dict[str, VariantReport]
    comparisons: tuple[Comparison, ...] = ()
    gates: tuple[GateResult, ...]
    spent: dict[str, Spent]
    """What this run paid, to the `target` and to the `judge`. Reused work cost it nothing."""
    state: State
    stopped: str | None
    """Why it stopped short."""
    started: str
    seconds: float | None
    description: str | None
    tags: tuple[str, ...]
    git_commit: str | None
    version: str | None
    cases: int
    columns: dict[str, str]
    notices: tuple[str, ...]
    unreadable: int
    scales: dict[str, Scale] = Field(exclude=True)
    scenarios: bool = Field(exclude=True)
    sound: bool = Field(exclude=True)
    """It ran to its end, reached every provider, and some trial was ok."""

    @property
    def exit_code(self) -> int:
        if self.verdict == "ungated":
            return 0 if self.sound else EXIT_CODES["inconclusive"]
        return EXIT_CODES[self.verdict]

    @property
    def resumable(self) -> bool:
        """Whether some trial is still to be played or scored, or has an error to try again."""
        return any(
            variant.trials.unavailable
            or variant.trials.not_run
            or any(metric.errors or metric.missing for metric in variant.metrics.values())
            for variant in self.variants.values()
        )


def report_on(run: StoredRun) -> Report:
    """The report on a run as it stands now, finished or not."""
    record = run.record
    with snapshot(run.db):
        trials = {name: tally_trials(run, name) for name in record.variants}
        evidence = {
            name: {metric: gather(run, name, metric) for metric in record.metrics}
            for name in record.variants
        }
        gates = tuple(_settle(run, gate, trials, evidence) for gate in record.gates)
        variants = {name: _variant(run, name, trials[name], evidence[name]) for name in trials}
        first, *others = sides_of(run).values()
        comparisons = tuple(compare_sides((first, other) for other in others))
        spent = run.spending()
    sound = (
        all(tally.scored == tally.total for tally in trials.values())
        and any(tally.ok for tally in trials.values())
        and not any(each.counts.unreachable for own in evidence.values() for each in own.values())
    )
    return Report(
        run=run.id,
        suite=record.suite,
        verdict=worst_verdict(gate.verdict for gate in gates) if gates else "ungated",
        variants=variants,
        comparisons=comparisons,
        gates=gates,
        spent={payee: Spent(calls=own.calls, **_usage(own)) for payee, own in spent.items()},
        state=run.state,
        stopped=run.stopped,
        started=run.started_text,
        seconds=None if run.ended is None else run.ended - run.started,
        description=record.description,
        tags=record.tags,
        git_commit=record.git_commit,
        version=record.versions.get("fairtrial"),
        cases=record.cases,
        columns=record.columns,
        notices=record.notices,
        unreadable=record.unreadable,
        scales={name: metric.scale for name, metric in record.metrics.items()},
        scenarios=record.scenarios,
        sound=sound,
    )


def sides_of(run: StoredRun) -> dict[str, Side]:
    """Each variant as a side, to compare or to summarise. Narrow one with `Side.within`."""
    return {name: Side(name, run, name) for name in run.record.variants}


def gather(
    run: StoredRun, variant: str, metric: str, fill: float | None = None, only: Positions = None
) -> Evidence:
    return Evidence(tally_cases(run, variant, metric, only), run.record.metrics[metric].scale, fill)


def summary_of(side: Side, metric: str) -> MetricSummary:
    """One metric on one side, or on a slice of it."""
    return summarise(Evidence(side.cases(metric), side.metrics[metric].scale))


def summarise(evidence: Evidence) -> MetricSummary:
    counts, estimate = evidence.counts, evidence.estimate()
    numerator = denominator = None
    if evidence.scale.per_event:
        numerator, denominator = _whole(counts.numerator), _whole(counts.denominator)
    elif not counts.graded and (evidence.scale.low, evidence.scale.high) == (0, 1):
        numerator, denominator = _whole(counts.total), counts.scored
    return MetricSummary(
        value=estimate.value if estimate else None,
        low=estimate.low if estimate else None,
        high=estimate.high if estimate else None,
        scored=counts.scored,
        not_applicable=counts.not_applicable,
        errors=counts.errors,
        pending=counts.pending,
        missing=counts.missing,
        numerator=numerator,
        denominator=denominator,
        approximate=bool(estimate and estimate.approximate),
    )


def _variant(
    run: StoredRun, name: str, trials: TrialTally, evidence: dict[str, Evidence]
) -> VariantReport:
    return VariantReport(
        model=run.record.variants[name].model,
        trials=TrialCounts(**{count: getattr(trials, count) for count in TrialCounts.model_fields}),
        usage=UsageSummary(**_usage(tally_usage(run, name))),
        metrics={metric: summarise(own) for metric, own in evidence.items()},
        repeats=repeats_of(run, name),
    )


def _settle(
    run: StoredRun,
    gate: Gate,
    trials: dict[str, TrialTally],
    evidence: dict[str, dict[str, Evidence]],
) -> GateResult:
    def outcome(variant: str) -> Outcome:
        if (metric := gate.metric) is None:
            return settle_all_pass(gate, trials[variant], evidence[variant])
        return settle_limit(
            gate, evidence[variant][metric], lambda fill: gather(run, variant, metric, fill)
        )

    variants = [gate.variant] if gate.variant else list(trials)
    return over_variants(gate, {name: outcome(name) for name in variants}, named=len(variants) > 1)


def _usage(spent: Spending) -> dict[str, Any]:
    return {
        "input_tokens": None if spent.unknown_tokens else spent.input_tokens,
        "output_tokens": None if spent.unknown_tokens else spent.output_tokens,
        "cost_usd": None if spent.unknown_cost else spent.cost_usd,
        "known_cost_usd": spent.cost_usd,
    }


def _whole(number: float) -> int | float:
    return int(number) if number.is_integer() else number
