"""Gather a metric's scores into independent units of evidence: cases, or groups of cases."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from fairtrial.core.base import Frozen
from fairtrial.core.score import Scale
from fairtrial.stats.means import ByUnit, Estimate, estimate_mean
from fairtrial.stats.power import more_units
from fairtrial.stats.quantiles import estimate_quantile
from fairtrial.stats.sequence import sequence_interval
from fairtrial.store.tallies import CaseTally

# Stands for the open end of a range where only its rank matters, as in a percentile.
BEYOND = 1e100
_UNITS_OF_TIME = ("ms", "s", "seconds")


@dataclass(slots=True)
class Counts:
    """A metric's trials counted by the status of the score, with the sums of the values."""

    scored: int = 0
    not_applicable: int = 0
    errors: int = 0
    pending: int = 0
    missing: int = 0
    unreachable: int = 0
    numerator: float = 0.0
    denominator: float = 0.0
    total: float = 0.0
    graded: int = 0

    def add(self, case: CaseTally) -> None:
        self.scored += case.scored
        self.not_applicable += case.not_applicable
        self.errors += case.errors
        self.pending += case.pending
        self.missing += case.missing
        self.unreachable += case.unreachable
        self.numerator += case.numerator
        self.denominator += case.denominator
        self.total += case.total
        self.graded += case.graded

    @property
    def unknown(self) -> int:
        return self.errors + self.pending + self.missing

    @property
    def trials(self) -> int:
        return self.scored + self.not_applicable + self.unknown


class Evidence:
    """One variant's scores for one metric, summed up in memory that grows only with the groups.

    With `fill`, each trial whose score is unknown counts as that value, which shows how far such
    trials could move the result. A `percentile` is estimated in place of the mean.
    """

    def __init__(
        self,
        cases: Iterable[CaseTally],
        scale: Scale,
        fill: float | None = None,
        percentile: float | None = None,
    ) -> None:
        self._percentile = percentile
        self._values = array("d")
        self.scale = scale
        self.counts = counts = Counts()
        self._binary = not scale.per_event
        self._is_time = scale.unit in _UNITS_OF_TIME and not scale.per_event
        keeps_values = percentile or self._is_time
        by_unit = ByUnit()
        for case in cases:
            counts.add(case)
            total, size = contribution(case, scale, fill)
            if keeps_values and size:
                self._values.append(total / size)
            if case.scored + case.unknown > 1:
                self._binary = False
            by_unit.add(case.group, total, size)
        self.units = by_unit.close()

    @property
    def mean(self) -> float:
        """Return the value alone, which is quicker than `estimate`. It needs one unit."""
        return self.units.mean

    def more_needed(self, line: float, confidence: float) -> int | None:
        """Estimate how many more units would tell the mean from a line."""
        return more_units(self.units, self.scale.low, self.scale.high, line, confidence)

    def estimate(self, confidence: float = 0.95) -> Estimate | None:
        scale = self.scale
        if self._percentile:
            return estimate_quantile(self._values, self._percentile / 100, confidence)
        return estimate_mean(self.units, scale.low, scale.high, confidence, binary=self._binary)

    def time_at(self, share: float) -> float | None:
        """Return a quantile of the cases' times, as gates read it. Other metrics have none."""
        found = estimate_quantile(self._values, share) if self._is_time else None
        return found.value if found else None


def contribution(case: CaseTally, scale: Scale, fill: float | None = None) -> tuple[float, float]:
    """Return what a case adds to a mean's total and size: its events, or its repeats' mean."""
    if scale.per_event:
        return case.numerator, case.denominator
    total, repeats = case.total, case.scored
    if fill is not None:
        total, repeats = total + fill * case.unknown, repeats + case.unknown
    return (total / repeats, 1) if repeats else (0.0, 0)


def ends_of(span: Scale | Estimate | None) -> tuple[float, float]:
    """Return the ends of a range or an interval. An open or unknown end is infinite."""
    low, high = (None, None) if span is None else (span.low, span.high)
    return -math.inf if low is None else low, math.inf if high is None else high


def possible_values(case: CaseTally | None, scale: Scale) -> tuple[float, float] | None:
    """Return a case's lowest and highest possible value; `None` if the metric does not apply."""
    low, high = ends_of(scale)
    if case is None:
        return low, high
    if not case.unknown:
        total, size = contribution(case, scale)
        return (total / size, total / size) if size else None
    if scale.per_event:  # A trace could hold any number of events.
        return -math.inf, math.inf
    repeats = case.scored + case.unknown
    return (case.total + low * case.unknown) / repeats, (case.total + high * case.unknown) / repeats


def estimate_at_stop(
    readings: Iterable[tuple[str | None, float, float]],
    low: float | None,
    high: float | None,
    alpha: float,
) -> Estimate | None:
    """Return the confidence sequence's interval, from (group, total, size) in plan order.

    A mean at a stop leans towards the verdict, so an unbounded mean gets no interval at all.
    """
    units: dict[str | int, tuple[float, float]] = {}
    for index, (group, total, size) in enumerate(readings):
        if size:
            so_far = units.get(key := index if group is None else group, (0.0, 0.0))
            units[key] = (so_far[0] + total, so_far[1] + size)
    if not units:
        return None
    totals, sizes = zip(*units.values(), strict=True)
    if low is None or high is None:
        return Estimate(sum(totals) / sum(sizes), None, None, len(units), "confidence sequence")
    return sequence_interval(totals, low, high, alpha, sizes=sizes, largest=max(sizes))


class Interval(Frozen):
    """A value with a 95% interval."""

    value: float
    low: float | None
    high: float | None


class Rate(Interval):
    count: int
    of: int
