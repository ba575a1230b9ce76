import itertools
from statistics import mean

import pytest

from fairtrial.stats.means import pass_all_k, pass_at_k


def test_three_passes_in_five_give_the_worked_example():
    assert (pass_at_k(3, 5, 2), pass_all_k(3, 5, 2)) == pytest.approx((0.9, 0.3))


def test_both_equal_a_count_over_every_subset_of_the_repeats():
    for passes, k in itertools.product(range(7), range(1, 7)):
        subsets = list(itertools.combinations([True] * passes + [False] * (6 - passes), k))
        assert pass_at_k(passes, 6, k) == pytest.approx(mean(map(any, subsets)))
        assert pass_all_k(passes, 6, k) == pytest.approx(mean(map(all, subsets)))


def test_fewer_than_k_scored_repeats_give_no_value():
    assert pass_at_k(0, 1, 2) is None
    assert pass_all_k(1, 1, 2) is None


@pytest.mark.parametrize("counts", [(4, 3, 1), (-1, 3, 1), (1, 3, 0)])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(ValueError):
        pass_at_k(*counts)
