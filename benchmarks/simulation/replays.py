"""How often replays settle a gate, at what cost, and how often they settle it wrongly.

NumPy plays the rounds and sums them up, and the product's own `Rule` takes every look.
"""

import math
import zlib
from collections import Counter

import numpy as np

from benchmarks.simulation.tables import Cell, Simulation, Table, simulation_error
from fairtrial.stats.replays import Replayed, Rule

DRAWS = 4000
LIMIT = 0.05
SIZES = (20, 30, 50, 100, 200)
COLUMNS = [f"n = {n}" for n in SIZES]
AWKWARD_SIZES = (10, 16, 27, 40, 60, 80, 120, 160, 400)
MOST_WRONG = 0.05

# From an independent implementation of the rule: pass % / fail %, and rounds, at each size.
EXPECTED = {
    ("steady", "none"): "100/0 4.0, 100/0 3.0, 100/0 2.0, 100/0 1.0, 100/0 1.0",
    ("steady", "swap"): "100/0 4.0, 100/0 3.0, 100/0 2.0, 100/0 2.0, 100/0 2.0",
    ("steady", "better"): "100/0 2.3, 100/0 2.0, 100/0 1.3, 100/0 1.0, 100/0 1.0",
    ("steady", "limit"): "2/44 7.2, 3/58 6.5, 4/66 5.4, 4/70 4.3, 5/76 3.5",
    ("steady", "break"): "0/100 2.0, 0/100 2.0, 0/100 2.0, 0/100 2.0, 0/100 1.0",
    ("steady", "diffuse"): "0/99 5.0, 0/100 3.5, 0/100 2.4, 0/100 1.3, 0/100 1.0",
    ("flaky", "none"): "51/1 7.4, 84/0 6.3, 97/0 4.9, 100/0 2.7, 100/0 1.6",
    ("flaky", "swap"): "53/1 7.4, 84/0 6.4, 96/1 4.9, 100/0 2.9, 100/0 2.0",
    ("flaky", "better"): "100/0 3.1, 100/0 2.3, 100/0 1.7, 100/0 1.0, 100/0 1.0",
    ("flaky", "limit"): "1/30 7.4, 2/53 7.2, 2/64 6.0, 3/72 4.6, 3/77 3.8",
    ("flaky", "break"): "0/100 4.1, 0/100 2.9, 0/100 2.8, 0/100 1.9, 0/100 1.3",
    ("flaky", "diffuse"): "0/89 6.0, 0/99 4.4, 0/100 3.0, 0/100 1.7, 0/100 1.1",
    ("noisy", "none"): "16/2 6.6, 25/2 6.9, 42/2 7.0, 74/2 6.0, 96/2 4.0",
    ("noisy", "swap"): "15/2 6.6, 25/2 7.0, 42/2 7.1, 74/2 6.1, 96/1 4.1",
    ("noisy", "better"): "89/0 5.3, 98/0 4.1, 100/0 2.8, 100/0 1.7, 100/0 1.1",
    ("noisy", "limit"): "1/14 6.6, 2/24 6.9, 3/41 7.1, 3/65 5.9, 3/73 4.6",
    ("noisy", "break"): "0/50 6.5, 0/72 6.1, 0/79 5.9, 0/96 3.9, 0/99 2.4",
    ("noisy", "diffuse"): "0/54 6.5, 0/77 5.9, 0/95 4.6, 0/100 2.7, 0/100 1.7",
}
CHANGES = {
    "none": "unchanged",
    "swap": "6% of cases trade places",
    "better": "a rise of 0.10",
    "limit": "a drop at the limit",
    "break": "8% of cases broken",
    "diffuse": "a diffuse drop of 0.10",
}


def chances(noise, random, draws, n):
    """Each case's chance to pass, in rising order, for each of many suites."""
    if noise == "noisy":  # Fitted to GPT-4o's trials on tau-bench's airline tasks.
        return np.sort(random.beta(0.64, 0.86, (draws, n)))
    hard = round(0.15 * n)
    chance = np.ones((draws, n))
    chance[:, :hard] = 0
    if noise == "flaky":
        chance[:, hard : 2 * hard] = random.uniform(0.1, 0.9, (draws, hard))
    return np.sort(chance)


