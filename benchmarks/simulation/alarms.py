"""How often a difference is found where there is none, and how soon a real one is."""

import math
import statistics
from functools import partial

import numpy as np

from benchmarks.simulation.tables import SIZES, Cell, Simulation, Table, alarm_cell, covers
from fairtrial.core.score import Scale
from fairtrial.stats.means import Groups, wilson
from fairtrial.stats.paired import estimate_difference, holm, sign_flip
from fairtrial.stats.sequence import BettingTest, ChangeDetector, share_error

DRAWS = 2000
LARGEST_SIZE_DRAWS = 1000
STOP_DRAWS = 200
STOP_SIZES = (200, 500, 1000, 2000)
STREAM_DRAWS = 200
STREAM = 5000
BASELINES = (200, 500, 2000)
DETECTOR_ALPHA = 1e-5


def _pass_fail(random, n, differ=0.3, drop=0.0):
    chances = [(differ - drop) / 2, (differ + drop) / 2, 1 - differ]
    return random.choice([1, -1, 0], n, p=chances).tolist(), [1] * n


def _graded(random, n):
    return (random.beta(4, 1, n) - random.beta(4, 1, n)).tolist(), [1] * n


def _grouped(random, n):
    sizes = random.geometric(0.3, n).clip(max=12)
    before, after = random.binomial(sizes, random.beta(1, 1, (2, n)))
    return (after - before).tolist(), sizes.tolist()


def _significant(pairs, random, n):
    differences, _ = pairs(random, n)
    return sign_flip(differences).p_value <= 0.05


def _lopsided(random, n):
    """Nine cases in ten lose 0.1 and the tenth gains 0.9, which leaves the mean as it was."""
    return random.choice([-0.1, 0.9], n, p=[0.9, 0.1]).tolist(), [1] * n


def _has_a_finding(pairs, random, n):
    differences, sizes = pairs(random, n)
    estimate = estimate_difference(Groups.of(differences, sizes), Scale())
    return not covers(estimate, 0) and sign_flip(differences).p_value <= 0.05


def _any_of_four_significant(random, n):
    baseline, *others = random.binomial(1, random.beta(2, 1, n), (5, n))
    return min(holm([sign_flip((other - baseline).tolist()).p_value for other in others])) <= 0.05


def _first_side(test, totals, sizes):
    return next(filter(None, map(test.add, totals, sizes)), None)


def _interval_excludes_zero(random, n):
    return not covers(estimate_difference(Groups.of(*_pass_fail(random, n)), Scale()), 0)


def _stops_or_excludes_zero(pairs, random, n):
    totals, sizes = pairs(random, n)
    alpha, confidence = share_error()
    if _first_side(BettingTest(0, -1, 1, alpha, largest=max(sizes)), totals, sizes):
        return True
    return not covers(estimate_difference(Groups.of(totals, sizes), Scale(), confidence), 0)


def _stops_on_the_runs_own_mean(random, n):
    totals, sizes = _grouped(random, n)
    line = sum(totals) / sum(sizes)
    test = BettingTest(line, -1, 1, population=sum(sizes), largest=max(sizes))
    return _first_side(test, totals, sizes) is not None


def false_alarms(simulation: Simulation) -> Table:
    def outcomes(name, draw, n):
        return simulation.repeat(name, draw, n, DRAWS if n < SIZES[-1] else LARGEST_SIZE_DRAWS)

    promised = {
        "Pass/fail, McNemar": partial(_significant, _pass_fail),
        "Graded, sign-flip": partial(_significant, _graded),
        "Groups, flipped whole": partial(_significant, _grouped),
        "Many small losses, a rare large gain": partial(_has_a_finding, _lopsided),
        "Any of four variants, Holm": _any_of_four_significant,
        "Early stop, then a last look: pass/fail": partial(_stops_or_excludes_zero, _pass_fail),
        "Early stop, then a last look: graded": partial(_stops_or_excludes_zero, _graded),
        "Early stop, then a last look: groups": partial(_stops_or_excludes_zero, _grouped),
        "Early stop of a run that ends on its line": _stops_on_the_runs_own_mean,
    }
    rows = {
        name: [alarm_cell(outcomes(name, draw, n)) for n in SIZES]
        for name, draw in promised.items()
    }
    contrasts = {
        "For contrast: the interval alone, pass/fail": _interval_excludes_zero,
        "For contrast: the p-value alone, small losses": partial(_significant, _lopsided),
    }
    for name, draw in contrasts.items():
        rows[name] = [alarm_cell(outcomes(name, draw, n), None) for n in SIZES]
    note = (
        "Promised: at most 5%, within three standard errors of the simulation. "
        f"{simulation.draws(DRAWS):,} draws a cell, "
        f"and {simulation.draws(LARGEST_SIZE_DRAWS):,} in the last column."
    )
    return Table("False alarms between equal systems", note, rows)


def _share_used(differ, random, n):
    test = BettingTest(-0.02, -1, 1, alpha=share_error()[0])
    _first_side(test, *_pass_fail(random, n, differ, drop=0.15))
    return test.count / n


def early_stops(simulation: Simulation) -> Table:
    rows = {}
    for differ in (0.25, 0.45):
        name, draw = f"{differ:.0%} of cases differ", partial(_share_used, differ)
        shares = (simulation.repeat(name, draw, n, STOP_DRAWS) for n in STOP_SIZES)
        rows[name] = [Cell(f"{statistics.median(used):.0%}") for used in shares]
    note = (
        "The median share of a suite that is run when a 15-point drop meets `max_drop: 0.02`. "
        f"{simulation.draws(STOP_DRAWS):,} draws a cell."
    )
    return Table("What stopping early saves", note, rows, [f"n = {n:,}" for n in STOP_SIZES])


def _first_alert(rate, random, baseline):
    line = wilson(random.binomial(baseline, 0.8), baseline).low
    detector = ChangeDetector(line, 0, 1, DETECTOR_ALPHA)
    traffic = random.binomial(1, rate, STREAM).tolist()
    return next((seen for seen, value in enumerate(traffic, 1) if detector.add(value)), math.inf)


def monitoring(simulation: Simulation) -> Table:
    steady, fallen = (
        [simulation.repeat(name, partial(_first_alert, rate), n, STREAM_DRAWS) for n in BASELINES]
        for name, rate in (("steady", 0.8), ("fallen", 0.7))
    )
    rows = {
        "Steady: a false alert": [
            alarm_cell(np.isfinite(delays), STREAM * DETECTOR_ALPHA) for delays in steady
        ],
        "Fallen to 0.7: caught": [
            Cell(f"{caught:.1%}", baseline < 2000 or caught >= 0.95)
            for baseline, caught in zip(BASELINES, np.isfinite(fallen).mean(axis=1), strict=True)
        ],
        "Fallen to 0.7: median traces to the alert": [
            Cell(f"{statistics.median(delays):,.0f}") for delays in fallen
        ],
    }
    note = (
        f"A pass rate of 0.8, watched for {STREAM:,} traces against the lower limit of a baseline. "
        "Promised: false alerts in at most 5% of runs, and the fall caught in 95% after a "
        f"baseline of 2,000. {simulation.draws(STREAM_DRAWS):,} draws a cell."
    )
    return Table("Monitoring", note, rows, [f"Baseline of {n:,}" for n in BASELINES])
