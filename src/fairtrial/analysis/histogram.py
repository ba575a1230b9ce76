"""How a metric's values are spread over a variant's trials."""

import math

from fairtrial.core.frozen import Frozen
from fairtrial.core.score import ROUNDING
from fairtrial.store.run import StoredRun
from fairtrial.store.tallies import Positions, score_values


class Bin(Frozen):
    """Holds `low` and not `high`, but for the last, which holds both."""

    low: float
    high: float
    count: int


def histogram(
    run: StoredRun, variant: str, metric: str, only: Positions = None, bins: int = 10
) -> list[Bin]:
    """Even bins over the metric's range, the same for every variant; none if nothing is scored."""
    scale = run.record.metrics[metric].scale
    least, most = math.inf, -math.inf
    if scale.low is None or scale.high is None:
        for each in run.record.variants:
            for value in score_values(run, each, metric, only):
                least, most = min(least, value), max(most, value)
    low = least if scale.low is None else scale.low
    high = most if scale.high is None else scale.high
    counts = [0] * (bins if high > low else 1)
    width = (high - low) / len(counts)
    for value in score_values(run, variant, metric, only):
        index = int((value - low) / width + ROUNDING) if width else 0
        counts[min(index, len(counts) - 1)] += 1
    if not any(counts):
        return []
    return [
        Bin(low=low + index * width, high=low + (index + 1) * width, count=count)
        for index, count in enumerate(counts)
    ]
