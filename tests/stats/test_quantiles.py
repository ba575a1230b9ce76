import math

import numpy as np
import pytest
import scipy.stats

from fairtrial.stats.quantiles import estimate_quantile, quantile_difference


@pytest.mark.parametrize("n", [1, 2, 5, 6, 30, 71, 72, 1000])
@pytest.mark.parametrize(("share", "confidence"), [(0.5, 0.95), (0.95, 0.95), (0.1, 0.8)])
def test_a_quantile_equals_numpys_and_its_interval_scipys(n, share, confidence):
    values = np.random.default_rng(n).lognormal(size=n)
    expected = scipy.stats.quantile_test(values, p=share).confidence_interval(confidence)

    estimate = estimate_quantile(values, share, confidence)
    assert estimate.value == pytest.approx(np.quantile(values, share))
    assert [estimate.low, estimate.high] == [None if math.isnan(end) else end for end in expected]


def test_the_95th_percentile_has_no_upper_limit_under_72_cases():
    assert estimate_quantile(range(71), 0.95).high is None
    assert estimate_quantile(range(72), 0.95).high == 71


def test_no_values_give_no_quantile():
    assert estimate_quantile([], 0.5) is None
    assert quantile_difference([], [1.0], 0.5) is None


@pytest.mark.parametrize(("values", "share"), [([1, math.nan, 3], 0.5), ([1, 2], 95)])
def test_a_value_that_cannot_be_sorted_or_a_percentage_is_refused(values, share):
    with pytest.raises(ValueError):
        estimate_quantile(values, share)


def test_a_difference_of_quantiles_spans_both_intervals_at_half_the_error():
    values = np.arange(200.0)
    low, high = scipy.stats.quantile_test(values, p=0.5).confidence_interval(0.975)
    change = quantile_difference(values, values + 50, 0.5)
    assert (change.value, change.low, change.high) == (50, 50 + low - high, 50 + high - low)

    few = quantile_difference(values[:40], values, 0.95)
    assert few.low is None
    assert few.high is not None
