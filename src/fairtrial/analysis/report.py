"""Build a run's report from the store. `--json` prints the report as it is."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from fairtrial.analysis.changes import ChangedCases, changed_cases_of
from fairtrial.analysis.compare import Comparison, SetupDiff, compare_sides
from fairtrial.analysis.evidence import Evidence, contribution, estimate_at_stop
from fairtrial.analysis.gates.checks import GateCheck, GateResult, checks_of, worst_verdict
from fairtrial.analysis.gates.early_stop import Stop, stop_of
from fairtrial.analysis.gates.evaluate import broken_bases, evaluate_gates, gates_left_out
from fairtrial.analysis.repeats import Repeats, repeats_of
from fairtrial.analysis.sides import Side
from fairtrial.core import hooks
from fairtrial.core.base import Frozen
from fairtrial.core.gate import Verdict
from fairtrial.core.numbers import whole
from fairtrial.core.score import Scale
from fairtrial.core.usage import Spending
from fairtrial.features.audit.model import Audit
from fairtrial.features.classification.model import Classification
from fairtrial.features.labels.model import Correction
from fairtrial.features.leaderboard.model import Leaderboard
from fairtrial.features.matrix.model import Matrix
from fairtrial.stats.sequence import share_error
from fairtrial.store.record import BaseRecord, LastRun
from fairtrial.store.stored_run import State, StoredRun
from fairtrial.store.tallies import (
    Positions,
    TrialTally,
    count_extra,
    count_flags,
    count_unchecked,
    count_unplayed_calls,
    has_unmetered_trials,
    judge_never_replied,
    tally_cases,
    tally_trials,
    tally_usage,
)

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}


class MetricSummary(Frozen):
    """A metric's mean and 95% interval, with counts of the trials that the mean leaves out."""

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
    """The interval may cover the truth less than 95% of the time, as the range is open."""
    median: float | None = None
    """Like `p95`, of the cases' values, and only for a metric that measures time."""
    p95: float | None = None


class TrialCounts(Frozen):
    total: int
    ok: int
    failed: int
    timeout: int
    unavailable: int
    not_run: int
    unscored: int
    """Played, and still to be scored."""
    passed: int
    unchecked: int
    """The passed trials to which no pass mark applied."""
    refused: int
    cut_off: int
    cached: int
    """The trials whose trace came from the cache of `cache: true`."""
    flags: dict[str, int] = Field(default_factory=dict)
    """The trials that met a limit or in which no call was seen, by flag, such as `call_limit`."""


class UsageSummary(Frozen):
    """Tokens and cost. A total with an unknown part is `None`; `known_cost_usd` sums the rest."""

    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    known_cost_usd: float


class Spent(UsageSummary):
    calls: int | None
    """`None` if a target did not report its usage."""


class VariantReport(Frozen):
    model: str | None
    base_of: str | None = None
    """Under `--base`: this is the named variant as it is at the base revision."""
    trials: TrialCounts
    usage: UsageSummary
    """What the variant's traces cost when made, in this run or an earlier one."""
    metrics: dict[str, MetricSummary]
    repeats: Repeats | None = None


class EarlyStop(Frozen):
    """What `--stop-early` saved. The report's figures rest only on the trials that were read."""

    trials_read: int
    trials_saved: int
    calls_saved: int
    """Inputs and turns that never went to a target."""
    judge_calls_saved: int
    """An estimate, at this run's own rate."""


class RoundsPlayed(Frozen):
    """The whole rounds of a run that can replay."""

    played: int
    most: int
    extra_trials: int
    """Those that confirm changed cases, or are of an unfinished round. Only the cost has them."""
    can_go_on: bool = Field(True, exclude=True)
    """A rescoring calls no target, so it gets no more rounds."""


