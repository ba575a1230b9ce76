"""Percentiles, with intervals that assume nothing about the shape of the values."""

import math
from bisect import bisect_left
from collections.abc import Iterable

from fairtrial.stats.distributions import binomial_cdf, check_level, tail
from fairtrial.stats.means import Estimate


def estimate_quantile(
    values: Iterable[float], share: float, confidence: float = 0.95
) -> Estimate | None:
    """Return the value that `share` of independent values lie below, or `None` with no values.

    The interval is two of the values. An end is `None` when there are too few to give it.
    """
    check_level(share)
    ordered = sorted(values)
    n = len(ordered)
    if n == 0:
        return None
    if not all(map(math.isfinite, ordered)):
        raise ValueError("cannot take a quantile of values that are not finite")

    position = share * (n - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    value = below + (above - below) * (position % 1)

    def hits_reaching(chance: float) -> int:
        return bisect_left(range(n), chance, key=lambda hits: binomial_cdf(hits, n, share))

    first, last = hits_reaching(tail(confidence)) - 1, hits_reaching(1 - tail(confidence))
    low = min(ordered[first], value) if first >= 0 else None
    high = max(ordered[last], value) if last < n else None
    return Estimate(value, low, high, n, "order statistics")


def quantile_difference(
    baseline: Iterable[float], candidate: Iterable[float], share: float, confidence: float = 0.95
) -> Estimate | None:
    """Return the candidate's quantile minus the baseline's, or `None` if either is empty.

    Each side gets half of the error, so the interval holds however the two are related.
    """
    before = estimate_quantile(baseline, share, 1 - tail(confidence))
    after = estimate_quantile(candidate, share, 1 - tail(confidence))
    if before is None or after is None:
        return None
    low = None if after.low is None or before.high is None else after.low - before.high
    high = None if after.high is None or before.low is None else after.high - before.low
    units = min(before.units, after.units)
    return Estimate(after.value - before.value, low, high, units, before.method)
