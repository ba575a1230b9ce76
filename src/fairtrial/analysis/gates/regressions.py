"""Evaluate a `max_drop` or `max_rise` about the population, from the cases' differences.

An unpaired case can never make a gate pass.
"""

import math
from array import array
from collections import Counter
from functools import partial
from typing import NamedTuple

from fairtrial.analysis.evidence import BEYOND, Counts, ends_of, possible_values
from fairtrial.analysis.gates.checks import GateCheck, Outcome, undecided, why_too_few_scored
from fairtrial.analysis.gates.thresholds import fewest_to_pass, more_cases_text, more_for_percentile
from fairtrial.analysis.sides import (
    UNMATCHED,
    Pair,
    Unpaired,
    paired_values,
    why_unpaired,
)
from fairtrial.core.gate import Gate, Tolerance, Verdict
from fairtrial.core.numbers import count_of, signed
from fairtrial.core.score import ROUNDING, Scale
from fairtrial.stats.distributions import tail
from fairtrial.stats.means import Estimate, clip
from fairtrial.stats.paired import Differences, difference_range, estimate_difference
from fairtrial.stats.power import more_units
from fairtrial.stats.quantiles import estimate_quantile, quantile_difference

Values = tuple[float, float]
"""The baseline's value, and the variant's value."""


class PairBounds(NamedTuple):
    """A pair's values as seen, and at their worst and best once unknown scores are filled in."""

    group: str | None
    weight: float
    seen: Values | None
    worst: Values
    best: Values | None
    """`None` for a case with no pair, which can keep a gate from passing but not from failing."""


def bounds_of(pair: Pair, scale: Scale, sign: int) -> PairBounds | None:
    """Return a pair's bounds, or `None` if the metric does not apply to one side."""
    before, after = pair
    case, unpaired = after or before, why_unpaired(before, after)
    assert case is not None
    seen, weight = None, (case.denominator or 1) if scale.per_event else 1
    if before and after and not unpaired:
        *values, weight = paired_values(before, after, scale)
        seen = (values[0], values[1])
        if not (before.unknown or after.unknown):
            return PairBounds(case.group, weight, seen, seen, seen)
    if unpaired == "changed":  # Its new form could hide how the old one went, either way.
        before = after = None
    was, now = possible_values(before, scale), possible_values(after, scale)
    if was is None or now is None:
        return None
    lowest, highest = (was[1], now[0]), (was[0], now[1])
    worst, best = (lowest, highest) if sign > 0 else (highest, lowest)
    return PairBounds(case.group, weight, seen, worst, None if unpaired in UNMATCHED else best)


class PairCounts:
    """Counts of the paired and unpaired cases, for a gate's reason and for `min_scored`."""

    def __init__(self) -> None:
        self.trials = Counts()
        self.unpaired: Counter[Unpaired] = Counter()
        self.unknown = 0
        self.more_not_applicable = 0

    def add(self, pair: Pair) -> None:
        before, after = pair
        unpaired = why_unpaired(before, after)
        if before is None or after is None or unpaired == "changed":
            assert unpaired is not None
            self.unpaired[unpaired] += 1
            return
        self.trials.add(before if after.scored and not before.scored else after)
        self.unknown += before.unknown + after.unknown
        self.more_not_applicable += bool(before.scored) - bool(after.scored)

    def unpaired_text(self) -> str:
        kinds = ", ".join(f"{count:,} {UNMATCHED[kind]}" for kind, count in self.unpaired.items())
        return f"{count_of(self.unpaired.total(), 'case')} with no pair ({kinds})"

    def unknown_text(self) -> str:
        return f"{count_of(self.unknown, 'trial')} with no score"

    def none_paired(self) -> Outcome:
        why = self.unpaired_text() if self.unpaired else self.unknown and self.unknown_text()
        return undecided(f"no case has a value on both sides{f': {why}' if why else ''}")

    def applicability_note(self) -> str:
        if self.more_not_applicable <= 0 or self.unknown:
            return ""
        return f" (but it is not applicable in {count_of(self.more_not_applicable, 'more case')})"


