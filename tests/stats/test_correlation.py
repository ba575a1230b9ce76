import math

import numpy as np
import pytest
import scipy.stats

from fairtrial.stats.agreement import spearman


@pytest.mark.parametrize("digits", [0, 6])
def test_spearman_equals_scipy_with_and_without_ties(digits):
    first, noise = np.random.default_rng(0).normal(size=(2, 80))
    first, second = first.round(digits), (noise - first).round(digits)
    expected = scipy.stats.spearmanr(first, second).statistic
    assert spearman(first, second).value == pytest.approx(expected)


def test_the_interval_is_fishers_with_bonett_and_wrights_error():
    # The squared gaps in rank sum to 14, so rho = 1 − 6 × 14 / 336 = 0.75. Its z is 0.9730, and
    # the reach is 1.96 × √(1.28125 / 4) = 1.1093.
    found = spearman([1, 2, 3, 4, 5, 6, 7], [3, 1, 2, 6, 5, 4, 7])
    expected = 0.75, math.tanh(0.9730 - 1.1093), math.tanh(0.9730 + 1.1093)
    assert (found.value, found.low, found.high) == pytest.approx(expected, abs=2e-4)


def test_a_perfect_order_of_ten_cases_is_not_certainty():
    found = spearman(range(10), range(10))
    assert (found.value, found.high) == pytest.approx((1, 1))
    assert found.low < 0.9


def test_a_constant_has_no_correlation_and_three_cases_no_interval():
    assert spearman([1, 1, 1], [1, 2, 3]) is None
    assert spearman([], []) is None
    assert spearman([1, 3, 2], [1, 2, 3]).low is None


@pytest.mark.parametrize("first", [[1, 2], [1, math.nan, 2]])
def test_values_that_cannot_be_paired_or_ranked_are_refused(first):
    with pytest.raises(ValueError):
        spearman(first, [1, 2, 3])
