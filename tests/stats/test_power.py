import numpy as np
import pytest
from statsmodels.stats.power import TTestPower

from fairtrial.core.score import Scale
from fairtrial.stats.means import Groups
from fairtrial.stats.paired import estimate_difference
from fairtrial.stats.power import detectable_difference, fewest_units, more_units, units_needed


@pytest.mark.parametrize(("confidence", "power"), [(0.95, 0.8), (0.99, 0.9)])
def test_the_units_needed_are_within_a_few_of_statsmodels(confidence, power):
    expected = TTestPower().solve_power(0.1, alpha=1 - confidence, power=power)
    assert units_needed(2.0, -0.2, confidence, power) == pytest.approx(expected, abs=4)


def test_the_detectable_difference_comes_from_the_padded_spread():
    differences = [1] * 12 + [-1] * 3 + [0] * 85
    expected = 2.80 * np.std([*differences, -1, 1]) / 10
    assert detectable_difference(Groups.of(differences), -1, 1) == pytest.approx(expected, rel=1e-3)


def test_unbounded_values_use_their_plain_spread():
    found = detectable_difference(Groups.of([1, 3, 5, 7]), None, None)
    assert found == pytest.approx(2.80 * np.std([1, 3, 5, 7], ddof=1) / 2, rel=1e-3)


def test_more_units_for_a_rate_follow_the_textbook_formula():
    values = [1] * 85 + [0] * 15
    expected = (2.80 * np.std([*values, 0, 1]) / 0.05) ** 2 - 100
    assert more_units(Groups.of(values), 0, 1, line=0.8) == pytest.approx(expected, abs=2)


def test_no_differences_do_not_read_as_no_more_cases():
    assert more_units(Groups.of([0] * 30), -1, 1, line=-0.02) == pytest.approx(1225 - 30, abs=2)


@pytest.mark.parametrize("line", [0.5, 0.5001])
def test_an_estimate_on_the_line_gives_no_huge_number(line):
    assert more_units(Groups.of([0, 1] * 20), 0, 1, line) is None


def test_without_a_spread_nothing_is_claimed():
    assert more_units(Groups(), 0, 1, 0.5) is None
    assert more_units(Groups.of([3, 3]), 0, None, 2) is None
    assert detectable_difference(Groups.of([1]), -1, 1) is None


def test_a_drop_of_two_points_takes_138_cases_and_a_drop_of_none_never_passes():
    assert fewest_units(0.02) == 138
    assert fewest_units(0) is None
    assert fewest_units(1) == 2


@pytest.mark.parametrize(("drop", "span", "confidence"), [(0.05, 1, 0.95), (0.5, 9, 0.96)])
def test_the_fewest_units_are_where_the_real_interval_first_passes(drop, span, confidence):
    n = fewest_units(drop, span, confidence)
    enough, short = (
        estimate_difference(Groups.of([0] * k), Scale(high=span), confidence) for k in (n, n - 1)
    )
    assert short.low < -drop <= enough.low
