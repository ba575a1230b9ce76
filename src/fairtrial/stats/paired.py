"""Estimate and test the difference between two systems that were tried on the same cases.

The p-values are two-sided, and `holm` corrects them for multiple tests.
"""

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from fairtrial.core.score import Scale
from fairtrial.stats.distributions import binomial_cdf
from fairtrial.stats.means import ByUnit, Estimate, Groups, estimate_mean

if TYPE_CHECKING:
    from fairtrial.stats.distributions import Floats

# A difference this small is rounding: 0.1 + 0.2 against 0.3 is a tie.
_TIE = 1e-12
_MOST_KEPT = 50_000
ALPHA = 0.05
"""The chance of a false finding that a comparison or a recommendation allows."""

# Sums this close, relative to the largest difference, are equal but for rounding.
_CLOSE = 1e-9
_MOST_ENUMERATED = 28
_MOST_LATTICE_WORK = 20_000_000
_FINEST_STEP = 1000
_MOST_FLIPPED = 1000
_DRAWS = 19_999
_BLOCK = 10


class Significance(NamedTuple):
    p_value: float
    test: str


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


def mcnemar(wins: int, losses: int) -> float:
    """Return the exact p-value for pass/fail pairs, from the two counts of pairs that differ."""
    return min(1.0, 2 * binomial_cdf(min(wins, losses), wins + losses, 0.5))


def sign_flip(differences: Iterable[float], seed: int = 0) -> Significance:
    """Test how often random signs give a sum this far from zero. Pass each group as one sum.

    It is exact where that is cheap, and otherwise seeded. The order given does not matter.
    """
    changed = [difference for difference in differences if difference]
    if not all(map(math.isfinite, changed)):
        raise ValueError("cannot test differences that are not finite")
    largest = max(map(abs, changed), default=1.0)
    sizes = sorted((abs(difference) / largest for difference in changed), reverse=True)
    if not sizes or sizes[-1] > 1 - _CLOSE:
        wins = sum(difference > 0 for difference in changed)
        return Significance(mcnemar(wins, len(changed) - wins), "exact McNemar")

    observed = abs(math.fsum(changed)) / largest - _CLOSE * len(sizes)
    if observed <= 0:
        return Significance(1.0, "exact sign-flip")
    if len(sizes) <= _MOST_ENUMERATED:
        return Significance(_enumerated(sizes, observed), "exact sign-flip")
    if steps := _as_whole_steps(sizes):
        return Significance(_convolved(steps, observed * max(steps)), "exact sign-flip")

    # Many differences are not enough for the normal limit when a few of them carry the sum.
    squares = math.fsum(size**2 for size in sizes)
    if squares**2 / math.fsum(size**4 for size in sizes) >= _MOST_FLIPPED:
        return Significance(math.erfc(observed / math.sqrt(2 * squares)), "normal sign-flip")
    return Significance(_sampled(sizes, observed, seed), "sampled sign-flip")


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values in the order given, adjusted to keep the family-wise error rate."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for done, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, p_values[index] * (len(p_values) - done))
        adjusted[index] = min(highest, 1.0)
    return adjusted


def _signed_sums(sizes: Sequence[float]) -> "Floats":
    import numpy as np

    sums: Floats = np.zeros(1)
    for size in sizes:
        sums = np.concatenate([sums - size, sums + size])
    return sums


def _enumerated(sizes: Sequence[float], observed: float) -> float:
    """Count every choice of signs by meeting in the middle: list both halves, and search one."""
    left, right = _signed_sums(sizes[::2]), _signed_sums(sizes[1::2])
    left.sort()
    right.sort()
    hits = int(right.searchsorted(-observed - left, side="right").sum())
    return math.ldexp(2 * hits, -len(sizes))


def _as_whole_steps(sizes: Sequence[float]) -> list[int] | None:
    """Express sizes of at most 1 as multiples of one step, if that is cheap."""
    per_unit = 1
    for size in set(sizes):
        fraction = Fraction(size).limit_denominator(_FINEST_STEP)
        per_unit = math.lcm(per_unit, fraction.denominator)
        if not fraction or abs(fraction - size) > _CLOSE or per_unit > _FINEST_STEP:
            return None
    if len(sizes) * sum(sizes) * per_unit > _MOST_LATTICE_WORK:
        return None
    return [round(size * per_unit) for size in sizes]


def _convolved(steps: Sequence[int], observed: float) -> float:
    """Return twice the chance that the steps with a plus sign add up to so little."""
    import numpy as np

    chances = np.zeros(math.floor((sum(steps) - observed) / 2) + 1)
    chances[0] = 1
    for step in steps:
        chances[step:] += chances[:-step]
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))


def _sampled(sizes: Sequence[float], observed: float, seed: int) -> float:
    """Sample signs for the largest sizes in blocks, and treat the rest as normal noise."""
    import numpy as np

    random = np.random.default_rng(seed)
    sums = random.normal(0, math.hypot(*sizes[_MOST_FLIPPED:]), _DRAWS)
    for start in range(0, min(len(sizes), _MOST_FLIPPED), _BLOCK):
        choices = _signed_sums(sizes[start : start + _BLOCK])
        sums += choices.take(random.integers(len(choices), size=_DRAWS, dtype=np.uint16))
    return (1 + int((abs(sums) >= observed).sum())) / (1 + _DRAWS)
