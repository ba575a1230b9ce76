"""How often the intervals for checking, correcting and ranking with a judge hold the truth."""

import itertools
import math

import numpy as np

from benchmarks.simulation.tables import Simulation, Table
from fairtrial.features.labels.correction import estimate_from_units
from fairtrial.stats.agreement import cohen_kappa, spearman
from fairtrial.stats.correction import corrected_mean
from fairtrial.stats.means import Groups, estimate_mean
from fairtrial.stats.ranking import Match, Tournament

CORRECTED_DRAWS = 1000
AGREEMENT_DRAWS = 200
UNLABELLED = 1000
LABELLED_PAIRS = (10, 20, 50, 200)


def _biased_judge(rate, passes_good, passes_bad, *, correct=True):
    def draw(random, n):
        truth = (random.random(n + UNLABELLED) < rate).astype(float)
        judged = random.binomial(1, np.where(truth, passes_good, passes_bad)).tolist()
        if not correct:
            return estimate_mean(Groups.of(judged), 0, 1)
        return corrected_mean(truth[:n].tolist(), judged[:n], judged[n:])

    return rate, draw


def corrected(simulation: Simulation) -> Table:
    scenarios = {
        "Lenient: passes 40% of bad answers": _biased_judge(0.6, 0.98, 0.4),
        "Harsh: fails 25% of good answers": _biased_judge(0.9, 0.75, 0.05),
        "Nearly right: 3% wrong each way": _biased_judge(0.8, 0.97, 0.03),
    }
    contrast = {
        "For contrast: lenient, not corrected": _biased_judge(0.6, 0.98, 0.4, correct=False)
    }
    rows = simulation.coverage(scenarios, CORRECTED_DRAWS, promised=True)
    rows |= simulation.coverage(contrast, AGREEMENT_DRAWS, promised=False)
    note = (
        f"Promised: at least 93%, with n labels and {UNLABELLED:,} other cases. "
        f"{simulation.draws(CORRECTED_DRAWS):,} draws a cell, "
        f"and {simulation.draws(AGREEMENT_DRAWS):,} for the contrast."
    )
    return Table("Corrected estimates under a biased judge", note, rows)


def _favoured(rate, gained, lost, noise, others, *, correct=True):
    """The judge errs on `noise` of all answers, and passes enough bad ones to add 0.10 to one side.

    The new variant gains and loses the given shares of the cases.
    """
    new_rate = rate + gained - lost
    favour = 0.10 / (1 - new_rate - noise * (1 - 2 * new_rate))

    def draw(random, n):
        cells = [rate - lost, lost, gained, 1 - rate - gained]
        kind = random.choice(4, n + others, p=cells)
        truth = np.array([kind < 2, kind % 2 == 0])
        judged = truth ^ (random.random(truth.shape) < noise)
        judged[1] |= random.random(n + others) < favour
        labels, scores = (
            np.diff(each.astype(float), axis=0)[0].tolist() for each in (truth, judged)
        )
        if not correct:
            return estimate_mean(Groups.of(scores), -1, 1, binary=False)
        drawn = dict(enumerate(zip(labels[:n], scores, strict=False)))
        return estimate_from_units(scores, [1] * len(scores), drawn, -1, 1)

    return gained - lost, draw


def favouring(others):
    """Judges that favour the new variant by 0.10, with so many cases that have no label."""
    return {
        "Equal variants, 20% of cases differ": _favoured(0.7, 0.1, 0.1, 0, others),
        "Equal variants, no case differs": _favoured(0.7, 0, 0, 0.03, others),
        "A drop of 0.10, which the judge hides": _favoured(0.8, 0.02, 0.12, 0, others),
        "A gain of 0.10, and 10% of verdicts wrong": _favoured(0.5, 0.3, 0.2, 0.1, others),
    }


def corrected_differences(simulation: Simulation) -> Table:
    contrast = _favoured(0.7, 0.1, 0.1, 0, UNLABELLED, correct=False)
    rows = simulation.coverage(
        favouring(UNLABELLED), CORRECTED_DRAWS, promised=True, sizes=LABELLED_PAIRS
    )
    rows |= simulation.coverage(
        {"For contrast: equal, not corrected": contrast},
        AGREEMENT_DRAWS,
        promised=False,
        sizes=LABELLED_PAIRS,
    )
    note = (
        f"Promised: at least 93%, with n cases labelled on both sides and {UNLABELLED:,} others. "
        f"{simulation.draws(CORRECTED_DRAWS):,} draws a cell, "
        f"and {simulation.draws(AGREEMENT_DRAWS):,} for the contrast."
    )
    columns = [f"n = {n}" for n in LABELLED_PAIRS]
    return Table("Corrected differences, when a judge adds 0.10 to one side", note, rows, columns)


def _raters(shares, copied, weights=None):
    """The second rater copies the first, or else guesses alike; so kappa is the share copied."""
    cells = copied * np.diag(shares) + (1 - copied) * np.outer(shares, shares)

    def draw(random, n):
        table = random.multinomial(n, cells.ravel()).reshape(cells.shape)
        return cohen_kappa(table.tolist(), weights=weights)

    return copied, draw


def _correlated(pearson):
    def draw(random, n):
        first, noise = random.normal(size=(2, n))
        second = pearson * first + math.sqrt(1 - pearson**2) * noise
        return spearman(first.tolist(), second.tolist())

    return 6 / math.pi * math.asin(pearson / 2), draw


def _tournament(gap):
    strengths = {"a": gap, "b": 0, "c": -gap}

    def draw(random, n):
        # A case has one verdict a pair, all from the same answers, so they are not independent.
        quality = {name: random.gumbel(mean, size=n).tolist() for name, mean in strengths.items()}
        tournament = Tournament()
        for case in range(n):
            tournament.add(
                Match(first, second, quality[first][case] > quality[second][case])
                for first, second in itertools.combinations(strengths, 2)
            )
        [ranking] = tournament.rankings()
        return next(standing.strength for standing in ranking if standing.name == "a")

    return gap, draw


def agreement(simulation: Simulation) -> Table:
    scenarios = {
        "Kappa 0.6, even labels": _raters([0.5, 0.5], 0.6),
        "Kappa 0.8, 90% one label": _raters([0.9, 0.1], 0.8),
        "Quadratic kappa 0.7, five levels": _raters([0.1, 0.1, 0.2, 0.3, 0.3], 0.7, "quadratic"),
        "Spearman 0.79": _correlated(0.8),
        "Bradley-Terry, three variants 0.3 apart": _tournament(0.3),
        "Bradley-Terry, three variants 1.5 apart": _tournament(1.5),
    }
    note = (
        f"Reported, not promised. {simulation.draws(AGREEMENT_DRAWS):,} draws a cell, "
        "less those in which kappa is undefined."
    )
    rows = simulation.coverage(scenarios, AGREEMENT_DRAWS, promised=False)
    return Table("Agreement and rankings", note, rows)
