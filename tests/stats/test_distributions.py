import pytest
from scipy import stats

from fairtrial.stats.distributions import binomial_cdf, t_point


@pytest.mark.parametrize("freedom", [1, 2, 3, 7, 29, 100, 999, 10**4, 10**5, 10**6])
def test_t_points_equal_scipys(freedom):
    for confidence in (0.01, 0.5, 0.8, 0.9, 0.95, 0.99, 0.999, 0.999998):
        expected = stats.t.isf((1 - confidence) / 2, freedom)
        assert t_point(confidence, freedom) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("n", [1, 2, 10, 73, 1000, 10**6])
def test_binomial_chances_equal_scipys(n):
    for rate in (0, 0.001, 0.05, 0.5, 0.95, 1):
        middle = round(n * rate)
        for hits in (-1, 0, n // 3, middle - 20, middle - 1, middle, middle + 9, n - 1, n):
            expected = stats.binom.cdf(hits, n, rate)
            assert binomial_cdf(hits, n, rate) == pytest.approx(expected, rel=1e-8, abs=1e-300)
