"""Evaluate `all_pass`, `min` and `max` gates. An unscored trial can never make a gate pass."""

import math
from bisect import bisect_left
from dataclasses import replace

from fairtrial.analysis.evidence import BEYOND, Evidence, ends_of
from fairtrial.analysis.gates.checks import (
    GateCheck,
    Outcome,
    undecided,
    unscored_text,
    why_too_few_scored,
)
from fairtrial.core.gate import Gate, Verdict
from fairtrial.core.numbers import count_of, figure, figure_beside
from fairtrial.core.score import ROUNDING, Scale
from fairtrial.stats.distributions import tail, z_point
from fairtrial.stats.means import Estimate, clip, wilson
from fairtrial.stats.power import MOST_UNITS, fewest_units, units_needed
from fairtrial.store.tallies import tally_trials


def evaluate_all_pass(check: GateCheck) -> Outcome:
    """Return the outcome of an `all_pass` gate, which replays must not make harder to pass."""
    if (rounds := check.run.record.rounds) and rounds.whole > rounds.first:
        run, side = check.run.first_rounds(rounds.first), check.side.first_rounds(rounds.first)
        check = replace(check, run=run, side=side, gathered=None)
    trials = tally_trials(check.run, check.side.variant, check.side.only)
    of_all = f"of {count_of(trials.total, 'trial')}"
    if trials.did_not_pass:
        return Outcome(verdict="fail", reason=f"{trials.did_not_pass:,} {of_all} did not pass")
    if lacking := trials.total - trials.passed:
        return undecided(f"{lacking:,} {of_all} lack a trace or a score, and could still fail")
    for name, metric in check.side.metrics.items():
        if metric.scale.pass_at is None or metric.scale.per_event:
            continue
        if shortfall := why_too_few_scored(check.gate, check.evidence(name).counts, metric.scale):
            return undecided(f"{name}: {shortfall}")
    if not trials.total:
        return undecided("there were no trials")
    return Outcome(verdict="pass", reason=f"{trials.passed:,} {of_all} passed")


def evaluate_limit(check: GateCheck) -> Outcome:
    """Return the outcome of a `min` or `max` gate."""
    gate, seen = check.gate, check.evidence(check.metric)
    counts, scale = seen.counts, seen.scale
    if not counts.trials:
        return undecided(f"none of its cases has the metric {check.metric}")
    floor = -math.inf if gate.min is None else gate.min - ROUNDING
    ceiling = math.inf if gate.max is None else gate.max + ROUNDING

    at_least = at_most = _span(gate, seen)
    if counts.unknown:
        # The unknown scores could all be at either end. A trace could hold any number of events.
        ends = [clip(end, -BEYOND, BEYOND) if gate.percentile else end for end in ends_of(scale)]
        at_least, at_most = (
            (end, end)
            if scale.per_event or math.isinf(end)
            else _span(gate, check.evidence(check.metric, fill=end))
            for end in ends
        )
    lowest, highest = at_least[0], at_most[1]

    fails = highest < floor or lowest > ceiling
    if shortfall := why_too_few_scored(gate, counts, scale, counting_unknown=fails):
        return undecided(shortfall)
    if fails:
        return Outcome(verdict="fail", reason=_decided_reason(gate, seen, "fail"))
    if floor <= lowest and highest <= ceiling:
        return Outcome(verdict="pass", reason=_decided_reason(gate, seen, "pass"))
    if not counts.scored:
        return undecided(f"no trial has a score{unscored_text(counts)}")
    could_fail = at_least[1] < floor or at_most[0] > ceiling
    could_pass = at_most[0] >= floor and at_least[1] <= ceiling
    if counts.unknown and (could_fail or could_pass or gate.confidence is None):
        return undecided(
            f"{count_of(counts.unknown, 'trial')} with no score{unscored_text(counts)} "
            "could change the outcome"
        )
    reason = _too_wide_reason(gate, seen)
    by_estimate = evaluate_limit(replace(check, gate=gate.model_copy(update={"confidence": None})))
    return Outcome(
        verdict="inconclusive", reason=reason, too_few=True, by_estimate=by_estimate.verdict
    )


