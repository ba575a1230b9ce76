import itertools
import math
from collections import namedtuple

import choix
import numpy as np
import pytest
import scipy.stats

from fairtrial.stats.ranking import Match, Tournament, fit_strengths

Played = namedtuple("Played", ("unit", *Match._fields))


def rank_variants(played):
    matches = Tournament()
    for unit, *match in sorted(played):
        matches.add([Match(*match)], unit)
    return matches.rankings()


def tournament(cases):
    random = np.random.default_rng(0)
    return [
        Played(case, first, second, random.choice([1, 0.5, 0], p=[0.55, 0.2, 0.25]))
        for case in range(cases)
        for first, second in itertools.combinations("abcd", 2)
        if random.random() < 0.8
    ]


def test_three_wins_to_one_is_a_gap_of_ln_3():
    half = math.log(3) / 2
    assert fit_strengths(np.array([[0.0, 3], [1, 0]])) == pytest.approx([half, -half])


def test_strengths_equal_choix_given_the_same_ties_and_made_up_ties():
    matches = tournament(25)
    made_up = [Played(None, *pair, 0.5) for pair in itertools.combinations("abcd", 2)]
    games = []
    for _, first, second, share in matches + made_up:
        pair = "abcd".index(first), "abcd".index(second)
        games += [pair] * round(2 * share) + [pair[::-1]] * round(2 - 2 * share)
    expected = choix.opt_pairwise(4, games, alpha=0, tol=1e-10)

    [ranking] = rank_variants(matches)
    found = {standing.name: standing.strength.value for standing in ranking}
    assert [found[name] for name in "abcd"] == pytest.approx(expected - expected.mean(), abs=1e-5)
    assert [standing.name for standing in ranking] == sorted(found, key=found.get, reverse=True)
    assert [standing.rank for standing in ranking] == [1, 2, 3, 4]


def test_two_variants_get_the_beta_interval_that_random_weights_imply():
    [[winner, _]] = rank_variants(Played(case, "a", "b", case < 60) for case in range(100))
    chances = scipy.stats.beta.ppf([0.025, 0.975], 60.5, 40.5)
    expected = np.log(chances / (1 - chances)) / 2
    assert (winner.strength.low, winner.strength.high) == pytest.approx(expected, abs=0.025)
    assert winner.comes_first == pytest.approx(scipy.stats.beta.sf(0.5, 60.5, 40.5), abs=0.015)


@pytest.mark.parametrize("cases", [1, 10, 5000])
def test_a_clean_sweep_has_a_finite_strength_and_an_interval_with_width(cases):
    [[winner, loser]] = rank_variants(Played(case, "a", "b", 0) for case in range(cases))
    assert winner.strength.value - loser.strength.value == pytest.approx(math.log(2 * cases + 1))
    assert winner.strength.high - winner.strength.low > 1
    assert (winner.name, winner.strength.units) == ("b", cases)


def test_more_verdicts_on_the_same_cases_are_not_more_evidence():
    matches = [Played(case, "a", "b", case < 24) for case in range(40)]
    [[once, _]], [[tenfold, _]] = rank_variants(matches), rank_variants(matches * 10)
    assert tenfold.strength.low == pytest.approx(once.strength.low, abs=0.04)
    assert (tenfold.best_rank, tenfold.worst_rank) == (1, 2)


def test_renaming_and_reordering_change_nothing():
    matches = tournament(12)
    names = dict(zip("abcd", "zxwy", strict=True))
    disguised = [Played(f"c{case}", names[b], names[a], 1 - share) for case, a, b, share in matches]
    [before], [after] = rank_variants(matches), rank_variants(reversed(disguised))
    for old, new in zip(before, after, strict=True):
        assert figures(new) == figures(old)
        assert new.name == names[old.name]


def figures(standing):
    return standing.strength, standing.rank, standing.worst_rank, standing.comes_first


def test_variants_that_only_tie_share_first_place():
    [ranking] = rank_variants(Played(case, "a", other, 0.5) for case in range(5) for other in "bc")
    assert [(standing.rank, standing.strength.value) for standing in ranking] == [(1, 0)] * 3


def test_variants_that_never_met_are_ranked_apart():
    pairs = ["xy", "ab", "cd", "bc"]
    rankings = rank_variants(Played(0, first, second, 1) for first, second in pairs)
    assert ["".join(standing.name for standing in ranking) for ranking in rankings] == [
        "abcd",
        "xy",
    ]
    assert rank_variants([]) == []


def test_many_different_cases_all_count():
    shares = np.linspace(0.5, 1, 1200)
    [[winner, _]] = rank_variants(Played(case, "a", "b", x) for case, x in enumerate(shares))
    assert winner.strength.value == pytest.approx(math.log(900.5 / 300.5) / 2)
    assert (winner.comes_first, winner.worst_rank) == (1, 1)


@pytest.mark.parametrize("match", [Played(0, "a", "a", 1), Played(0, "a", "b", 2)])
def test_an_impossible_match_is_refused(match):
    with pytest.raises(ValueError, match="two variants"):
        rank_variants([match])
