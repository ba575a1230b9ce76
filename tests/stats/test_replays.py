"""The rule that settles a gate by replays, against worked examples and SciPy."""

import numpy as np
import pytest
from scipy.stats import fisher_exact

from benchmarks.simulation.replays import summaries
from fairtrial.stats.replays import PairedSamples, Rule, Sample, fisher

RULE = Rule(0.05)


def sample(values):
    return Sample(len(values), sum(values), sum(value**2 for value in values))


def summed(baseline, candidate):
    samples = PairedSamples(span=1)
    for before, after in zip(baseline, candidate, strict=True):
        samples.add(sample(before), sample(after))
    return samples.summary()


def steady(cases, broken, trials):
    return [[0] * trials] * broken + [[1] * trials] * (cases - broken)


def passing(trials, *counts):
    return [
        [1] * passes + [0] * (trials - passes) for passes, cases in counts for _ in range(cases)
    ]


@pytest.mark.parametrize(
    ("cases", "broken", "rounds", "step", "figures"),
    [
        (30, 0, 1, "replay", {"variance": 0, "low": -0.133191, "high": 0.133191}),
        (30, 0, 2, "replay", {"low": -0.066596}),
        (30, 0, 3, "pass", {"low": -0.044397}),
        (50, 4, 1, "replay", {"variance": 0.001502, "low": -0.217583, "high": 0.057583}),
        (50, 4, 2, "fail", {"variance": 0, "low": -0.119957, "high": -0.040043}),
        (50, 2, 3, "replay", {"high": -0.013362}),
        (50, 2, 7, "replay", {"low": -0.051416}),
        (50, 2, 8, "pass", {"low": -0.049989}),
        (20, 1, 3, "inconclusive", {"variance": 0, "low": -0.116596, "high": 0.016596}),
    ],
)
@pytest.mark.parametrize("live", [True, False])
def test_steady_systems(cases, broken, rounds, step, figures, live):
    seen = summed(steady(cases, 0, rounds if live else 1), steady(cases, broken, rounds))
    look = RULE._replace(live_baseline=live).look(seen)

    found = {"variance": seen.variance, "low": look.low, "high": look.high}
    assert look.step == step
    assert {name: found[name] for name in figures} == pytest.approx(figures, abs=1e-6)


def test_only_the_upper_bound_pays_for_several_checks():
    look = RULE._replace(checks=3).look(summed(steady(50, 0, 2), steady(50, 4, 2)))

    assert (look.low, look.high) == pytest.approx((-0.119957, -0.029057), abs=1e-6)


def test_a_drop_of_exactly_the_limit_is_not_past_it():
    assert not RULE.is_past(summed(steady(20, 0, 3), steady(20, 1, 3)).change)


FLAKY = passing(5, (5, 44), (3, 5), (4, 1))
TAU_BENCH = passing(4, (0, 14), (1, 12), (2, 10), (3, 4), (4, 10))


@pytest.mark.parametrize(
    ("baseline", "candidate", "live", "step", "figures"),
    [
        (passing(5, (5, 44), (3, 6)), FLAKY, True, "pass", (0.004, 0.00028, -0.043271, 0.051271)),
        (
            passing(1, (1, 49), (0, 1)),
            FLAKY,
            False,
            "inconclusive",
            (-0.024, 0.000816, -0.098129, 0.050129),
        ),
        (TAU_BENCH, TAU_BENCH, True, "replay", (0, 0.001467, -0.098573, 0.098573)),
        (
            [[0.8, 0.9]] * 40,
            [[0.7, 0.8]] * 40,
            True,
            "fail",
            (-0.1, 0.000125, -0.160806, -0.039195),
        ),
    ],
)
def test_systems_that_vary(baseline, candidate, live, step, figures):
    seen = summed(baseline, candidate)
    look = RULE._replace(live_baseline=live).look(seen)

    assert look.step == step
    assert (look.change, seen.variance, look.low, look.high) == pytest.approx(figures, abs=1e-6)


def test_the_advice_for_a_noisy_suite():
    noise = summed(TAU_BENCH, TAU_BENCH).noise_a_trial

    assert noise == pytest.approx(2 * 0.146667, abs=1e-6)
    assert RULE.resolution(noise, 50) == pytest.approx(0.080153, abs=1e-6)
    assert RULE.rounds_needed(noise, 50) == 29
    assert Rule(0).rounds_needed(noise, 50) is None


def test_unequal_counts_use_each_cases_own_and_a_lone_trial_is_a_coin():
    seen = summed([[1, 1, 1], [1, 0], [1, 1]], [[1, 0, 0], [1], [1, 1, 1]])

    assert seen.trials == 7
    assert seen.variance == pytest.approx((1 / 3 / 3 + 0.25 + 0.5 / 2) / 9)


def test_one_case_in_one_round_has_the_whole_range_for_its_spread():
    assert summed([[1]], [[1]]).variance == 1


def test_rounding_does_not_make_equal_scores_vary():
    assert sample([0.1] * 3).variance == sample([1234.567] * 7).variance == 0


@pytest.mark.parametrize(("baseline_rounds", "rounds"), [(1, 1), (4, 4), (10, 1), (10, 3), (1, 5)])
def test_the_simulation_sums_up_as_the_product_does(baseline_rounds, rounds):
    random = np.random.default_rng(0)
    before, after = (random.integers(0, 2, (30, count)) for count in (baseline_rounds, rounds))

    (simulated,) = summaries(before.sum(1)[None], baseline_rounds, after.sum(1)[None], rounds)

    assert simulated == pytest.approx(summed(before.tolist(), after.tolist()))


@pytest.mark.parametrize("table", [(10, 10, 0, 10), (10, 10, 2, 10), (1, 1, 0, 10), (3, 7, 9, 12)])
def test_fishers_test_is_scipys(table):
    had, of, has, among = table
    expected = fisher_exact([[has, among - has], [had, of - had]], alternative="less").pvalue

    assert fisher(*table) == pytest.approx(expected, rel=1e-9)