def _span(gate: Gate, evidence: Evidence) -> tuple[float, float]:
    """Return the interval if the gate has a confidence, and otherwise the estimate as both ends."""
    if gate.confidence is None and not gate.percentile and evidence.units.count:
        return evidence.mean, evidence.mean
    estimate = evidence.estimate(gate.confidence or 0.95)
    if estimate and gate.confidence is None:
        return estimate.value, estimate.value
    least, most = ends_of(evidence.scale)
    low, high = ends_of(estimate)
    return (max(low, least), min(high, most)) if gate.percentile else (low, high)


def _decided_reason(gate: Gate, seen: Evidence, verdict: Verdict) -> str:
    estimate = seen.estimate(gate.confidence or 0.95)
    if estimate is None:
        return f"no score could change the outcome{unscored_text(seen.counts)}"
    limit = _nearest_limit(gate, estimate.value)
    side = "below" if estimate.value < limit - ROUNDING else "above"
    if verdict == "pass":
        side = "at least" if limit == gate.min else "at most"
    read = figure_beside(estimate.value, limit)
    if gate.confidence is not None:
        read = f"all of [{figure(estimate.low)}, {figure(estimate.high)}]"
    reason = f"{read} is {side} {limit:g}"
    if seen.counts.unknown:
        trials = count_of(seen.counts.unknown, "trial")
        reason += f", whatever the {trials} with no score would give"
    return reason


def _too_wide_reason(gate: Gate, seen: Evidence) -> str:
    assert gate.confidence is not None
    estimate = seen.estimate(gate.confidence)
    if estimate is None or (None in (estimate.low, estimate.high) and not gate.percentile):
        return "these scores give no interval; it needs more cases"
    limit = _nearest_limit(gate, estimate.value)
    if gate.percentile:
        more = more_for_percentile(estimate, limit, gate.percentile, gate.confidence)
    else:
        more = seen.more_needed(limit, gate.confidence)
    interval = f"[{figure(estimate.low)}, {figure(estimate.high)}]"
    return f"{interval} holds {limit:g}; {more_cases_text(more)}"


def fewest_for_percentile(percentile: float, confidence: float) -> int:
    """Return how many cases a percentile's interval needs in order to have both ends."""
    share = max(percentile, 100 - percentile) / 100
    return math.ceil(math.log(tail(confidence)) / math.log(share))


def more_for_percentile(
    estimate: Estimate, line: float, percentile: float, confidence: float
) -> int | None:
    """Estimate how many more cases a percentile needs, from the width of its interval."""
    end = estimate.high if line > estimate.value else estimate.low
    needed: int | None = fewest_for_percentile(percentile, confidence)
    if end is not None:
        spread = abs(end - estimate.value) / z_point(confidence) * math.sqrt(estimate.units)
        needed = units_needed(spread, estimate.value - line, confidence)
    return None if needed is None else max(1, needed - estimate.units)


def more_cases_text(more: int | None) -> str:
    """Say in words how many more cases an inconclusive interval needs."""
    if more is None:
        return f"settling it would take more than {MOST_UNITS:,} cases"
    return f"about {count_of(more, 'more case')} would settle it"


def _nearest_limit(gate: Gate, value: float) -> float:
    limits = [limit for limit in (gate.min, gate.max) if limit is not None]
    return min(limits, key=lambda limit: abs(limit - value))


def fewest_to_pass(gate: Gate, scale: Scale) -> int | None:
    """Return the fewest units with which perfect or unchanged results pass an interval gate.

    `None` past `MOST_UNITS`.
    """
    level, tolerance = gate.level, gate.tolerance
    assert level is not None
    if gate.percentile:
        return fewest_for_percentile(gate.percentile, 1 - tail(level) if tolerance else level)
    if scale.low is None or scale.high is None:
        return 2
    span = scale.high - scale.low
    if tolerance:
        amount = abs(tolerance.line) + abs(1 - tolerance.factor) * scale.high
        return fewest_units(amount, span * (1 + tolerance.factor) / 2, level)

    # How far up the range, or down it, the interval's near end must reach.
    reach = max(
        0 if gate.min is None else (gate.min - scale.low) / span,
        0 if gate.max is None else (scale.high - gate.max) / span,
    )
    sizes = range(1, MOST_UNITS + 1)
    index = bisect_left(sizes, reach, key=lambda n: wilson(n, n, level).low or 0)
    return sizes[index] if index < len(sizes) else None