class Report(Frozen):
    run: str
    suite: str
    verdict: Verdict | Literal["ungated"]
    variants: dict[str, VariantReport]
    comparisons: tuple[Comparison, ...] = ()
    gates: tuple[GateResult, ...]
    gates_left_out: tuple[str, ...] = ()
    """A sentence for each gate that had no baseline to compare with."""
    changed_cases: dict[str, ChangedCases] = Field(default_factory=dict)
    """For each variant that has a baseline."""
    setups: tuple[SetupDiff, ...] = ()
    """How the compared apps' captured system prompts, models and parameters differ."""
    last_run: LastRun | None = None
    """What changed since the suite's last comparable run."""
    rounds: RoundsPlayed | None = None
    base: BaseRecord | None = None
    promoted: str | None = None
    """The baseline that `--promote` saved."""
    to_promote: str | None = None
    """The baseline that `--promote` could not save, as the run is not whole."""
    corrected: tuple[Correction, ...] = ()
    """Judged metrics, corrected by people's labels."""
    matrix: Matrix | None = None
    classification: dict[str, Classification] = Field(default_factory=dict)
    """For each metric that is `classification`, by the name that it is reported under."""
    audit: Audit | None = None
    """For a suite that has `audit`. A broken expectation fails the run."""
    leaderboard: Leaderboard | None = None
    """For a run whose variants were judged side by side."""
    spent: dict[str, Spent]
    """What this run paid, to the `target` and to the `judge`. Reused work is free."""
    state: State
    stopped: str | None
    """Why the run stopped short."""
    early_stop: EarlyStop | None = None
    started: str
    seconds: float | None
    note: str | None = None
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
    requires_all_pass: bool = Field(exclude=True)
    """Some gate requires every trial to pass, in all cases and variants."""
    sound: bool = Field(exclude=True)
    """The run ran to its end, reached every provider, and some trial was ok."""
    unreachable: int = Field(0, exclude=True)
    """How many of the errors came from a judge that could not be reached."""
    unjudged: tuple[str, ...] = Field((), exclude=True)
    """The metrics that asked the judge, and never had a usable reply."""
    replays_left: bool = Field(False, exclude=True)
    """A gate needs another round, or a replay was cut short."""

    def count(self, kind: str) -> int:
        """Return one of the `TrialCounts`, such as `passed`, summed over the variants."""
        return sum(getattr(variant.trials, kind) for variant in self.variants.values())

    @property
    def summaries(self) -> list[MetricSummary]:
        return [each for variant in self.variants.values() for each in variant.metrics.values()]

    @property
    def errors(self) -> int:
        return sum(summary.errors for summary in self.summaries)

    @property
    def repeats(self) -> dict[str, Repeats]:
        """Return each variant's repeats, unless no metric has a pass mark to count them by."""
        repeats = {name: own.repeats for name, own in self.variants.items() if own.repeats}
        return repeats if self.has_pass_marks else {}

    @property
    def sections(self) -> dict[str, Any]:
        """Return the features' sections that this run has, by their keys in `REPORT_SECTIONS`."""
        return {name: value for name in hooks.REPORT_SECTIONS if (value := getattr(self, name))}

    @property
    def has_pass_marks(self) -> bool:
        return any(scale.pass_at is not None for scale in self.scales.values())

    @property
    def exit_code(self) -> int:
        if self.to_promote and self.verdict != "fail":
            return EXIT_CODES["inconclusive"]
        if self.verdict == "ungated":
            return 0 if self.sound and not self.broken_metrics else EXIT_CODES["inconclusive"]
        return EXIT_CODES[self.verdict]

    @property
    def broken_metrics(self) -> list[str]:
        """Return the metrics that gave a variant only errors, not counting crashed trials."""

        def is_broken(metric: MetricSummary, scale: Scale, trials: TrialCounts) -> bool:
            unmeasured = metric.value in (None, scale.worst)
            crashed = trials.failed + trials.timeout
            return metric.errors > 0 and metric.scored <= crashed and unmeasured

        return [
            name
            for name, scale in self.scales.items()
            if name in self.unjudged
            or any(is_broken(v.metrics[name], scale, v.trials) for v in self.variants.values())
        ]

    @property
    def resumable(self) -> bool:
        """Return whether a trial is still to be played or scored, or has an error to retry."""
        unplayed = self.count("unavailable") + self.count("not_run")
        unscored = self.errors + sum(summary.missing for summary in self.summaries)
        return self.early_stop is None and (unplayed + unscored > 0 or self.replays_left)


def self_contained(run: StoredRun) -> StoredRun:
    """Return a run whose record also holds what its report quotes from other runs."""
    if not run.record.baselines:
        return run
    from fairtrial.analysis.quotes import Quoting, quotes_in

    report = report_on(run)
    quotes = quotes_in(run, Quoting(report.comparisons, report.changed_cases, report.setups))
    return replace(run, record=run.record.model_copy(update={"quotes": quotes}))


