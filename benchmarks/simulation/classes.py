"""How often the intervals of macro F1 hold the truth, and how often its gate is wrong."""

import statistics
from collections import Counter
from functools import partial

import numpy as np

from benchmarks.simulation.tables import Cell, Simulation, Table, alarm_cell
from fairtrial.features.classification.gates import Answers, linear_samples
from fairtrial.stats.classes import macro_f1, macro_f1_difference
from fairtrial.stats.means import Estimate
from fairtrial.stats.replays import Rule

DRAWS = 1000
GATE_DRAWS = 200
LIMIT = 0.05


def _matrix(shares, recalls, *, to_first=False, no_class=0.0):
    """The chance of each class and answer. The last column is an answer that names no class."""
    shares = np.array(shares) / sum(shares)
    wrong = (1 - np.eye(len(shares))) * (shares if to_first else 1)
    wrong *= (1 - no_class) / wrong.sum(axis=1, keepdims=True)
    recalls = np.broadcast_to(recalls, len(shares))[:, None]
    rows = np.hstack(
        [np.eye(len(shares)) * recalls + wrong * (1 - recalls), no_class * (1 - recalls)]
    )
    return shares[:, None] * rows


def _truth(matrix, classes=slice(None)):
    scores = 2 * matrix.diagonal() / (matrix.sum(axis=1) + matrix.sum(axis=0)[:-1])
    return scores[classes].mean()


def _cell(matrix, index, weight=1.0):
    expected, named = divmod(int(index), matrix.shape[1])
    return str(expected), str(named) if named < len(matrix) else None, weight


def _against_truth(spread, truth):
    """Return the estimate less the truth, which is over the classes that the sample has."""
    own = spread.estimate()
    return Estimate(own.value - truth, own.low - truth, own.high - truth, own.units, own.method)


def _classes_in(units):
    return sorted({int(cell[0]) for unit in units for cell in unit})


def _single(matrix, random, n):
    counts = random.multinomial(n, matrix.ravel())
    units = {(_cell(matrix, index),): int(counts[index]) for index in counts.nonzero()[0]}
    return _against_truth(macro_f1(units), _truth(matrix, _classes_in(units)))


def _grouped(matrix, random, n):
    """A group's cases share their class and their answer, which is the worst for an interval."""
    drawn = Counter(zip(random.choice(matrix.size, n, p=matrix.ravel()), random.geometric(0.3, n)))  # noqa: B905
    units = {(_cell(matrix, index, float(size)),): times for (index, size), times in drawn.items()}
    return _against_truth(macro_f1(units), _truth(matrix, _classes_in(units)))


def _paired(before, other, changed, random, n):
    """The second system answers as `other` does in a share of the cases, and else as the first."""
    shares = before.sum(axis=1)
    fresh = before[:, :, None] * (other / shares[:, None])[:, None, :]
    joint = changed * fresh + (1 - changed) * before[:, :, None] * np.eye(before.shape[1])
    counts = random.multinomial(n, joint.ravel()).reshape(joint.shape)
    pairs = {
        tuple((_cell(before, row * before.shape[1] + each),) for each in named): int(times)
        for (row, *named), times in zip(np.argwhere(counts), counts[counts > 0], strict=True)
    }
    classes = _classes_in(pair[0] for pair in pairs)
    truth = _truth(joint.sum(axis=1), classes) - _truth(before, classes)
    return _against_truth(macro_f1_difference(pairs), truth)