def changed(chance, change):
    n, mean, after = chance.shape[1], chance.mean(1, keepdims=True), chance.copy()
    if change == "break":
        after[:, n - math.ceil(0.08 * n - 1e-9) :] = 0
    elif change == "swap":
        some = round(0.06 * n)
        after[:, :some], after[:, -some:] = chance[:, -some:], chance[:, :some]
    elif change == "better":
        after += (1 - chance) * 0.10 / (1 - mean)
    elif change != "none":
        after *= 1 - (LIMIT if change == "limit" else 0.10) / mean
    return after


def summaries(baseline_passes, baseline_rounds, passes, rounds):
    """What the rule reads of each suite's pass counts."""
    n = passes.shape[1]

    def within(counts, trials):
        return (counts * (trials - counts)).mean(1) / (trials * max(trials - 1, 1))

    differences = passes / rounds - baseline_passes / baseline_rounds
    noise, baseline_noise = within(passes, rounds), within(baseline_passes, baseline_rounds)
    if baseline_rounds < rounds:
        baseline_noise = np.maximum(baseline_noise, noise)
    columns = (
        differences.mean(1),
        differences.var(1, ddof=1),
        noise / (n * rounds),
        baseline_noise / (n * baseline_rounds),
    )
    rows = np.transpose(columns).tolist()
    return [Replayed(n, n * rounds, rounds, baseline_rounds, *row) for row in rows]


def settle(random, before, after, rule, recorded=None):
    """Replay each suite to its verdict. Return the verdicts' shares, and the mean rounds."""
    verdicts, rounds_played, draws = Counter(), 0, len(before)
    passes = np.zeros(before.shape, np.int64)
    baseline_passes = random.binomial(recorded, before) if recorded else passes.copy()
    rule = rule._replace(live_baseline=not recorded)
    for rounds in range(1, rule.most_rounds + 1):
        rounds_played += len(passes)
        passes += random.random(after.shape, np.float32) < after
        if not recorded:
            baseline_passes += random.random(before.shape, np.float32) < before
        seen = summaries(baseline_passes, recorded or rounds, passes, rounds)
        steps = [rule.look(each).step for each in seen]
        verdicts.update(steps)
        going = np.array(steps) == "replay"
        if not going.any():
            break
        before, after, passes, baseline_passes = (
            each[going] for each in (before, after, passes, baseline_passes)
        )
    return verdicts["pass"] / draws, verdicts["fail"] / draws, rounds_played / draws


def _random(simulation, *key):
    return np.random.default_rng([simulation.seed, zlib.crc32(repr(key).encode())])


def settled(simulation: Simulation) -> Table:
    draws, rows = simulation.draws(DRAWS), {}
    points = 3 + simulation.quick * 100 * simulation_error(0.5, draws)
    rounds_apart = 0.2 + simulation.quick * 0.6
    for (noise, change), expected in EXPECTED.items():
        cells = rows[f"{noise.capitalize()}, {CHANGES[change]}"] = []
        for n, known in zip(SIZES, expected.split(", "), strict=True):
            random = _random(simulation, noise, change, n)
            before = chances(noise, random, draws, n)
            passed, failed, rounds = settle(random, before, changed(before, change), Rule(LIMIT))
            *shares, known_rounds = map(float, known.replace("/", " ").split())
            kept = abs(round(rounds, 1) - known_rounds) <= rounds_apart + 1e-9 and all(
                abs(round(100 * own) - share) <= points
                for own, share in zip((passed, failed), shares, strict=True)
            )
            cells.append(Cell(f"{100 * passed:.0f}/{100 * failed:.0f}, {rounds:.1f}", kept))
    note = (
        "Percent that pass / fail `max_drop: 0.05` between two live variants, and the mean rounds. "
        "The rest are inconclusive. A steady system passes 85% of its cases every time, and the "
        "rest never. A flaky one has 15% that pass only sometimes. A noisy one is fitted to "
        f"GPT-4o on tau-bench. {draws:,} draws a cell."
    )
    return Table("Settling a gate by replays", note, rows, COLUMNS)