class _Change:
    """The change in the mean or percentile from the baseline, under one reading of the cases."""

    def __init__(self, gate: Gate, scale: Scale) -> None:
        assert gate.tolerance and gate.level
        self._gate, self._scale = gate, scale
        self._tolerance, self._level = gate.tolerance, gate.level
        self._differences = Differences()
        self._befores, self._afters = array("d"), array("d")
        self._baseline_total = self._largest = 0.0
        self._infinite = 0.0
        self.estimate: Estimate | None = None

    def add(self, bounds: PairBounds, values: Values | None) -> None:
        if values is None:
            return
        before, after = self._tolerance.factor * values[0], values[1]
        if self._gate.percentile:
            self._befores.append(clip(before, -BEYOND, BEYOND))
            self._afters.append(clip(after, -BEYOND, BEYOND))
        elif math.isinf(after - before):
            self._infinite = after - before
        else:
            self._differences.add(bounds.group, (after - before) * bounds.weight, bounds.weight)
            self._baseline_total += values[0] * bounds.weight
            self._largest = max(self._largest, abs(values[0]), abs(after))

    def verdict(self) -> Verdict | None:
        """Return `pass` or `fail` if the whole interval is on one side of the limit."""
        sign, factor, line, _ = self._tolerance
        if percentile := self._gate.percentile:
            sides = self._befores, self._afters
            self.estimate = quantile_difference(*sides, percentile / 100, self._level)
        else:
            units = self._differences.close()
            self.estimate = estimate_difference(
                units, self._scale, self._level, largest=self._largest, factor=factor
            )
        ends = (self._infinite, self._infinite) if self._infinite else ends_of(self.estimate)
        least, most = sorted(sign * (end - line) for end in ends)
        return "pass" if least >= -ROUNDING else "fail" if most < -ROUNDING else None

    @property
    def is_past(self) -> bool:
        """Return whether the estimate alone is past the limit."""
        assert self.estimate is not None
        sign, _, line, _ = self._tolerance
        return sign * ((self._infinite or self.estimate.value) - line) < -ROUNDING

    @property
    def _baseline(self) -> float:
        if not self._gate.percentile:
            return self._baseline_total / self._differences.units.size
        found = estimate_quantile(self._befores, self._gate.percentile / 100)
        return found.value / self._tolerance.factor if found else 0

    def text(self) -> str:
        assert self.estimate is not None
        return change_text(self.estimate, self._tolerance, self._baseline, self._scale)

    def figures(self) -> dict[str, float | None]:
        """Return the change and its interval in the metric's units, as fields of an `Outcome`."""
        assert self.estimate is not None
        allowed = (self._tolerance.factor - 1) * self._baseline
        ends = {"change": self.estimate.value, "low": self.estimate.low, "high": self.estimate.high}
        return {name: None if end is None else end + allowed for name, end in ends.items()}

    def more_needed(self) -> int | None:
        assert self.estimate is not None
        _, factor, line, _ = self._tolerance
        if percentile := self._gate.percentile:
            return more_for_percentile(self.estimate, line, percentile, 1 - tail(self._level))
        units, scale = self._differences.units, self._scale
        if units.spread() is None and None in difference_range(scale) and self._largest:
            scale = Scale(low=0, high=self._largest)
        return more_units(units, *difference_range(scale, factor), line, self._level)

    def more_if_unchanged(self) -> int | None:
        """Return how many more cases would do if no case differs, when that is fewer."""
        units = self._differences.units
        if self._gate.percentile or self._tolerance.relative or units.spread() or units.mean:
            return None
        fewest, more = fewest_to_pass(self._gate, self._scale), self.more_needed()
        if fewest is None or fewest <= units.count or (more and more <= fewest - units.count):
            return None
        return fewest - units.count


def change_text(estimate: Estimate, tolerance: Tolerance, baseline: float, scale: Scale) -> str:
    """Return a change as `-0.040 [-0.090, +0.010]`, or in percent for a relative gate."""
    ends = (estimate.value, estimate.low, estimate.high)
    if tolerance.relative and baseline > 0:
        shares = (None if end is None else end / baseline + tolerance.factor - 1 for end in ends)
        value, low, high = ("–" if share is None else f"{share:+.1%}" for share in shares)
    else:
        value, low, high = (signed(end, scale) for end in ends)
    return f"{value} [{low}, {high}]"


def evaluate_population(check: GateCheck) -> Outcome:
    """Return the outcome of a `max_drop` or `max_rise` about cases like the suite's."""
    gate, scale = check.gate, check.scale
    assert gate.tolerance is not None
    sign = gate.tolerance.sign
    counts, seen = PairCounts(), _Change(gate, scale)
    for pair in check.pairs():
        counts.add(pair)
        if bounds := bounds_of(pair, scale, sign):
            seen.add(bounds, bounds.seen)
    as_seen = at_worst = at_best = seen.verdict()
    if seen.estimate is None:
        return counts.none_paired()

    worst = best = seen
    if counts.unknown or counts.unpaired:
        worst, best = _Change(gate, scale), _Change(gate, scale)
        for pair in check.pairs():
            if bounds := bounds_of(pair, scale, sign):
                worst.add(bounds, bounds.worst)
                best.add(bounds, bounds.best)
        at_worst, at_best = worst.verdict(), best.verdict()

    outcome = partial(Outcome, about="population", **seen.figures())
    fails = as_seen == at_best == "fail"
    if shortfall := why_too_few_scored(gate, counts.trials, scale, counting_unknown=fails):
        return undecided(f"in the pairs, {shortfall}")
    change = f"the change is {seen.text()}"
    if fails:
        return outcome(verdict="fail", reason=f"{change}, all of it past the limit")
    if as_seen == at_worst == "pass":
        reason = f"{change}, all of it within the limit{counts.applicability_note()}"
        return outcome(verdict="pass", reason=reason)

    outcome = partial(outcome, verdict="inconclusive")
    if counts.unknown and (as_seen or at_worst or at_best):
        return outcome(reason=f"{change}, but {counts.unknown_text()} could change the outcome")
    estimated = by_estimate(seen.is_past, worst.is_past, best.estimate is not None and best.is_past)
    if counts.unpaired and (as_seen or at_worst):
        reason = f"{change}, but {counts.unpaired_text()} could change the outcome"
        return outcome(reason=reason, too_few=at_worst != "fail", by_estimate=estimated)
    reason = (
        f"{change}, which could be either side of the limit; {more_cases_text(seen.more_needed())}"
    )
    if fewer := seen.more_if_unchanged():
        reason += f", or {fewer:,} if none of them differs either"
    return outcome(reason=reason, too_few=True, by_estimate=estimated)


def by_estimate(past_as_seen: bool, past_at_worst: bool, past_at_best: bool) -> Verdict:
    """Return the estimate's verdict, which is inconclusive if what is lacking could change it."""
    if past_as_seen and past_at_best:
        return "fail"
    return "inconclusive" if past_as_seen or past_at_worst else "pass"
