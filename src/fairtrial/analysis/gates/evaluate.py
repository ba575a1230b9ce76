"""Settle each of a run's gates, for each variant that it holds for."""

from collections.abc import Mapping
from functools import partial

from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.gates.checks import GateCheck
from fairtrial.analysis.gates.early_stop import at_last_look
from fairtrial.analysis.gates.regressions import evaluate_change
from fairtrial.analysis.gates.thresholds import (
    GateResult,
    Outcome,
    evaluate_all_pass,
    evaluate_limit,
    over_variants,
    undecided,
)
from fairtrial.store.tallies import tally_trials


def evaluate_gate(
    checks: list[GateCheck], known: Mapping[str, Mapping[str, Evidence]]
) -> GateResult:
    """`known` is each variant's evidence over all its cases, which need not be gathered twice."""
    outcomes = {
        check.side.name: _as_told(check, _settle(check, known[check.side.name])) for check in checks
    }
    return over_variants(checks[0].gate, outcomes, named=len(checks) > 1)


def _settle(check: GateCheck, known: Mapping[str, Evidence]) -> Outcome:
    gate, side = at_last_look(check.gate, check.run.record), check.side
    if gate.tolerance:
        return evaluate_change(gate, check)

    def gather(metric: str, fill: float | None = None) -> Evidence:
        if fill is None and not gate.is_sliced and not gate.percentile:
            return known[metric]
        return Evidence(side.cases(metric), side.metrics[metric].scale, fill, gate.percentile)

    if gate.all_pass:
        trials = tally_trials(check.run, side.variant, side.only)
        return evaluate_all_pass(gate, trials, {metric: gather(metric) for metric in side.metrics})
    seen = gather(check.metric)
    if not seen.counts.trials:
        return undecided(f"none of its cases has the metric {check.metric}")
    return evaluate_limit(gate, seen, partial(gather, check.metric))


def _as_told(check: GateCheck, outcome: Outcome) -> Outcome:
    """`--inconclusive` settles a gate that lacks only cases."""
    told = check.run.record.options.get("inconclusive")
    if not (told and outcome.too_few):
        return outcome
    reason = f"{outcome.reason}; --inconclusive makes that a {told}"
    return Outcome(verdict=told, reason=reason, waived=True)
