"""Gather a metric's scores into units of evidence: the case, or its group."""

from collections.abc import Iterable
from dataclasses import dataclass

from fairtrial.core.score import Scale
from fairtrial.stats.means import Estimate, Groups, estimate_mean
from fairtrial.stats.sequence import sequence_interval
from fairtrial.store.tallies import CaseTally


@dataclass(slots=True)
class Counts:
    """A metric's trials by the status of their score, and the sums of those that have a value."""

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

    @property
    def unknown(self) -> int:
        return self.errors + self.pending + self.missing

    @property
    def trials(self) -> int:
        return self.scored + self.not_applicable + self.unknown


class Evidence:
    """One variant's scores for one metric, summed up in memory that grows only with the groups.

    With `fill`, each trial whose score is unknown counts as that value, which shows how far such
    trials could move the result.
    """

    def __init__(self, cases: Iterable[CaseTally], scale: Scale, fill: float | None = None) -> None:
        self.scale = scale
        self.counts = counts = Counts()
        self.units = Groups()
        self._binary = not scale.per_event
        groups: dict[str, tuple[float, float]] = {}
        for case in cases:
            counts.scored += case.scored
            counts.not_applicable += case.not_applicable
            counts.errors += case.errors
            counts.pending += case.pending
            counts.missing += case.missing
            counts.unreachable += case.unreachable
            counts.numerator += case.numerator
            counts.denominator += case.denominator
            counts.total += case.total
            counts.graded += case.graded

            total, size = contribution(case, scale, fill)
            if case.scored + case.unknown > 1:
                self._binary = False
            if case.group is None:
                self.units.add(total, size)
            else:
                so_far = groups.get(case.group, (0.0, 0.0))
                groups[case.group] = (so_far[0] + total, so_far[1] + size)
        for total, size in groups.values():
            self.units.add(total, size)

    def estimate(self, confidence: float = 0.95) -> Estimate | None:
        scale = self.scale
        return estimate_mean(self.units, scale.low, scale.high, confidence, binary=self._binary)


def contribution(case: CaseTally, scale: Scale, fill: float | None = None) -> tuple[float, float]:
    """What a case adds to a mean's total and size: its events, or the mean of its repeats."""
    if scale.per_event:
        return case.numerator, case.denominator
    total, repeats = case.total, case.scored
    if fill is not None:
        total, repeats = total + fill * case.unknown, repeats + case.unknown
    return (total / repeats, 1) if repeats else (0.0, 0)


def estimate_at_stop(
    readings: Iterable[tuple[str | None, float, float]],
    low: float | None,
    high: float | None,
    alpha: float,
) -> Estimate | None:
    """The confidence sequence's interval, from each case's group, total and size in plan order.

    A mean at a stop leans towards the verdict, so an unbounded one gets no interval at all.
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
