"""Estimate and test the difference between two systems that were tried on the same cases."""

import math
from array import array
from dataclasses import replace

from fairtrial.core.score import Scale
from fairtrial.stats.means import ByUnit, Estimate, Groups, estimate_mean
from fairtrial.stats.significance import Significance, mcnemar, sign_flip

# A difference this small is rounding: 0.1 + 0.2 against 0.3 is a tie.
_TIE = 1e-12
_MOST_KEPT = 50_000


def snap_to_zero(difference: float) -> float:
    """Return 0 for a difference that is only rounding error."""
    return 0.0 if -_TIE <= difference <= _TIE else difference


class Differences(ByUnit):
    """Sums the cases' differences by unit. Call `close` before `significance`."""

    def __init__(self) -> None:
        super().__init__()
        self._changed = array("d")
        self._higher = self._lower = 0
        self._squares = 0.0
        self._largest = 0.0

    def significance(self) -> Significance:
        """Run a sign-flip test over the units, from running sums if there are very many."""
        count = self._higher + self._lower
        if count <= _MOST_KEPT:
            return sign_flip(self._changed)
        if math.isclose(self._squares, count * self._largest**2):
            return Significance(mcnemar(self._higher, self._lower), "exact McNemar")
        distance = abs(self.units.total) / math.sqrt(2 * self._squares)
        return Significance(math.erfc(distance), "normal sign-flip")

    def _add_unit(self, total: float, size: float) -> None:
        total = snap_to_zero(total)
        self.units.add(total, size)
        if not total:
            return
        if total > 0:
            self._higher += 1
        else:
            self._lower += 1
        self._squares += total * total
        self._largest = max(self._largest, abs(total))
        if len(self._changed) < _MOST_KEPT:
            self._changed.append(total)


def difference_range(scale: Scale, factor: float = 1.0) -> tuple[float | None, float | None]:
    """Return the range of one value minus `factor` times another."""
    if scale.low is None or scale.high is None:
        return None, None
    return scale.low - factor * scale.high, scale.high - factor * scale.low


def estimate_difference(
    units: Groups,
    scale: Scale,
    confidence: float = 0.95,
    *,
    largest: float = 0.0,
    factor: float = 1.0,
) -> Estimate | None:
    """Return the mean difference with an interval, or `None` with no pairs.

    `largest` is the size of the largest value on either side, which matters in an open range.
    """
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
