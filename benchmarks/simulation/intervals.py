"""How often the intervals of means, differences, ratios and percentiles hold the truth."""

import math
from statistics import NormalDist

import numpy as np
from scipy.stats import binom

from benchmarks.simulation.tables import (
    LEAST_COVERAGE,
    SIZES,
    Cell,
    Simulation,
    Table,
    coverage_cell,
    width,
)
from fairtrial.core.score import Scale
from fairtrial.stats.means import Groups, estimate_mean, wilson
from fairtrial.stats.paired import estimate_difference
from fairtrial.stats.quantiles import estimate_quantile

DRAWS = 2000
RATES = np.arange(0.005, 1, 0.005)


def _mean(totals, sizes=None, high=1):
    groups = Groups.of(totals.tolist(), None if sizes is None else sizes.tolist())
    return estimate_mean(groups, 0, high, binary=False)


def _difference(totals, sizes=None):
    groups = Groups.of(totals.tolist(), None if sizes is None else sizes.tolist())
    return estimate_difference(groups, Scale())


def _one_of(values, chances, estimator):
    """The scenario in which each case takes one of a few values."""
    return np.dot(values, chances), lambda random, n: estimator(random.choice(values, n, p=chances))


def _rare_zeros(random, n):
    return _mean(random.beta(45, 5, n) * (random.random(n) >= 0.05))


def _repeats(random, n):
    return _mean(random.binomial(5, random.beta(1.6, 0.4, n)) / 5)


def _clustered(random, n):
    sizes = random.geometric(0.2, n)
    return _mean(random.binomial(sizes, random.beta(1.4, 0.6, n)), sizes)


def _bursts(random, n):
    events = random.geometric(0.1, n)
    return _mean(random.binomial(events, np.where(random.random(n) < 0.1, 0.6, 0.02)), events)


def _long_traces_fail_more(random, n):
    is_long = random.random(n) < 0.2
    events = np.where(is_long, 40, 4)
    return _mean(random.binomial(events, np.where(is_long, 0.3, 0.05)), events)


def _grouped_pairs(random, n):
    sizes = random.geometric(0.2, n)
    before, after = (random.binomial(sizes, random.beta(a, 1, n)) for a in (3, 4))
    return _difference(after - before, sizes)


PROMISED = {
    "Skewed score, Beta(0.3, 3)": (0.3 / 3.3, lambda random, n: _mean(random.beta(0.3, 3, n))),
    "Five-point scale, 70% at the top": _one_of(
        [0, 0.25, 0.5, 0.75, 1], [0.03, 0.04, 0.08, 0.15, 0.7], _mean
    ),
    "Near 0.9, with 5% zeros": (0.9 * 0.95, _rare_zeros),
    "Mean of 5 pass/fail repeats": (0.8, _repeats),
    "Clustered: n groups of uneven size": (0.7, _clustered),
    "Pooled ratio: n traces, errors in bursts": (0.1 * 0.6 + 0.9 * 0.02, _bursts),
    "Pooled ratio: long traces fail more": (
        (0.2 * 40 * 0.3 + 0.8 * 4 * 0.05) / (0.2 * 40 + 0.8 * 4),
        _long_traces_fail_more,
    ),
    "Paired pass/fail: 12% win, 3% lose": _one_of([1, -1, 0], [0.12, 0.03, 0.85], _difference),
    "Paired pass/fail: 25% win, 25% lose": _one_of([1, -1, 0], [0.25, 0.25, 0.5], _difference),
    "Paired: 10% of cases drop by 0.9": _one_of([-0.9, 0], [0.1, 0.9], _difference),
    "Paired: no case differs": _one_of([0], [1], _difference),
    "Paired: n groups of uneven size": (4 / 5 - 3 / 4, _grouped_pairs),
}

REPORTED = {
    "Mean of a lognormal, σ = 1": (
        math.exp(0.5),
        lambda random, n: _mean(random.lognormal(0, 1, n), high=None),
    ),
    "Mean of a lognormal, σ = 1.5": (
        math.exp(1.125),
        lambda random, n: _mean(random.lognormal(0, 1.5, n), high=None),
    ),
    "95th percentile of a lognormal, σ = 1": (
        math.exp(NormalDist().inv_cdf(0.95)),
        lambda random, n: estimate_quantile(random.lognormal(0, 1, n).tolist(), 0.95),
    ),
}


def promised(simulation: Simulation) -> Table:
    pairs = [(0, 1)] if simulation.quick else [(0, 1), (0, 0.9), (0, 0.5), (0.2, 0.8)]
    rows = {
        "Wilson, on average over p (exact)": [_wilson(n, np.mean, promised=True) for n in SIZES],
        "Worst two-valued score on a grid (exact)": [_worst_two_valued(n, pairs) for n in SIZES],
        **simulation.coverage(PROMISED, DRAWS, promised=True),
    }
    note = (
        "Promised: at least 93%, and never a width of zero. In brackets is the typical width. "
        f"{simulation.draws(DRAWS):,} draws a cell."
    )
    return Table("Coverage of 95% intervals", note, rows)


def reported(simulation: Simulation) -> Table:
    rows = {
        "Wilson, at the worst p on a grid (exact)": [
            _wilson(n, np.min, promised=False) for n in SIZES
        ],
        **simulation.coverage(REPORTED, DRAWS, promised=False),
    }
    note = f"Reported, not promised. {simulation.draws(DRAWS):,} draws a cell."
    return Table("Single rates and unbounded values", note, rows)


def _enumerate(estimates, truths):
    """The coverage at each rate, and the mean width, given the estimate for each count of hits."""
    n = len(estimates) - 1
    chances = binom.pmf(np.arange(n + 1), n, RATES[:, None])
    low, high = np.array([(estimate.low, estimate.high) for estimate in estimates]).T
    covered = (low <= truths[:, None]) & (truths[:, None] <= high)
    return (chances * covered).sum(axis=1), (chances @ list(map(width, estimates))).mean()


def _wilson(n, over_rates, *, promised) -> Cell:
    coverage, mean_width = _enumerate([wilson(hits, n) for hits in range(n + 1)], RATES)
    share = over_rates(coverage)
    return coverage_cell(share, mean_width, not promised or share >= LEAST_COVERAGE)


def _worst_two_valued(n, pairs) -> Cell:
    results = []
    for bad, good in pairs:
        estimates = [_mean(np.repeat([good, bad], [hits, n - hits])) for hits in range(n + 1)]
        coverage, mean_width = _enumerate(estimates, bad + (good - bad) * RATES)
        results.append((coverage.min(), mean_width))
    share, mean_width = min(results)
    return coverage_cell(share, mean_width, share >= LEAST_COVERAGE)
