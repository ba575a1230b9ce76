import itertools
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.proportion import proportion_confint

from fairtrial.stats.means import ByUnit, Groups, estimate_mean, wilson


def ends(estimate):
    return estimate.low, estimate.high


def test_wilson_gives_the_worked_examples():
    assert ends(wilson(8, 10)) == pytest.approx((0.490, 0.943), abs=5e-4)
    assert ends(wilson(10, 10)) == (pytest.approx(0.722, abs=5e-4), 1.0)
    assert wilson(0, 7).low == 0.0


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.99])
def test_wilson_equals_statsmodels(confidence):
    for n in (1, 2, 10, 57):
        for hits in range(n + 1):
            expected = proportion_confint(hits, n, alpha=1 - confidence, method="wilson")
            assert ends(wilson(hits, n, confidence)) == pytest.approx(expected)


@pytest.mark.parametrize("arguments", [(0, 0), (3, 2), (-1, 2), (1, 2, 95), (1, 2, 0)])
def test_what_is_not_a_rate_or_a_confidence_is_refused(arguments):
    with pytest.raises(ValueError):
        wilson(*arguments)


def test_values_at_the_ends_of_any_range_get_wilson_scaled_to_it():
    estimate = estimate_mean(Groups.of([5] * 8 + [1] * 2), 1, 5)
    assert (estimate.method, estimate.value) == ("wilson", pytest.approx(4.2))
    assert ends(estimate) == pytest.approx((1 + 4 * 0.490, 1 + 4 * 0.943), abs=2e-3)


@pytest.mark.parametrize(
    ("groups", "binary"),
    [
        (Groups.of([0, 1, 1]), False),
        (Groups.of([0.5, 1, 1]), True),
        (Groups.of([0, 1, 1], [1, 2, 1]), True),
    ],
)
def test_anything_but_single_pass_fail_values_is_padded(groups, binary):
    assert estimate_mean(groups, 0, 1, binary=binary).method == "padded t"


def test_the_padded_interval_gives_the_worked_example():
    estimate = estimate_mean(Groups.of([0.9, 1, 0.8, 1, 1, 0.7, 1, 0.9, 1, 1]), 0, 1)
    assert estimate.value == pytest.approx(0.93)
    assert ends(estimate) == (pytest.approx(0.679, abs=5e-4), 1.0)
    assert (estimate.units, estimate.approximate) == (10, False)


def test_a_pooled_ratio_has_the_cluster_robust_error_of_statsmodels():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 12, 25)
    labels = np.repeat(np.arange(25), sizes)
    values = (random.random(len(labels)) < random.beta(1, 2, 25)[labels]).astype(float)
    fit = OLS(values, np.ones(len(values))).fit(cov_type="cluster", cov_kwds={"groups": labels})

    groups = Groups.of(np.bincount(labels, values), sizes)
    assert (groups.mean, groups.standard_error()) == pytest.approx((fit.params[0], fit.bse[0]))


def test_groups_are_padded_with_two_made_up_groups_of_the_weighted_size():
    totals, sizes = np.array([1, 0, 5, 2, 9, 3]), np.array([2, 4, 9, 3, 20, 8])
    pad = (sizes**2).sum() / sizes.sum()
    all_totals, all_sizes = np.append(totals, [0, pad]), np.append(sizes, [pad, pad])
    ratio = all_totals.sum() / all_sizes.sum()
    error = np.linalg.norm(all_totals - ratio * all_sizes) / all_sizes.sum()

    estimate = estimate_mean(Groups.of(totals, sizes), 0, 1, 0.9)
    assert estimate.value == pytest.approx(20 / 46)
    assert ends(estimate) == pytest.approx(scipy.stats.t.interval(0.9, 5, ratio, error))


def test_an_unbounded_mean_gets_scipys_t_interval_clipped_to_its_known_bound():
    values = [0.2, 0.1, 9.0, 0.4, 0.3]
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert ends(estimate_mean(Groups.of(values), None, None)) == pytest.approx((low, high))
    estimate = estimate_mean(Groups.of(values), 0, None)
    assert (ends(estimate), estimate.approximate) == (pytest.approx((0, high)), True)


def test_too_little_evidence_gives_no_interval_rather_than_a_narrow_one():
    assert estimate_mean(Groups(), 0, 1) is None
    assert ends(estimate_mean(Groups.of([0.5]), 0, 1)) == (None, None)
    assert ends(estimate_mean(Groups.of([30], [40]), 0, 1)) == (None, None)
    assert ends(estimate_mean(Groups.of([7]), 0, None)) == (None, None)
    assert ends(estimate_mean(Groups.of([0.3, 0.1 + 0.2, 0.3]), 0, None)) == (None, None)
    assert estimate_mean(Groups.of([1]), 0, 1).low == pytest.approx(0.2065, abs=1e-4)


def test_a_trace_without_events_is_not_evidence():
    assert Groups.of([1, 0, 2], [2, 0, 2]).count == 2


@pytest.mark.parametrize("unit", [(math.nan, 1), (math.inf, 1), (1, -1), (1, math.nan)])
def test_a_value_that_would_poison_the_mean_is_refused(unit):
    with pytest.raises(ValueError, match="cannot average"):
        Groups().add(*unit)


def test_a_large_offset_does_not_change_the_standard_error():
    random = np.random.default_rng(1)
    sizes, values = random.integers(1, 5, 2000), random.normal(size=2000)
    plain = Groups.of(values * sizes, sizes).standard_error()
    shifted = Groups.of((values + 1e10) * sizes, sizes).standard_error()
    assert shifted == pytest.approx(plain, rel=1e-5)


def test_the_total_has_no_rounding_drift():
    assert Groups.of([0.1] * 10).total == 1.0


def test_memory_does_not_grow_with_the_units():
    groups = Groups.of(itertools.islice(itertools.count(0, 0.5), 20_000))
    assert len(pickle.dumps(groups)) < 400


@settings(deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 50)), min_size=2, max_size=30))
def test_a_bounded_interval_holds_its_value_within_the_range_and_has_width(units):
    groups = Groups.of([mean * size for mean, size in units], [size for _, size in units])
    estimate = estimate_mean(groups, 0, 1)
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
    assert estimate.low < estimate.high


def test_importing_every_method_and_estimating_a_rate_loads_neither_numpy_nor_scipy():
    program = """
import importlib, pkgutil, sys
import fairtrial.stats
from fairtrial.stats.means import Groups, estimate_mean
for module in pkgutil.iter_modules(fairtrial.stats.__path__):
    importlib.import_module(f"fairtrial.stats.{module.name}")
estimate_mean(Groups.of([0, 1, 1]), 0, 1)
print(sorted({"numpy", "scipy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(("together", "groups"), [(False, "abab"), (True, "aabb")])
def test_cases_are_summed_by_their_group_and_the_rest_stand_alone(together, groups):
    sums = ByUnit(together=together)
    for group in (None, *groups, None):
        sums.add(group, float(group == "a"))
    units = sums.close()
    assert (units.count, units.total, units.size) == (4, 2, 6)
