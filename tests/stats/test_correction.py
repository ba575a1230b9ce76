import numpy as np
import pytest
import scipy.stats

from fairtrial.stats.correction import corrected_mean, judge_weight
from fairtrial.stats.means import Groups, estimate_mean


def lenient_judge(n, others, seed=0):
    random = np.random.default_rng(seed)
    truth = random.random(n + others) < 0.6
    judged = (random.random(n + others) < np.where(truth, 0.97, 0.3)).astype(float)
    return truth[:n].astype(float), judged[:n], judged[n:]


def numbers(estimate):
    return estimate.value, estimate.low, estimate.high


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n", "others", "confidence"), [(12, 40, 0.95), (200, 3000, 0.9)])
@pytest.mark.parametrize("judge", [lambda x: x, lambda x: 1 - x, lambda x: 0.4 + x / 10])
def test_the_unpadded_form_equals_ppi_python(n, others, confidence, judge, seed):
    from ppi_py import ppi_mean_ci

    labels, judged, unlabelled = lenient_judge(n, others, seed)
    data = labels, judge(judged), judge(unlabelled)
    found = corrected_mean(*data, confidence=confidence, padded=False)
    expected = np.ravel(ppi_mean_ci(*data, alpha=1 - confidence))
    assert (found.low, found.high) == pytest.approx(expected)


def test_both_forms_follow_their_formulas():
    labels, judged, unlabelled = lenient_judge(40, 400)
    weight = np.cov(labels, judged, ddof=0)[0, 1] / (1.1 * np.var([*judged, *unlabelled], ddof=1))
    plain = labels - weight * judged

    for padded, residuals, point in (
        (False, plain, scipy.stats.norm.ppf(0.975)),
        (True, np.append(plain, [-weight, 1]), scipy.stats.t.ppf(0.975, 39)),
    ):
        centre = weight * unlabelled.mean() + residuals.mean()
        reach = point * np.sqrt(
            weight**2 * unlabelled.var() / 400 + residuals.var() / len(residuals)
        )
        expected = weight * unlabelled.mean() + plain.mean(), centre - reach, centre + reach
        found = corrected_mean(labels, judged, unlabelled, padded=padded)
        assert numbers(found) == pytest.approx(expected)


def test_twenty_labels_that_all_pass_still_leave_an_interval():
    found = corrected_mean([1] * 20, [1] * 20, [1] * 90 + [0] * 10)
    assert (found.value, found.high) == (1, 1)
    assert found.low < 0.9


@pytest.mark.parametrize(
    ("judged", "unlabelled"), [([1, 1, 1, 1], [1] * 9), ([1, 0, 1, 1], []), ([0, 1, 0, 0], [0, 1])]
)
def test_a_judge_that_adds_nothing_leaves_the_labels_alone(judged, unlabelled):
    labels = [1, 0, 1, 1]
    alone = estimate_mean(Groups.of(labels), 0, 1, binary=False)
    assert judge_weight(labels, judged, unlabelled) == 0
    assert numbers(corrected_mean(labels, judged, unlabelled)) == pytest.approx(numbers(alone))


def test_another_range_only_rescales_the_result():
    data = lenient_judge(30, 300)
    rescaled = corrected_mean(*(1 + 4 * scores for scores in data), low=1, high=5)
    assert numbers(rescaled) == pytest.approx([1 + 4 * x for x in numbers(corrected_mean(*data))])


def test_too_few_labels_give_no_interval():
    assert corrected_mean([], [], [1, 0]) is None
    assert numbers(corrected_mean([1], [0], [1, 0])) == (1, None, None)


@pytest.mark.parametrize("data", [([1, 0], [1], [1]), ([4, 5], [1, 0], [1])])
def test_labels_that_do_not_match_the_scores_are_refused(data):
    with pytest.raises(ValueError):
        corrected_mean(*data)
