import itertools
import math

import numpy as np
import pytest

from fairtrial.stats.sequence import BettingTest, sequence_interval, share_error


def stop(test, totals, sizes=None):
    for total, size in zip(totals, sizes or itertools.repeat(1), strict=False):
        if test.add(total, size):
            break
    return test.side, test.count


def by_the_formula(x, m, alpha, population=None):
    """The stop of Waudby-Smith and Ramdas's hedged capital, worked over the whole array."""
    i = np.arange(1, len(x) + 1)
    means = (0.5 + x.cumsum()) / (i + 1)
    variances = np.append(0.25, (0.25 + ((x - means) ** 2).cumsum()) / (i + 1))[:-1]
    bets = np.sqrt(2 * np.log(2 / alpha) / (variances * i * np.log(1 + i)))
    if population:
        m = (population * m - (x.cumsum() - x)) / (population - i + 1)
    above = np.cumprod(1 + np.minimum(bets, 0.5 / m) * (x - m)) >= 2 / alpha
    below = np.cumprod(1 - np.minimum(bets, 0.5 / (1 - m)) * (x - m)) >= 2 / alpha
    first = np.argmax(above | below)
    return "above" if above[first] else "below", first + 1


def test_a_run_of_passes_multiplies_the_wealth_by_one_and_a_half_each_time():
    # 1.5 ** 9 = 38.4 and 1.5 ** 10 = 57.7, against a goal of 2 / 0.05 = 40.
    assert stop(BettingTest(0.5, 0, 1), [1] * 20) == ("above", 10)
    assert stop(BettingTest(0, -4, 4), [-4] * 20) == ("below", 10)


@pytest.mark.parametrize("population", [None, 2000])
@pytest.mark.parametrize("line", [0.3, 0.55, 0.66, 0.9])
def test_it_stops_where_the_published_formula_does(line, population):
    values = np.random.default_rng(0).beta(3, 2, 1000)
    test = BettingTest(line, 0, 1, 0.01, population=population)
    assert stop(test, values) == by_the_formula(values, line, 0.01, population)


def test_a_side_once_given_stays():
    test = BettingTest(0.5, 0, 1)
    assert [test.add(value) for value in [1] * 10 + [0] * 100][9:] == ["above"] * 101


def test_a_run_that_can_no_longer_reach_its_line_is_settled_at_once():
    assert stop(BettingTest(1, 0, 1, population=100), [1, 1, 0, 1]) == ("below", 3)
    assert stop(BettingTest(0.25, 0, 1, population=8), [1, 0, 1, 1]) == ("above", 4)


def test_a_run_that_ends_on_its_line_is_on_neither_side():
    assert stop(BettingTest(0.7, 0, 1, population=10), [1, 0, 1, 1, 0, 1, 1, 0, 1, 1]) == (None, 10)
    assert stop(BettingTest(1, 0, 1), [1] * 500) == (None, 500)


def test_uneven_groups_are_judged_by_their_pooled_mean():
    # The groups' means average 0.25, but 10 of every 13 cases pass.
    totals, sizes = [0, 0, 0, 10] * 100, [1, 1, 1, 10] * 100
    assert stop(BettingTest(0.5, 0, 1, largest=10), totals, sizes)[0] == "above"


@pytest.mark.parametrize("largest", [1, 6])
@pytest.mark.parametrize("population", [None, 900])
def test_the_interval_ends_where_lines_start_to_be_ruled_out(population, largest):
    random = np.random.default_rng(1)
    sizes = random.integers(1, largest + 1, 150).tolist()
    totals = (random.uniform(1, 4, 150) * sizes).tolist()
    options = {"population": population, "largest": largest}
    found = sequence_interval(totals, 1, 5, 0.02, sizes=sizes, **options)

    lines = [found.low - 1e-6, found.low + 1e-6, found.high - 1e-6, found.high + 1e-6]
    sides = [stop(BettingTest(line, 1, 5, 0.02, **options), totals, sizes)[0] for line in lines]
    assert sides == ["above", None, None, "below"]
    assert found.value == pytest.approx(sum(totals) / sum(sizes))


def test_only_the_interval_for_one_runs_own_mean_closes():
    values = [1, 0, 1, 1] * 5
    whole, open_ended = (
        sequence_interval(values, 0, 1, population=20),
        sequence_interval(values, 0, 1),
    )
    assert (whole.low, whole.high) == pytest.approx((0.75, 0.75))
    assert open_ended.high - open_ended.low > 0.4
    assert sequence_interval([], 0, 1) is None


@pytest.mark.parametrize("units", [[(2, 1)], [(math.nan, 1)], [(1, 2)], [(0, 0)], [(1, 1)] * 3])
def test_a_value_that_would_void_the_guarantee_is_refused(units):
    test = BettingTest(0.5, 0, 1, population=2)
    with pytest.raises(ValueError):
        for unit in units:
            test.add(*unit)


def test_the_error_is_shared_with_the_last_look():
    assert share_error(0.95) == pytest.approx((0.01, 0.96))
