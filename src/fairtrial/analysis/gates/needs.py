"""How many cases a gate needs before it can pass at all."""

from bisect import bisect_left

from fairtrial.analysis.gates.outcomes import fewest_for_percentile
from fairtrial.core.gate import Gate
from fairtrial.core.score import Scale
from fairtrial.stats.distributions import tail
from fairtrial.stats.means import wilson
from fairtrial.stats.power import MOST_UNITS, fewest_units


def fewest_to_pass(gate: Gate, scale: Scale) -> int | None:
    """The fewest cases or groups for perfect results, or unchanged ones, to pass an interval gate.

    `None` past `MOST_UNITS`.
    """
    level, allowance = gate.level, gate.allowance
    assert level is not None
    if gate.percentile:
        return fewest_for_percentile(gate.percentile, 1 - tail(level) if allowance else level)
    if scale.low is None or scale.high is None:
        return 2
    span = scale.high - scale.low
    if allowance:
        amount = abs(allowance.line) + abs(1 - allowance.factor) * scale.high
        return fewest_units(amount, span * (1 + allowance.factor) / 2, level)

    # How far up the range, or down it, the interval's near end must reach.
    reach = max(
        0 if gate.min is None else (gate.min - scale.low) / span,
        0 if gate.max is None else (scale.high - gate.max) / span,
    )
    sizes = range(1, MOST_UNITS + 1)
    index = bisect_left(sizes, reach, key=lambda n: wilson(n, n, level).low or 0)
    return sizes[index] if index < len(sizes) else None