def report_on(run: StoredRun) -> Report:
    """Return the report on a run as the run stands now, finished or not."""
    record = run.record
    with run.snapshot():
        stop, checks = stop_of(run), checks_of(run)
        sides = _sides(run, stop)
        trials = {name: tally_trials(run, name) for name in sides}
        evidence = {
            name: {metric: gather(run, name, metric, side.only) for metric in record.metrics}
            for name, side in sides.items()
        }
        pairs = _pairs(sides, checks)
        changed = {
            name: changed_cases_of(baseline, sides[name])
            for name, baseline in _baselines(pairs, checks).items()
        }
        gates, needs_round = (
            (stop.gates, False) if stop else evaluate_gates(checks, evidence, changed)
        )
        gates += tuple(broken_bases(run, gates))
        variants = {
            name: _variant(run, sides[name], trials[name], evidence[name]) for name in sides
        }
        comparisons = tuple(compare_sides(pairs))
        setups = _setups(pairs)
        if record.quotes:
            from fairtrial.analysis.quotes import Quoting, with_quotes

            parts = Quoting(comparisons, changed, setups)
            comparisons, changed, setups = with_quotes(run, record.quotes, parts)
        replays = _replays(run, needs_round=needs_round)
        spent = run.spending()
        early_stop = _early_stop(run, stop, trials, spent["judge"]) if stop else None
        sections = {
            name: hooks.load(section.compute)(run)
            for name, section in hooks.REPORT_SECTIONS.items()
            if hooks.load(section.applies)(run)
        }
        erring = {name for own in evidence.values() for name in own if own[name].counts.errors}
        unjudged = tuple(name for name in erring if record.judge and judge_never_replied(run, name))
        paid = {name: Spent(calls=own.calls, **_usage(own)) for name, own in spent.items()}
        if has_unmetered_trials(run):
            unknown = dict.fromkeys(("calls", "input_tokens", "output_tokens", "cost_usd"))
            paid["target"] = paid["target"].model_copy(update=unknown)
    verdicts = [gate.verdict for gate in gates]
    verdicts += filter(None, (getattr(each, "verdict", None) for each in sections.values()))
    unreachable = sum(each.counts.unreachable for own in evidence.values() for each in own.values())
    sound = (
        all(tally.scored == tally.total for tally in trials.values())
        and any(tally.ok for tally in trials.values())
        and not unreachable
    )
    return Report(
        run=run.id,
        suite=record.suite,
        verdict=worst_verdict(verdicts) if verdicts else "ungated",
        variants=variants,
        comparisons=comparisons,
        gates=gates,
        gates_left_out=tuple(gates_left_out(record)),
        changed_cases=changed,
        setups=setups,
        last_run=record.last_run if run.state != "running" and not run.stopped else None,
        base=record.base,
        spent=paid,
        state=run.state,
        stopped=run.stopped,
        early_stop=early_stop,
        started=run.started_text,
        seconds=None if run.ended is None else run.ended - run.started,
        note=record.note,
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
        requires_all_pass=not (record.rounds and record.rounds.whole > record.rounds.first)
        and any(gate.all_pass and not gate.is_sliced and not gate.variant for gate in record.gates),
        sound=sound,
        unreachable=unreachable,
        unjudged=unjudged,
        **replays,
        **sections,
    )


def sides_of(run: StoredRun) -> dict[str, Side]:
    """Return each variant as a `Side`, to compare or summarise. `Side.within` narrows a side."""
    return _sides(run, stop_of(run))


def pairs_of(run: StoredRun) -> list[tuple[Side, Side]]:
    """Return the (baseline, variant) pairs that the run's report compares."""
    return _pairs(sides_of(run), checks_of(run))


def gather(run: StoredRun, variant: str, metric: str, only: Positions = None) -> Evidence:
    return Evidence(tally_cases(run, variant, metric, only), run.record.metrics[metric].scale)


def summary_of(side: Side, metric: str, evidence: Evidence | None = None) -> MetricSummary:
    """Summarise one metric on one side. Pass `evidence` if it is already gathered."""
    scale = side.scale_of(metric)
    evidence = evidence or side.evidence(metric)
    if side.alpha is None:
        estimate = evidence.estimate()
    elif side.is_macro_f1(metric):  # It has no confidence sequence.
        whole_run = evidence.estimate()
        estimate = whole_run and replace(whole_run, low=None, high=None)
    else:
        readings = ((case.group, *contribution(case, scale)) for case in side.cases(metric))
        estimate = estimate_at_stop(readings, scale.low, scale.high, side.alpha)

    counts = evidence.counts
    numerator = denominator = None
    if scale.per_event:
        numerator, denominator = whole(counts.numerator), whole(counts.denominator)
    elif not counts.graded and (scale.low, scale.high) == (0, 1):
        numerator, denominator = whole(counts.total), counts.scored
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
        median=evidence.time_at(0.5),
        p95=evidence.time_at(0.95),
    )


