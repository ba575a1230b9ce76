"""Pair two sides' cases, and sum up their differences in memory that grows only with groups."""

import math
from array import array
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Literal

from fairtrial.analysis.evidence import contribution
from fairtrial.analysis.sides import Side
from fairtrial.core.score import Scale
from fairtrial.stats.means import Estimate, Groups, estimate_mean
from fairtrial.stats.significance import Significance, mcnemar, sign_flip
from fairtrial.store.record import MetricRecord
from fairtrial.store.tallies import CaseTally

Pair = tuple[CaseTally | None, CaseTally | None]
"""A case as the baseline and as the variant have it."""
Unpaired = Literal["only_baseline", "only_variant", "changed", "unscored", "not_applicable"]

# A difference this small is rounding: 0.1 + 0.2 against 0.3 is a tie.
TIE = 1e-12
_MOST_KEPT = 50_000


def join_cases(baseline: Side, variant: Side, metric: str) -> Iterator[Pair]:
    """Every case of either side, with `None` for a side that lacks it.

    Where only some of the variant's cases count, the baseline's other cases do not either.
    """
    same_run = baseline.shares_run_with(variant)
    if same_run:
        baseline = replace(baseline, only=variant.only)
    key = attrgetter("position" if same_run else "id")
    wants_strays = same_run or variant.only is None
    befores = baseline.cases(metric, by_id=not same_run)
    before = next(befores, None)
    for after in variant.cases(metric, by_id=not same_run):
        place = key(after)
        while before and key(before) < place:
            if wants_strays:
                yield before, None
            before = next(befores, None)
        if before and key(before) == place:
            yield before, after
            before = next(befores, None)
        else:
            yield None, after
    while before and wants_strays:
        yield before, None
        before = next(befores, None)


def why_unpaired(before: CaseTally | None, after: CaseTally | None) -> Unpaired | None:
    if before is None or after is None:
        return "only_variant" if before is None else "only_baseline"
    if before.fingerprint != after.fingerprint:
        return "changed"
    if before.scored and after.scored:
        return None
    lacks = (not before.scored and before.unknown) or (not after.scored and after.unknown)
    return "unscored" if lacks else "not_applicable"


def paired_values(before: CaseTally, after: CaseTally, scale: Scale) -> tuple[float, float, float]:
    """A paired case's two values and its weight: 1, or the mean of the two sides' events."""
    if not scale.per_event:
        return before.total / before.scored, after.total / after.scored, 1
    (was, had), (now, has) = contribution(before, scale), contribution(after, scale)
    return was / had, now / has, (had + has) / 2


def why_not_comparable(baseline: Side, variant: Side, metric: str) -> str | None:
    if metric not in variant.metrics:
        return f"{variant.name} does not have the metric {metric}"
    return what_changed(
        metric, baseline.metrics.get(metric), variant.metrics[metric], baseline.name
    )


def what_changed(
    metric: str, was: MetricRecord | None, now: MetricRecord, baseline: str
) -> str | None:
    """Why a metric's values now do not mean what they did in the baseline, if so."""
    if was is None:
        return f"{baseline} does not have the metric {metric}"
    remarked = was.scale.model_copy(update={"pass_at": now.scale.pass_at})
    if was.fingerprint != now.fingerprint or remarked != now.scale:
        return f"the code, options or judge of {metric} changed since {baseline}"
    return None


class Differences:
    """Takes a value for each case; once closed, holds them by unit: the case, or its group."""

    def __init__(self) -> None:
        self.units = Groups()
        self._groups: dict[str, tuple[float, float]] = {}
        self._changed = array("d")
        self._higher = self._lower = 0
        self._squares = 0.0
        self._largest = 0.0

    def add(self, group: str | None, value: float, weight: float) -> None:
        if group is None:
            self._add_unit(value * weight, weight)
        else:
            total, size = self._groups.get(group, (0.0, 0.0))
            self._groups[group] = (total + value * weight, size + weight)

    def close(self) -> "Differences":
        while self._groups:
            self._add_unit(*self._groups.popitem()[1])
        return self

    def significance(self) -> Significance:
        """Each unit's sign is flipped whole. Past so many differences, their sums are enough."""
        count = self._higher + self._lower
        if count <= _MOST_KEPT:
            return sign_flip(self._changed)
        if math.isclose(self._squares, count * self._largest**2):
            return Significance(mcnemar(self._higher, self._lower), "exact McNemar")
        distance = abs(self.units.total) / math.sqrt(2 * self._squares)
        return Significance(math.erfc(distance), "normal sign-flip")

    def _add_unit(self, total: float, size: float) -> None:
        if -TIE <= total <= TIE:
            self.units.add(0.0, size)
            return
        self.units.add(total, size)
        if total > 0:
            self._higher += 1
        else:
            self._lower += 1
        self._squares += total * total
        self._largest = max(self._largest, abs(total))
        if len(self._changed) < _MOST_KEPT:
            self._changed.append(total)


def difference_range(scale: Scale, factor: float = 1.0) -> tuple[float | None, float | None]:
    """The range of a value less `factor` times another."""
    if scale.low is None or scale.high is None:
        return None, None
    return scale.low - factor * scale.high, scale.high - factor * scale.low


def estimate_differences(
    units: Groups, scale: Scale, largest: float, confidence: float = 0.95, factor: float = 1.0
) -> Estimate | None:
    """Their mean with its interval. `largest` is the size of the largest value on either side."""
    low, high = difference_range(scale, factor)
    if low is not None or units.spread() is not None or not largest:
        return estimate_mean(units, low, high, confidence, binary=False)
    # Unbounded values that all moved alike, as token counts can, give t nothing to go on.
    seen = Scale(
        low=-largest if scale.low is None else scale.low,
        high=largest if scale.high is None else scale.high,
    )
    padded = estimate_mean(units, *difference_range(seen, factor), confidence, binary=False)
    return padded and replace(padded, approximate=True)
