"""What every kind of gate shares: a `GateCheck` goes in, and an `Outcome` comes out."""

import math
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from fairtrial.analysis.changes import ChangedCases
from fairtrial.analysis.evidence import Counts, Evidence
from fairtrial.analysis.sides import Pair, Side, baseline_side, join_cases, split_variant
from fairtrial.core.base import Frozen
from fairtrial.core.gate import Gate, Verdict
from fairtrial.core.numbers import count_of
from fairtrial.core.score import ROUNDING, Scale
from fairtrial.store.baselines import pinned_baseline
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import Positions, cases_of

MIN_SCORED_SHARE = 0.5
MIN_EVENTS = 5


@dataclass(frozen=True, slots=True)
class GateCheck:
    """One gate applied to one variant."""

    gate: Gate
    run: StoredRun
    side: Side
    """The variant, narrowed to the gate's slice."""
    baseline: Side | None
    """`None` for a gate that reads none, and for a variant that is the same as its base."""
    gathered: Mapping[str, Evidence] | None = None
    """By metric, the variant's evidence over all cases, if the report has already read it."""
    changed: ChangedCases | None = None
    """The variant's changed cases, for the reason to name."""

    @property
    def metric(self) -> str:
        assert self.gate.metric is not None
        return self.gate.metric

    @property
    def scale(self) -> Scale:
        return self.side.scale_of(self.metric)

    def evidence(self, metric: str, fill: float | None = None) -> Evidence:
        """Return a metric's evidence in the slice, with each unknown score at `fill` if given."""
        gate, side = self.gate, self.side
        is_whole = fill is None and not gate.is_sliced and not gate.percentile
        if is_whole and self.gathered and metric in self.gathered:
            return self.gathered[metric]
        return side.evidence(metric, fill, gate.percentile)

    def pairs(self) -> Iterator[Pair]:
        """Yield the slice's cases paired with the baseline's, and cases that the run has lost."""
        assert self.baseline is not None
        if self.baseline.shares_run_with(self.side):
            yield from join_cases(self.baseline, self.side, self.metric)
            return
        filtered = self.run.record.is_filtered
        chosen = None if self.side.only is None else set(self.side.only)
        whole = Side(self.side.name, self.run, self.side.variant)
        for before, after in join_cases(self.baseline, whole, self.metric):
            if (chosen is None or after.position in chosen) if after else not filtered:
                yield before, after


def checks_of(run: StoredRun) -> list[list[GateCheck]]:
    """Return a list for each gate that applies, with a check for each variant that is gated."""
    gates = [gate for gate in run.record.gates if run.record.held_to(gate)]
    slices: list[Positions] = [None] * len(gates)
    if sliced := {index: array("I") for index, gate in enumerate(gates) if gate.is_sliced}:
        for position, case in cases_of(run):
            for index, positions in sliced.items():
                if gates[index].covers(case):
                    positions.append(position)
        slices = [sliced.get(index) for index in range(len(gates))]
    return [
        [
            GateCheck(gate, run, Side(name, run, name, only), _baseline(run, gate, name))
            for name in run.record.held_to(gate)
        ]
        for gate, only in zip(gates, slices, strict=True)
    ]


def _baseline(run: StoredRun, gate: Gate, variant: str) -> Side | None:
    if gate.baseline is None:
        base = run.record.base_for(variant) if gate.tolerance else None
        return None if base is None else Side(base, run, base)
    if gate.baseline not in run.record.baselines:
        return Side(gate.baseline, run, gate.baseline)
    pinned, names = pinned_baseline(run, gate.baseline), split_variant(gate.baseline)
    assert pinned is not None
    return baseline_side(pinned, *names, against=variant, store=run.store_path)


class Outcome(Frozen):
    verdict: Verdict
    reason: str
    about: Literal["suite", "population"] | None = None
    """What a `max_drop` or `max_rise` asked about. For `suite`, the reason is a whole sentence."""
    change: float | None = None
    """The variant minus its baseline, in the metric's units, between `low` and `high`."""
    low: float | None = None
    high: float | None = None
    rounds: int | None = None
    """The variant's trials of each case that the change rests on."""
    baseline: str | None = None
    too_few: bool = Field(False, exclude=True)
    """Inconclusive only because the interval is too wide."""
    by_estimate: Verdict | None = Field(None, exclude=True)
    """What the estimate alone says, unless scores or pairs that are lacking could change that."""
    is_better: bool = Field(False, exclude=True)
    """The variant is shown to be better on these cases."""
    wants_replay: bool = Field(False, exclude=True)
    rounds_advised: int | None = Field(None, exclude=True)
    waived: bool = False
    """The evidence was inconclusive, and `--inconclusive` set the verdict."""


class GateResult(Frozen):
    """A gate's worst outcome over the gated variants."""

    gate: str
    metric: str | None = None
    verdict: Verdict
    reason: str
    variants: dict[str, Outcome]


def worst_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return "fail" if "fail" in seen else "inconclusive" if "inconclusive" in seen else "pass"


def over_variants(gate: Gate, outcomes: dict[str, Outcome]) -> GateResult:
    """Combine the variants' outcomes into a gate's result. The worst verdict decides."""
    verdict = worst_verdict(outcome.verdict for outcome in outcomes.values())
    reasons = [
        f"{name}: {outcome.reason}" if len(outcomes) > 1 else outcome.reason
        for name, outcome in outcomes.items()
        if outcome.verdict == verdict
    ]
    reason = "; ".join(reasons)
    return GateResult(
        gate=str(gate), metric=gate.metric, verdict=verdict, reason=reason, variants=outcomes
    )


def why_too_few_scored(
    gate: Gate, counts: Counts, scale: Scale, *, counting_unknown: bool = False
) -> str | None:
    """Say why too few trials were scored, or return `None`. A silent system must not pass."""
    least, trials = gate.min_scored, count_of(counts.trials, "trial")
    if scale.per_event and (least is None or least > 1):
        least = MIN_EVENTS if least is None else least
        if counts.denominator >= least:
            return None
        return f"it rests on {count_of(counts.denominator, 'event')}, and needs {least:g}"
    if least is None and scale.unit and counts.not_applicable and not counting_unknown:
        # Time, tokens and money always apply: where there is no number, it was not recorded.
        return f"it is not known for {counts.not_applicable:,} of {trials}"
    least = MIN_SCORED_SHARE if least is None else least
    needed = math.ceil(least * counts.trials - ROUNDING) if least <= 1 else least
    if counts.scored + (counts.unknown if counting_unknown else 0) >= needed:
        return None
    return (
        f"only {counts.scored:,} of {trials} were scored"
        f"{unscored_text(counts)}, and it needs {needed:,.0f}"
    )


def unscored_text(counts: Counts) -> str:
    """Return the unscored trials in words, such as ` (2 errors, 9 not applicable)`."""
    kinds = {
        "error" if counts.errors == 1 else "errors": counts.errors,
        "pending": counts.pending,
        "not yet played or scored": counts.missing,
        "not applicable": counts.not_applicable,
    }
    listed = ", ".join(f"{count:,} {words}" for words, count in kinds.items() if count)
    return f" ({listed})" if listed else ""


def undecided(reason: str) -> Outcome:
    return Outcome(verdict="inconclusive", reason=reason)
