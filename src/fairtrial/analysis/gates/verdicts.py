"""Settle each of a run's gates, for each variant that it holds for."""

from collections.abc import Mapping
from functools import partial

from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.gates.duties import Duty
from fairtrial.analysis.gates.outcomes import (
    GateResult,
    Outcome,
    over_variants,
    settle_all_pass,
    settle_limit,
    undecided,
)
from fairtrial.analysis.gates.regressions import settle_change
from fairtrial.analysis.gates.stopping import at_last_look
from fairtrial.store.tallies import tally_trials


def settle_gate(duties: list[Duty], known: Mapping[str, Mapping[str, Evidence]]) -> GateResult:
    """`known` is each variant's evidence over all its cases, which need not be gathered twice."""
    outcomes = {
        duty.side.name: _as_told(duty, _settle(duty, known[duty.side.name])) for duty in duties
    }
    return over_variants(duties[0].gate, outcomes, named=len(duties) > 1)


def _settle(duty: Duty, known: Mapping[str, Evidence]) -> Outcome:
    gate, side = at_last_look(duty.gate, duty.run.record), duty.side
    if gate.allowance:
        return settle_change(gate, duty)

    def gather(metric: str, fill: float | None = None) -> Evidence:
        if fill is None and not gate.is_sliced and not gate.percentile:
            return known[metric]
        return Evidence(side.cases(metric), side.metrics[metric].scale, fill, gate.percentile)

    if gate.all_pass:
        trials = tally_trials(duty.run, side.variant, side.only)
        return settle_all_pass(gate, trials, {metric: gather(metric) for metric in side.metrics})
    seen = gather(duty.metric)
    if not seen.counts.trials:
        return undecided(f"none of its cases has the metric {duty.metric}")
    return settle_limit(gate, seen, partial(gather, duty.metric))


def _as_told(duty: Duty, outcome: Outcome) -> Outcome:
    """`--inconclusive` settles a gate that lacks only cases."""
    told = duty.run.record.options.get("inconclusive")
    if not (told and outcome.too_few):
        return outcome
    reason = f"{outcome.reason}; --inconclusive makes that a {told}"
    return Outcome(verdict=told, reason=reason, waived=True)