EVEN = _matrix([1, 1, 1], 0.8)
RARE = _matrix([90, 5, 5], [0.97, 0.5, 0.7], to_first=True)
ALWAYS_FIRST = _matrix([90, 5, 5], [1, 0, 0], to_first=True)
MANY = _matrix(1 / np.arange(1, 21), np.linspace(0.9, 0.5, 20), no_class=0.2)
SCENARIOS = {
    "Three even classes, 80% right": partial(_single, EVEN),
    "Two even classes, 98% right": partial(_single, _matrix([1, 1], 0.98)),
    "Five even classes, guessed": partial(_single, _matrix([1] * 5, 0.2)),
    "Classes of 90%, 5% and 5%": partial(_single, RARE),
    "The same, with the rare ones never found": partial(_single, ALWAYS_FIRST),
    "20 uneven classes; some answers name none": partial(_single, MANY),
    "n groups of uneven size": partial(_grouped, EVEN),
    "Paired: 20% of answers are drawn again": partial(_paired, EVEN, _matrix([1] * 3, 0.6), 0.2),
    "Paired: half of the rare classes are lost": partial(_paired, RARE, ALWAYS_FIRST, 0.5),
    "Paired: 20 classes, equal systems": partial(_paired, MANY, MANY, 1.0),
}


def macro_f1_coverage(simulation: Simulation) -> Table:
    scenarios = {name: (0.0, draw) for name, draw in SCENARIOS.items()}
    note = (
        "Promised: at least 93%. The truth is the macro F1 of the classes that a sample has. "
        f"{simulation.draws(DRAWS):,} draws a cell."
    )
    rows = simulation.coverage(scenarios, DRAWS, promised=True)
    return Table("Coverage of macro F1", note, rows)


def _classes(n):
    """Two rare classes have a tenth of the cases each."""
    return np.repeat([0, 1, 2], [n - 2 * (n // 10), n // 10, n // 10])


def _chances(expected, misses):
    """Each case's chance of each answer, where a miss of a rare class names the common one."""
    chances = np.eye(3)[expected]
    chances[expected > 0] *= 1 - misses
    chances[expected > 0, 0] = misses
    return chances


def _misses_for_drop(expected, misses):
    """Return the rate of misses at which macro F1 is lower by just the limit."""
    from scipy.optimize import brentq

    def score(rate):
        matrix = np.eye(3)[expected].T @ _chances(expected, rate)
        return _truth(np.hstack([matrix, np.zeros((3, 1))]))

    return brentq(lambda rate: score(misses) - score(rate) - LIMIT, misses, 1)


def _gate(misses, drops, random, n):
    expected = _classes(n)
    rates = misses, _misses_for_drop(expected, misses) if drops else misses
    counts = np.zeros((2, n, 3), int)
    for rounds in range(1, 11):
        counts += [random.multinomial(1, _chances(expected, rate)) for rate in rates]
        pairs = [
            tuple(Answers(str(own), dict(zip("012", side, strict=True)), 0) for side in sides)
            for own, *sides in zip(expected.tolist(), *counts.tolist(), strict=True)
        ]
        samples, span = linear_samples(pairs, 1)
        if (step := Rule(LIMIT, span).look(samples.summary()).step) != "replay":
            return step, rounds
    raise AssertionError("the last round gives a verdict")


def macro_f1_gate(simulation: Simulation) -> Table:
    sizes = (30, 100)

    def cells(name, misses, drops, verdict):
        draw = partial(_gate, misses, drops)
        for n in sizes:
            outcomes = simulation.repeat(name, draw, n, GATE_DRAWS)
            hits = [step == verdict for step, _ in outcomes]
            rounds = statistics.fmean(rounds for _, rounds in outcomes)
            is_right = (verdict == "pass") != drops
            yield (
                Cell(f"{np.mean(hits):.0%}, {rounds:.1f} rounds") if is_right else alarm_cell(hits)
            )

    scenarios = {
        "Passes a steady system, unchanged": (0, False, "pass"),
        "Passes a drop at the limit, from a steady system": (0, True, "pass"),
        "Passes a drop at the limit, from a noisy system": (0.3, True, "pass"),
        "Fails a noisy system, unchanged": (0.3, False, "fail"),
    }
    rows = {name: list(cells(name, *scenario)) for name, scenario in scenarios.items()}
    note = (
        "`max_drop: 0.05` on classes of 80%, 10% and 10%. A noisy system misses 30% of the rare "
        "ones at random. Promised: at most 5% of each wrong verdict. "
        f"{simulation.draws(GATE_DRAWS):,} draws a cell."
    )
    return Table("Settling macro F1 by replays", note, rows, [f"n = {n}" for n in sizes])
