import numpy as np
import pytest
import scipy.stats

from fairtrial.stats import paired
from tests.support.paired import paired_difference


def pass_fail(wins, losses, n):
    return paired_difference([1] * wins + [-1] * losses + [0] * (n - wins - losses), span=1)


def test_pass_fail_pairs_give_the_worked_example():
    found = pass_fail(12, 3, 100)
    assert found.estimate.value == pytest.approx(0.09)
    assert (found.estimate.low, found.estimate.high) == pytest.approx((0.010, 0.167), abs=5e-4)
    assert (found.p_value, found.test) == (pytest.approx(0.0352, abs=5e-5), "exact McNemar")


def test_no_differences_still_leave_an_interval():
    found = pass_fail(0, 0, 30)
    assert (found.estimate.low, found.estimate.high) == pytest.approx((-0.090, 0.090), abs=5e-4)
    assert (found.p_value, found.units.spread()) == (1, None)


def test_the_interval_can_exclude_zero_where_the_p_value_does_not():
    found = pass_fail(11, 3, 100)
    assert found.estimate.low > 0
    assert found.p_value > 0.05


def test_pairs_that_all_differ_are_not_mistaken_for_a_rate():
    assert pass_fail(8, 2, 10).estimate.method == "padded t"


def test_rounding_is_a_tie():
    found = paired_difference([0.1 + 0.2 - 0.3] * 20, span=1)
    assert (found.estimate.value, found.p_value) == (0, 1)


def test_unbounded_differences_get_the_paired_t_interval_and_cohens_d():
    before, after = np.random.default_rng(0).lognormal(size=(2, 25))
    expected = scipy.stats.ttest_rel(after, before)
    found = paired_difference(after - before, span=None)
    assert (found.estimate.low, found.estimate.high) == pytest.approx(
        expected.confidence_interval()
    )
    assert found.estimate.value / found.units.spread() == pytest.approx(expected.statistic / 5)
    assert found.estimate.approximate


def test_groups_are_flipped_whole():
    found = paired_difference([10, 20, 30], span=1, sizes=[10, 20, 50])
    assert (found.estimate.value, found.estimate.units, found.p_value) == (0.75, 3, 0.25)


def test_no_pairs_give_no_difference():
    assert paired_difference([], span=1).estimate is None


def test_100_000_graded_pairs_agree_with_the_t_test():
    differences = np.random.default_rng(0).uniform(-0.5, 0.503, 100_000)
    found = paired_difference(differences.tolist(), span=1)
    assert found.p_value == pytest.approx(scipy.stats.ttest_1samp(differences, 0).pvalue, rel=0.01)


@pytest.mark.parametrize("sizes", [[1], [1, 0.5, 0.25]])
def test_running_sums_give_the_p_value_of_the_whole_list(monkeypatch, sizes):
    def p_value():
        differences = paired.Differences()
        for number in range(6000):
            sign = 1 if number < 3090 else -1
            differences.add(None, sign * sizes[number % len(sizes)], 1)
        differences.close()
        return differences.significance().p_value

    from_the_list = p_value()
    monkeypatch.setattr(paired, "_MOST_KEPT", 10)

    assert 0.01 < from_the_list < 0.1
    assert p_value() == pytest.approx(from_the_list, rel=0.02)