def _sides(run: StoredRun, stop: Stop | None) -> dict[str, Side]:
    only, alpha = (stop.read, share_error()[0]) if stop else (None, None)
    return {name: Side(name, run, name, only, alpha) for name in run.record.variants}


def _pairs(sides: dict[str, Side], checks: list[list[GateCheck]]) -> list[tuple[Side, Side]]:
    """Pair each variant with its base, with the first variant and with its gates' baselines."""
    pairs: dict[frozenset[str], tuple[Side, Side]] = {}
    changes = []
    for side in sides.values():
        assert isinstance(side.source, StoredRun)
        if change := side.source.record.variants[side.name].base_of:
            if change in sides:
                pairs[frozenset((side.name, change))] = (side, sides[change])
        else:
            changes.append(side)
    pairs |= {frozenset((changes[0].name, side.name)): (changes[0], side) for side in changes[1:]}
    for check in (check for of_gate in checks for check in of_gate):
        if baseline := check.baseline:
            side = sides[check.side.name]
            if baseline.shares_run_with(side):
                baseline = replace(side, name=baseline.name, variant=baseline.variant)
            pairs[frozenset((baseline.name, side.name))] = (baseline, side)
    return list(pairs.values())


def _baselines(pairs: list[tuple[Side, Side]], checks: list[list[GateCheck]]) -> dict[str, Side]:
    """Return each variant's main baseline: that of its first gate, or else of its first pair."""
    gated = [
        (check.baseline.name, check.side.name)
        for of_gate in checks
        for check in of_gate
        if check.baseline
    ]
    by_names = {(baseline.name, side.name): baseline for baseline, side in pairs}
    baselines: dict[str, Side] = {}
    for names in (*gated, *by_names):
        if names in by_names:
            baselines.setdefault(names[1], by_names[names])
    return baselines


def _setups(pairs: list[tuple[Side, Side]]) -> tuple[SetupDiff, ...]:
    if not pairs:
        return ()
    from fairtrial.analysis.setups import setup_diffs

    return setup_diffs(pairs)


def _replays(run: StoredRun, *, needs_round: bool) -> dict[str, Any]:
    """Return the report's fields about the rounds and `--promote`."""
    rounds, options = run.record.rounds, run.record.options
    fields: dict[str, Any] = {}
    if rounds and rounds.replayed:
        extra, unfinished = count_extra(run)
        fields["rounds"] = RoundsPlayed(
            played=rounds.whole,
            most=rounds.most,
            extra_trials=extra,
            can_go_on="rescore" not in options,
        )
        fields["replays_left"] = needs_round or (unfinished > 0 and "rescore" not in options)
    if name := options.get("promote"):
        from fairtrial.analysis.promote import can_be_promoted

        fields["promoted" if can_be_promoted(run) else "to_promote"] = name
    return fields


def _variant(
    run: StoredRun, side: Side, trials: TrialTally, evidence: dict[str, Evidence]
) -> VariantReport:
    all_checked = any(
        own.scale.pass_at is not None and own.counts.scored == trials.total
        for own in evidence.values()
    )
    unchecked = 0 if all_checked else count_unchecked(run, side.name)
    tallied = TrialCounts.model_fields.keys() - {"unchecked", "flags"}
    counts = {key: getattr(trials, key) for key in tallied}
    record = run.record.variants[side.name]
    return VariantReport(
        model=record.model,
        base_of=record.base_of,
        trials=TrialCounts(unchecked=unchecked, flags=count_flags(run, side.name), **counts),
        usage=UsageSummary(**_usage(tally_usage(run, side.name))),
        metrics={metric: summary_of(side, metric, own) for metric, own in evidence.items()},
        repeats=repeats_of(run, side),
    )


def _early_stop(
    run: StoredRun, stop: Stop, trials: dict[str, TrialTally], judge: Spending
) -> EarlyStop:
    scored = sum(tally.scored for tally in trials.values())
    saved = sum(tally.total - tally.unavailable for tally in trials.values()) - scored
    return EarlyStop(
        trials_read=sum(tally_trials(run, name, stop.read).total for name in trials),
        trials_saved=saved,
        calls_saved=count_unplayed_calls(run),
        judge_calls_saved=round(judge.calls * saved / max(scored, 1)),
    )


def _usage(spent: Spending) -> dict[str, Any]:
    return {
        "input_tokens": None if spent.unknown_tokens else spent.input_tokens,
        "output_tokens": None if spent.unknown_tokens else spent.output_tokens,
        "cost_usd": None if spent.unknown_cost else spent.cost_usd,
        "known_cost_usd": spent.cost_usd,
    }
