import math

import numpy as np
import pytest
import scipy.stats
from statsmodels.stats import contingency_tables
from statsmodels.stats.multitest import multipletests

from fairtrial.stats.paired import holm, mcnemar, sign_flip


def by_scipy(differences, draws=np.inf):
    return scipy.stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=draws, random_state=0
    ).pvalue


def by_two_binomials(small, large, ratio):
    """The exact p-value for differences of two sizes, each given as (positive, negative)."""
    observed = abs(small[0] - small[1] + ratio * (large[0] - large[1]))
    (sums, chances), (large_sums, large_chances) = (
        (2 * np.arange(n + 1) - n, scipy.stats.binom.pmf(np.arange(n + 1), n, 0.5))
        for n in (sum(small), sum(large))
    )
    far = abs(sums[:, None] + ratio * large_sums) >= observed - 1e-9
    return (chances[:, None] * large_chances)[far].sum()


def test_mcnemar_gives_the_worked_example():
    assert mcnemar(12, 3) == pytest.approx(0.0352, abs=5e-5)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (1, 0), (4, 4), (3, 11), (5100, 4900)])
def test_mcnemar_equals_statsmodels(wins, losses):
    expected = contingency_tables.mcnemar([[7, wins], [losses, 9]], exact=True).pvalue
    assert mcnemar(wins, losses) == pytest.approx(expected)


def test_differences_of_one_size_get_mcnemar_whatever_their_rounding():
    differences = [0.1 + 0.2] * 6 + [0.3] * 6 + [-0.3] * 3 + [0] * 85
    assert sign_flip(differences) == (mcnemar(12, 3), "exact McNemar")


def test_fewer_than_six_differences_are_never_significant():
    assert sign_flip([]).p_value == sign_flip([0, 0]).p_value == 1
    assert sign_flip([1, 2, 3, 4, 5]).p_value == 2 / 32
    assert sign_flip([1, 2, 3, 4, 5, 6]).p_value == 2 / 64


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("digits", [1, 9])
def test_a_few_differences_are_enumerated_as_scipy_does(seed, digits):
    differences = np.random.default_rng(seed).normal(0.1, 0.3, 11).round(digits)
    expected = by_scipy((differences * 10**digits).round())
    assert sign_flip(differences) == (pytest.approx(expected), "exact sign-flip")


@pytest.mark.parametrize(
    ("small", "large", "ratio", "test", "tolerance"),
    [
        ((40, 25), (22, 9), 2.5, "exact", 1e-9),
        ((60, 0), (30, 0), 3, "exact", 1e-9),
        ((40, 35), (22, 12), math.pi, "sampled", 0.08),
        ((2100, 2000), (520, 480), math.sqrt(2), "normal", 0.01),
        ((2000, 2000), (5, 0), 1000 * math.pi, "sampled", 0.12),
    ],
)
def test_many_differences_agree_with_the_exact_distribution(small, large, ratio, test, tolerance):
    differences = np.repeat([1, -1, ratio, -ratio], [*small, *large]) / 10
    expected = pytest.approx(by_two_binomials(small, large, ratio), rel=tolerance, abs=0)
    assert sign_flip(differences) == (expected, f"{test} sign-flip")


def test_a_sampled_p_value_agrees_with_scipy_and_ignores_order_sign_and_scale():
    differences = np.random.default_rng(3).normal(0.1, 1, 60)
    p_value = sign_flip(differences).p_value
    assert p_value == pytest.approx(by_scipy(differences, 20_000), abs=0.02)
    assert sign_flip(-differences[::-1] * 1e-200).p_value == p_value


def test_a_sampled_p_value_is_never_zero():
    assert sign_flip(np.random.default_rng(0).random(100)).p_value == 1 / 20_000


def test_a_difference_that_is_not_a_number_is_refused():
    with pytest.raises(ValueError, match="not finite"):
        sign_flip([1, math.nan])


def test_holm_equals_statsmodels():
    p_values = [0.04, 0.001, 0.6, 0.04, 0.012, 0.9, 0.011]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert holm([]) == []
