"""A list of differences, put through what a comparison puts its cases through."""

from types import SimpleNamespace

from fairtrial.core.score import Scale
from fairtrial.stats.paired import Differences, estimate_difference


def paired_difference(totals, span, sizes=None):
    """`span` is the width of the range, or `None`. With `sizes`, each total is a group's."""
    differences = Differences()
    for total, size in zip(totals, sizes or [1] * len(totals), strict=True):
        differences.add(None, float(total), size)
    estimate = estimate_difference(differences.close(), Scale(high=span))
    p_value, test = differences.significance()
    return SimpleNamespace(estimate=estimate, p_value=p_value, test=test, units=differences.units)
