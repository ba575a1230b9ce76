import numpy as np
import pytest
from sklearn import metrics
from statsmodels.stats.inter_rater import cohens_kappa

from fairtrial.stats.agreement import cohen_kappa, confusion_matrix

LEVELS = [1, 2, 3, 4, 5]


def ratings(n):
    random = np.random.default_rng(n)
    first = random.choice([1, 2, 4, 5], n)
    return first, np.where(random.random(n) < 0.6, first, random.choice([1, 4, 5], n))


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_kappa_equals_scikit_learn_even_with_a_level_unused(weights):
    first, second = ratings(60)
    table = confusion_matrix(first, second, LEVELS)
    assert table == metrics.confusion_matrix(first, second, labels=LEVELS).tolist()
    expected = metrics.cohen_kappa_score(first, second, labels=LEVELS, weights=weights)
    assert cohen_kappa(table, weights=weights).value == pytest.approx(expected)


@pytest.mark.parametrize("weights", [None, "quadratic"])
def test_with_many_cases_the_interval_nears_the_normal_one_of_statsmodels(weights):
    table = confusion_matrix(*ratings(2000), LEVELS)
    expected, found = cohens_kappa(np.array(table), wt=weights), cohen_kappa(table, weights=weights)
    assert (found.low, found.high) == pytest.approx(
        (expected.kappa_low, expected.kappa_upp), abs=0.004
    )


@pytest.mark.parametrize("table", [[], [[0, 0], [0, 0]], [[9]], [[0, 0], [0, 9]]])
def test_kappa_is_undefined_when_both_raters_keep_to_one_label(table):
    assert cohen_kappa(table) is None


def test_a_judge_that_always_says_yes_has_a_kappa_of_zero():
    assert cohen_kappa([[180, 0], [250, 0]]).value == pytest.approx(0)


def test_perfect_agreement_on_ten_cases_is_not_certainty():
    found = cohen_kappa([[5, 0], [0, 5]])
    assert (found.value, found.high) == (1, 1)
    assert found.low < 0.6
    assert found == cohen_kappa([[5, 0], [0, 5]])


def test_a_long_scale_does_not_drown_the_data_in_made_up_counts():
    assert cohen_kappa(5 * np.eye(10, dtype=int)).low > 0.8


def test_an_unlisted_label_is_refused():
    with pytest.raises(ValueError, match="'maybe'"):
        confusion_matrix(["yes"], ["maybe"], ["yes", "no"])
