"""Work out what a sample can detect, and how large it must be. A unit is a case or a group.

For paired differences, give their own range, and the gate's line as `-max_drop`.
"""

import math
from bisect import bisect_left
from statistics import NormalDist

from fairtrial.stats.distributions import check_level, t_point, z_point
from fairtrial.stats.means import Groups

_POWER = 0.8
MOST_UNITS = 100_000
"""Past this many, a count says only that the estimate sits on the line: say "more than"."""


def detectable_difference(groups: Groups, low: float | None, high: float | None) -> float | None:
    """Return the smallest true difference that these units would detect, or `None` if unknown."""
    spread = _cautious_spread(groups, low, high)
    if spread is None or groups.count < 2:
        return None
    return _errors_apart(0.95, _POWER) * spread / math.sqrt(groups.count)


def units_needed(
    spread: float, distance: float, confidence: float = 0.95, power: float = _POWER
) -> int | None:
    """Return how many units of this spread detect this distance, or `None` past `MOST_UNITS`."""
    reach = _errors_apart(confidence, power) * spread
    if reach >= abs(distance) * math.sqrt(MOST_UNITS):
        return None
    return max(2, math.ceil((reach / distance) ** 2))


def more_units(
    groups: Groups, low: float | None, high: float | None, line: float, confidence: float = 0.95
) -> int | None:
    """Estimate how many more units would decide an inconclusive gate, if the mean is right.

    `None` when that is over `MOST_UNITS` in all, or unbounded values have shown no spread.
    """
    spread = _cautious_spread(groups, low, high)
    if spread is None:
        return None
    needed = units_needed(spread, groups.mean - line, confidence)
    return None if needed is None else max(1, needed - groups.count)


def fewest_units(max_drop: float, span: float = 1.0, confidence: float = 0.95) -> int | None:
    """Return the fewest units with which unchanged results pass a `max_drop` gate.

    With fewer, only a candidate that does better can pass. `None` past `MOST_UNITS`.
    """

    def passes(n: int) -> bool:
        # The padded interval when every difference is zero.
        reach = t_point(confidence, n - 1) * math.sqrt(2) * span / (n + 2)
        return min(reach, span) <= max_drop

    fewest = 2 + bisect_left(range(2, MOST_UNITS + 1), True, key=passes)
    return fewest if fewest <= MOST_UNITS else None


def _errors_apart(confidence: float, power: float) -> float:
    return z_point(confidence) + NormalDist().inv_cdf(check_level(power))


def _cautious_spread(groups: Groups, low: float | None, high: float | None) -> float | None:
    """Return the spread, padded if the range allows, so that no variation is not certainty."""
    if low is None or high is None or groups.count == 0:
        return groups.spread()
    _, error = groups.padded(low, high)
    return error * math.sqrt(groups.count + 2)
