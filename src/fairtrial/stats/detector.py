"""Monitoring: an e-detector, which watches an endless stream for a change for the worse."""

from collections.abc import Sequence

from fairtrial.stats.distributions import check_level
from fairtrial.stats.means import to_unit

# Small bets find small changes, and large ones find large changes sooner.
_BETS = (0.05, 0.1, 0.2, 0.4)
_FRESH = (0.0,) * len(_BETS)


class ChangeDetector:
    """Alerts when the mean of values in [low, high] has moved to the worse side of `line`.

    While it has not, false alerts are on average at least 1/`alpha` values apart. The line is
    taken as known: set it to the worse end of a baseline's interval, not to its estimate.
    `state` is all that it remembers: store it, and pass it back to carry on.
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
        if len(state) != len(_BETS):
            raise ValueError(f"a detector's state is {len(_BETS)} numbers, not {len(state)}")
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
            for wealth, bet in zip(self.state, _BETS, strict=True)
        )
        if self.evidence < 1:
            return False
        self.state = _FRESH
        return True
