"""Watch one metric's values: learn a baseline, then tell when incidents start and end."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import Literal

from fairtrial.core.base import Frozen
from fairtrial.core.score import Scale
from fairtrial.stats.means import Estimate, Groups, estimate_mean
from fairtrial.stats.sequence import ChangeDetector

FALSE_ALERT_RATE = 1e-5
"""At most, for each value of steady traffic."""

Change = Literal["learned", "started", "ended"]


class WatchState(Frozen):
    """The stored state of a watch, without the values themselves."""

    basis: str = ""
    """Stands for the metric and the choice of baseline. The rest holds only while it does."""
    learned: int = 0
    """How many values the baseline has so far."""
    baseline: float | None = None
    line: float | None = None
    wealth: tuple[float, ...] = ()
    evidence: float = 0.0
    calm: int | None = None
    """In an incident, how many values have come since the detector last went off."""


def mean_of(values: Collection[float], scale: Scale) -> Estimate | None:
    units = Groups()
    for value in values:
        units.add(value, 1)
    return estimate_mean(units, scale.low, scale.high)


def can_watch(scale: Scale) -> bool:
    """Return whether a scale has both ends, which the detector needs."""
    return scale.low is not None and scale.high is not None


def with_baseline(basis: str, estimate: Estimate, scale: Scale) -> WatchState:
    """Return a state whose line is the interval's worse end, so luck raises no alerts."""
    line = estimate.low if scale.higher_is_better else estimate.high
    return WatchState(basis=basis, learned=estimate.units, baseline=estimate.value, line=line)


class Watch:
    """Watches one metric. `recent` is its last window of values, or all that it has learned."""

    def __init__(
        self, scale: Scale, state: WatchState, recent: Sequence[float], *, learn: int, window: int
    ) -> None:
        self._scale = scale
        self._state = state
        self._learn = learn
        self._calm = state.calm
        self._window = deque(recent, maxlen=window)
        is_learning = state.line is None and state.learned > 0
        self._learning = list(recent[-state.learned :]) if is_learning else []
        self._detector = None if state.line is None else self._new_detector(state.wealth)

    @property
    def state(self) -> WatchState:
        if self._detector is None:
            return self._state.model_copy(update={"learned": len(self._learning)})
        detector = self._detector
        now = {"wealth": detector.state, "evidence": detector.evidence, "calm": self._calm}
        return self._state.model_copy(update=now)

    @property
    def window_mean(self) -> float:
        return sum(self._window) / len(self._window)

    def add(self, value: float) -> Change | None:
        self._window.append(value)
        if self._detector is None:
            return self._add_to_baseline(value)
        if self._detector.add(value):
            was_calm, self._calm = self._calm, 0
            return "started" if was_calm is None else None
        if self._calm is None:
            return None
        self._calm += 1
        if not self._has_recovered(self._calm):
            return None
        self._calm, self._detector = None, self._new_detector()
        return "ended"

    def _add_to_baseline(self, value: float) -> Change | None:
        self._learning.append(value)
        if len(self._learning) < self._learn:
            return None
        estimate = mean_of(self._learning, self._scale)
        assert estimate is not None
        self._state = with_baseline(self._state.basis, estimate, self._scale)
        self._learning, self._detector = [], self._new_detector()
        return "learned"

    def _has_recovered(self, calm: int) -> bool:
        """Return whether a whole quiet window is halfway back from the line to the baseline.

        Merely crossing the line is not enough, or a metric that hovers there would alert often.
        """
        state, size = self._state, self._window.maxlen
        assert state.line is not None and state.baseline is not None and size is not None
        if min(calm, len(self._window)) < size or calm % max(size // 100, 1):
            return False
        margin = self.window_mean - (state.line + state.baseline) / 2
        return (margin if self._scale.higher_is_better else -margin) >= 0

    def _new_detector(self, wealth: Sequence[float] = ()) -> ChangeDetector:
        line, low, high = self._state.line, self._scale.low, self._scale.high
        assert line is not None and low is not None and high is not None
        detector = ChangeDetector(
            line, low, high, FALSE_ALERT_RATE, higher_is_better=self._scale.higher_is_better
        )
        detector.state = tuple(wealth) or detector.state
        return detector
