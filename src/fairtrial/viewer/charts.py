"""Place values along a chart's axis. The charts themselves are SVG templates."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fairtrial.core.score import ROUNDING, Scale
from fairtrial.features.leaderboard.model import Entry


class Spend(NamedTuple):
    name: str
    """The leaderboard's field."""
    title: str
    scale: Scale


_SPENDS = (
    Spend("cost_usd", "Cost a trial", Scale(unit="USD")),
    Spend("tokens", "Tokens a trial", Scale()),
    Spend("latency_ms", "Time a trial", Scale(unit="ms")),
)


class Axis(NamedTuple):
    low: float
    high: float

    def at(self, value: float) -> float:
        """Return how far along the axis a value is, in percent."""
        share = (value - self.low) / (self.high - self.low)
        return round(100 * min(1.0, max(0.0, share)), 2)

    def down(self, value: float) -> float:
        """Return how far down an upright axis a value is, in percent."""
        return round(100 - self.at(value), 2)

    @property
    def ticks(self) -> tuple[float, float, float]:
        return self.low, (self.low + self.high) / 2, self.high


def axis_for(scale: Scale | None, intervals: Iterable[Any]) -> Axis:
    """Return an axis over the metric's range. An open end is a round number past the intervals."""
    ends = _ends(intervals, "value")
    low, high = (scale.low, scale.high) if scale else (None, None)
    if low is None:
        low = 0.0 - round_up(-min([0.0, *ends]))
    if high is None:
        high = round_up(max([0.0, *ends]))
    return Axis(low, high if high > low else low + 1)


def close_axis(intervals: Iterable[Any]) -> Axis:
    """Return an axis that ends on round numbers just outside the intervals, to show change."""
    ends = _ends(intervals, "value")
    if not ends:
        return Axis(0, 1)
    step = 10.0 ** math.floor(math.log10(max(ends) - min(ends) or abs(ends[0]) or 1))
    low, high = math.floor(min(ends) / step + ROUNDING), math.ceil(max(ends) / step - ROUNDING)
    return Axis(low * step, max(high, low + 1) * step)


def axis_around_zero(comparisons: Iterable[Any]) -> Axis:
    reach = round_up(max(map(abs, _ends(comparisons, "difference")), default=0)) or 1
    return Axis(-reach, reach)


def spends_known(entries: Sequence[Entry]) -> list[Spend]:
    """Return the kinds of spending that are known for two variants or more, money first."""
    return [
        spend
        for spend in _SPENDS
        if sum(bool((own := getattr(entry, spend.name)) and own.value) for entry in entries) > 1
    ]


def round_up(value: float) -> float:
    if value <= 0:
        return 0.0
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * power >= value)


def _ends(intervals: Iterable[Any], middle: str) -> list[float]:
    ends = (getattr(each, name) for each in intervals for name in ("low", middle, "high"))
    return [end for end in ends if end is not None and math.isfinite(end)]
