"""Betting tests, valid however often they are read: to stop early, or to detect a change.

To stop early, values must come in a random order fixed beforehand. Without `population` the
question is about the system's true mean. With it, the question is only where this one run's mean
will end once that many cases are in, which must never be used to name a winner.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from fairtrial.core.score import ROUNDING
from fairtrial.stats.distributions import check_level
from fairtrial.stats.means import Estimate, Groups, clip, to_unit

if TYPE_CHECKING:
    from fairtrial.stats.distributions import Floats

Side = Literal["above", "below"]

_SEQUENCE_SHARE = 0.2
_HALVINGS = 30
# Small bets find small changes, and large ones find large changes sooner.
_DETECTOR_BETS = (0.05, 0.1, 0.2, 0.4)
_FRESH = (0.0,) * len(_DETECTOR_BETS)


def share_error(confidence: float = 0.95) -> tuple[float, float]:
    """Split an error rate: return the sequence's `alpha` and the last look's `confidence`."""
    error = 1 - check_level(confidence)
    return error * _SEQUENCE_SHARE, 1 - error * (1 - _SEQUENCE_SHARE)


class BettingTest:
    """Tells which side of `line` a mean is on, as soon as that is known. Constant work a value.

    For groups, `largest` is the size of the largest; the mean is then the pooled one.
    """

    def __init__(
        self,
        line: float,
        low: float,
        high: float,
        alpha: float = 0.05,
        *,
        population: float | None = None,
        largest: float = 1,
    ) -> None:
        self.side: Side | None = None
        self._bets = _Bets(low, high, alpha, population, largest)
        self._line = (line - low) / (high - low)
        self._log_wealth_above = 0.0
        self._log_wealth_below = 0.0

    @property
    def count(self) -> int:
        return self._bets.count

    def add(self, total: float, size: float = 1) -> Side | None:
        """Add a case's value, or a group's sum and size. A side, once decided, is final."""
        line = clip(self._line_for_the_rest(), 0, 1)
        share, weight, bet = self._bets.place(total, size)
        if self.side is None:
            # The caps keep any one value from taking more than half of the wealth.
            gain = weight * (share - line)
            self._log_wealth_above += math.log1p(gain / max(1 / bet, 2 * line))
            self._log_wealth_below += math.log1p(-gain / max(1 / bet, 2 * (1 - line)))
            self.side = self._certain_side() or self._winning_side()
        return self.side

    def _line_for_the_rest(self) -> float:
        """Return what the remaining values must average for the whole to land on the line."""
        bets = self._bets
        if bets.population is None or bets.weight >= bets.population:
            return self._line
        return (bets.population * self._line - bets.total) / (bets.population - bets.weight)

    def _certain_side(self) -> Side | None:
        least, most = self._bets.possible_means()
        if least > self._line + ROUNDING:
            return "above"
        return "below" if most < self._line - ROUNDING else None

    def _winning_side(self) -> Side | None:
        if self._log_wealth_above >= self._bets.log_goal:
            return "above"
        return "below" if self._log_wealth_below >= self._bets.log_goal else None


def sequence_interval(
    totals: Sequence[float],
    low: float,
    high: float,
    alpha: float = 0.05,
    *,
    sizes: Sequence[float] | None = None,
    population: float | None = None,
    largest: float = 1,
) -> Estimate | None:
    """Return the mean and the interval that `BettingTest` leaves open, or `None` with no values."""
    import numpy as np

    if len(totals) == 0:
        return None
    bets = _Bets(low, high, alpha, population, largest)
    units = zip(totals, [1] * len(totals) if sizes is None else sizes, strict=True)
    shares, weights, stakes = np.array([bets.place(total, size) for total, size in units]).T

    least, most = bets.possible_means()
    bottom = max(least, _highest_line_beaten(shares, weights, stakes, bets))
    top = min(most, 1 - _highest_line_beaten(1 - shares, weights, stakes, bets))
    value = clip(Groups.of(totals, sizes).mean, low, high)
    return Estimate(
        value,
        min(value, low + bottom * (high - low)),
        max(value, high - (1 - top) * (high - low)),
        bets.count,
        "confidence sequence",
    )


class _Bets:
    """Sizes each bet from the earlier values alone, on a scale of 0 to 1.

    A group weighs its size over the largest size, so that the bets are fair at the pooled mean
    and not at the mean of the groups' means.
    """

    def __init__(
        self, low: float, high: float, alpha: float, population: float | None, largest: float
    ) -> None:
        self.log_goal = math.log(2 / check_level(alpha))
        self.population = None if population is None else population / largest
        self.count = 0
        self.weight = 0.0
        self.total = 0.0
        self._range = low, high
        self._largest = largest
        self._scatter = 0.25

    def place(self, total: float, size: float) -> tuple[float, float, float]:
        """Return the unit's value, the unit's weight, and the size of the bet."""
        if not 0 < size <= self._largest:
            raise ValueError(f"a group of {size} is empty or over the largest, {self._largest}")
        share, weight = to_unit(total / size, *self._range), size / self._largest
        if self.population is not None and self.weight + weight > self.population * (1 + ROUNDING):
            raise ValueError("there are more values than the population holds")

        self.count += 1
        variance = self._scatter / self.count
        bet = math.sqrt(2 * self.log_goal / (variance * self.count * math.log1p(self.count)))

        self.weight += weight
        self.total += weight * share
        mean = (0.5 + self.total) / (1 + self.weight)
        self._scatter += (weight * (share - mean)) ** 2
        return share, weight, bet

    def possible_means(self) -> tuple[float, float]:
        """Return the final mean if all remaining values were the lowest, and if the highest."""
        if self.population is None:
            return 0.0, 1.0
        least = self.total / self.population
        return least, least + 1 - self.weight / self.population


def _highest_line_beaten(
    shares: "Floats", weights: "Floats", stakes: "Floats", bets: _Bets
) -> float:
    """Find the highest line beaten, by bisection: the wealth falls as the line rises."""
    import numpy as np

    weight_before = weights.cumsum() - weights
    total_before = (weights * shares).cumsum() - weights * shares

    def is_beaten(line: float) -> bool:
        lines = np.full(len(shares), line)
        if bets.population is not None:
            needed = bets.population * lines - total_before
            lines = (needed / (bets.population - weight_before)).clip(0, 1)
        growth = np.log1p(weights * (shares - lines) / np.maximum(1 / stakes, 2 * lines))
        return bool(growth.cumsum().max() >= bets.log_goal)

    beaten, standing = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (beaten + standing) / 2
        beaten, standing = (middle, standing) if is_beaten(middle) else (beaten, middle)
    return beaten


class ChangeDetector:
    """An e-detector: alerts when a stream's mean has moved to the worse side of `line`.

    While it has not, false alerts are on average at least 1/`alpha` values apart. The line is
    taken as known: set it to the worse end of a baseline's interval, not to its estimate.
    Values lie in [low, high]. `state` is all that it remembers: pass that back to carry on.
    """

    def __init__(
        self,
        line: float,
        low: float,
        high: float,
        alpha: float = 1e-5,
        *,
        higher_is_better: bool = True,
        state: Sequence[float] = _FRESH,
    ) -> None:
        if len(state) != len(_DETECTOR_BETS):
            raise ValueError(
                f"a detector's state is {len(_DETECTOR_BETS)} numbers, not {len(state)}"
            )
        self.state = tuple(state)
        self._alpha = check_level(alpha)
        self._worst_and_best = (low, high) if higher_is_better else (high, low)
        self._line = to_unit(line, *self._worst_and_best)

    @property
    def evidence(self) -> float:
        """Return how near an alert is, from 0 to 1."""
        return sum(self.state) / len(self.state) * self._alpha

    def add(self, value: float) -> bool:
        """Add a value, and return whether to alert. An alert resets the detector."""
        share = to_unit(value, *self._worst_and_best)
        if self._line in (0, 1):
            # Nothing is worse than the worst, and one flaw disproves a perfect mean.
            return share < self._line
        shortfall = (self._line - share) / (1 - self._line)
        self.state = tuple(
            (wealth + 1) * (1 + bet * shortfall)
            for wealth, bet in zip(self.state, _DETECTOR_BETS, strict=True)
        )
        if self.evidence < 1:
            return False
        self.state = _FRESH
        return True
