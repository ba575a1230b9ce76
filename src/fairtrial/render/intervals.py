"""Intervals as text, written the same way in every table."""

from collections.abc import Callable
from typing import Protocol

from fairtrial.analysis.agreement import Interval, Rate
from fairtrial.analysis.figures import figure
from fairtrial.render.blocks import Line

APPROXIMATE_NOTE = Line("~ approximate: the metric's range has an open end", "quiet")


class _Bounded(Protocol):
    @property
    def low(self) -> float | None: ...

    @property
    def high(self) -> float | None: ...


class _Estimate(_Bounded, Protocol):
    @property
    def value(self) -> float | None: ...


def bounds_text(
    bounded: _Bounded, show: Callable[[float], str] = figure, *, approximate: bool = False
) -> str:
    """`[0.596, 0.982]`, with a `~` after it if it is approximate; a dash if there is none."""
    if bounded.low is None or bounded.high is None:
        return "–"
    return f"[{show(bounded.low)}, {show(bounded.high)}]" + (" ~" if approximate else "")


def estimate_text(estimate: _Estimate | None, show: Callable[[float], str] = figure) -> str:
    """`0.900 [0.596, 0.982]`, or as much of that as is known."""
    if estimate is None or estimate.value is None:
        return "–"
    if estimate.low is None or estimate.high is None:
        return show(estimate.value)
    return f"{show(estimate.value)} {bounds_text(estimate, show)}"


def interval_text(interval: Interval | None, digits: int = 3) -> str:
    return estimate_text(interval, lambda value: f"{value:.{digits}f}")


def rate_text(rate: Rate | None, digits: int = 3) -> str:
    """`9/10 = 0.900 [0.596, 0.982]`."""
    return f"{rate.count:,}/{rate.of:,} = {interval_text(rate, digits)}" if rate else "–"
