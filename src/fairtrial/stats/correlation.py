"""Spearman's rank correlation: how far two graded scores put cases in the same order."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from fairtrial.stats.distributions import z_point
from fairtrial.stats.means import Estimate, clip


def spearman(
    first: Sequence[float],
    second: Sequence[float],
    confidence: float = 0.95,
    *,
    independent: float | None = None,
) -> Estimate | None:
    """The correlation, with an interval from four cases on; `None` if either side is constant.

    `independent` is how many independent cases the values are worth, if that is fewer than all.
    """
    if len(first) != len(second):
        raise ValueError(f"cannot pair {len(first)} values with {len(second)}")
    if any(map(math.isnan, (*first, *second))):
        raise ValueError("cannot rank a value that is not a number")
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    n = round(independent or len(first))
    value = clip(statistics.correlation(_ranks(first), _ranks(second)), -1, 1)
    if n < 4:
        return Estimate(value, None, None, n, "Fisher z", approximate=True)

    # Fisher's interval has no width at ±1, so claim no more than two unrelated cases would leave.
    held = clip(value, -n / (n + 2), n / (n + 2))
    reach = z_point(confidence) * math.sqrt((1 + held**2 / 2) / (n - 3))
    low, high = math.tanh(math.atanh(held) - reach), math.tanh(math.atanh(held) + reach)
    return Estimate(value, min(low, value), max(high, value), n, "Fisher z", approximate=True)


def _ranks(values: Sequence[float]) -> list[float]:
    """Tied values share the middle of their ranks."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]