def hostile_pairs(n, drop):
    """Pairs of systems that are hard on the rule, whose means differ by exactly `drop`."""
    lost, some = drop * n, n // 10

    def system(*parts):
        counts = [count for count, _ in parts[:-1]]
        counts.append(n - sum(counts))
        return np.repeat([float(chance) for _, chance in parts], counts)

    perfect = system((None, 1))
    yield system((None, 0.9)), system((None, 0.9 - drop))
    yield system((None, 0.5 + drop / 2)), system((None, 0.5 - drop / 2))
    yield system((some, 0.5), (None, 1)), system((some, 0.5), (None, 1 - lost / (n - some)))
    yield system((some, 0), (None, 1)), system((some, 1), (None, 1 - (lost + some) / (n - some)))
    yield system((some, 1), (None, 0)), system((some, 0), (None, (some - lost) / (n - some)))
    yield system((2 * some, 0.5 + lost / (2 * some)), (None, 1)), system((some, 0), (None, 1))
    if drop:
        yield perfect, system((None, 1 - drop))
        yield system((None, drop)), system((None, 0))
        broken = int(lost / 2)
        yield perfect, system((broken, 0), (None, 1 - (lost - broken) / (n - broken)))
        for flaky in (math.ceil(2 * lost), math.ceil(1.25 * lost)):
            yield perfect, system((flaky, 1 - lost / flaky), (None, 1))


def _worst(simulation, name, pairs, rule, recorded=None):
    """The largest share of wrong verdicts: passes if the system dropped, and else failures."""
    draws, shares = simulation.draws(DRAWS), []
    for index, (before, after) in enumerate(pairs):
        random = _random(simulation, name, len(before), index, rule)
        tiled = (np.tile(each, (draws, 1)) for each in (before, after))
        passed, failed, _ = settle(random, *tiled, rule, recorded)
        drop = (before - after).mean()
        assert abs(drop) < 1e-9 or abs(drop - rule.limit) < 1e-9
        shares.append(passed if drop > 1e-9 else failed)
    errors = (4 if simulation.quick else 2) / 3 * simulation_error(MOST_WRONG, draws)
    return Cell(f"{max(shares):.1%}", max(shares) <= MOST_WRONG + errors)


def wrong_verdicts(simulation: Simulation) -> Table:
    rows = {}
    for wrong, drop, limit in (
        ("Passes a drop of 0.05", 0.05, 0.05),
        ("Passes a drop of 0.01", 0.01, 0.01),
        ("Fails no drop, limit 0.05", 0, 0.05),
        ("Fails no drop, limit 0", 0, 0),
    ):
        for baseline, recorded in (("live", None), ("recorded", 10)):
            name = f"{wrong}, {baseline} baseline"
            rows[name] = [
                _worst(simulation, name, hostile_pairs(n, drop), Rule(limit), recorded)
                for n in SIZES
            ]
    note = (
        "Promised: at most 5%, within two standard errors. Each cell is the worst of 11 hostile "
        "pairs of systems with a drop at the limit, or of 6 with no drop. A recorded baseline has "
        f"10 trials a case. {simulation.draws(DRAWS):,} draws a pair."
    )
    return Table("Wrong verdicts from replays", note, rows, COLUMNS)


def rare_losses(simulation: Simulation) -> Table:
    limits, rows = (0.02, 0.05, 0.1, 0.2), {}
    for rounds in (10, 5, 2):
        name = f"Up to {rounds} rounds"
        rows[name] = [
            _worst(
                simulation,
                name,
                [(np.ones(n), np.full(n, 1 - limit)) for n in AWKWARD_SIZES],
                Rule(limit, most_rounds=rounds),
            )
            for limit in limits
        ]
    note = (
        "The hardest pair: a perfect system starts to fail at random, exactly at the limit. Each "
        "cell is the most often that this passes, over nine sizes from 10 to 400 cases. Promised "
        "as above."
    )
    return Table("Rare losses", note, rows, [f"Limit {limit}" for limit in limits])
