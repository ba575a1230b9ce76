"""Evaluate a gate at the end of a run, by the function for the gate's kind."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.gates.checks import GateCheck, GateResult, Outcome, over_variants
from fairtrial.analysis.gates.early_stop import at_last_look
from fairtrial.analysis.gates.regressions import evaluate_change
from fairtrial.analysis.gates.thresholds import evaluate_all_pass, evaluate_limit
from fairtrial.core.gate import GateKind

EVALUATORS: dict[GateKind, Callable[[GateCheck], Outcome]] = {
    "all_pass": evaluate_all_pass,
    "limit": evaluate_limit,
    "change": evaluate_change,
}


def evaluate_gate(
    checks: list[GateCheck], gathered: Mapping[str, Mapping[str, Evidence]]
) -> GateResult:
    """Return a gate's result. `gathered` is the report's evidence, by variant and by metric."""
    outcomes = {}
    for check in checks:
        name, record = check.side.name, check.run.record
        gate = at_last_look(check.gate, record)
        outcome = EVALUATORS[gate.kind](replace(check, gate=gate, gathered=gathered[name]))
        if outcome.too_few and (verdict := record.options.get("inconclusive")):
            reason = f"{outcome.reason}; --inconclusive makes that a {verdict}"
            outcome = Outcome(verdict=verdict, reason=reason, waived=True)
        outcomes[name] = outcome
    return over_variants(checks[0].gate, outcomes)
