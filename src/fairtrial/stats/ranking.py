"""Bradley-Terry: a ranking of variants from their wins, ties and losses."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from fairtrial.stats.distributions import tail
from fairtrial.stats.means import Estimate

if TYPE_CHECKING:
    from fairtrial.stats.distributions import Floats

_DRAWS = 1000
_CASES_PER_BATCH = 500
_MOST_STEPS = 200
_DIGITS = 7

# A case's wins, as sorted (winner, loser, share) with variants by position.
_Wins = tuple[tuple[int, int, float], ...]


class Match(NamedTuple):
    """One verdict. `share` is the first variant's: 1 for a win, 0.5 for a tie, 0 for a loss."""

    case: Hashable
    first: str
    second: str
    share: float


@dataclass(frozen=True, slots=True)
class Standing:
    """A variant's place, 1 being the best, and how it moves when the cases are reweighted."""

    name: str
    strength: Estimate
    """Log odds, summing to zero over the ranking: a gap of ln 3 means three wins to one."""
    rank: int
    best_rank: int
    worst_rank: int
    keeps_rank: float
    """The share of reweightings that give it `rank`."""
    comes_first: float


def rank_variants(
    matches: Iterable[Match], confidence: float = 0.95, *, seed: int = 0
) -> list[list[Standing]]:
    """One ranking, best first, for each set of variants that matches connect.

    Variants of different sets cannot be compared. Each pair that met gets one made-up tie, so
    that an unbeaten variant has a finite strength.
    """
    played = list(matches)
    for match in played:
        if match.first == match.second or not 0 <= match.share <= 1:
            raise ValueError(f"{match} needs two variants and a share from 0 to 1")
    return [
        _rank([match for match in played if match.first in names], sorted(names), confidence, seed)
        for names in _connected_sets(played)
    ]


def fit_strengths(wins: "Floats") -> "Floats":
    """The likeliest strengths, where `wins[..., i, j]` is how often i beat j. Newton's method."""
    import numpy as np

    games = wins + wins.swapaxes(-1, -2)
    strengths: Floats = np.zeros(wins.shape[:-1])
    for _ in range(_MOST_STEPS):
        chances = 1 / (1 + np.exp(strengths[..., None, :] - strengths[..., None]))
        slope = (wins - games * chances).sum(axis=-1)
        links = games * chances * (1 - chances)
        # Adding one throughout pins the sum of the strengths, which the likelihood leaves free.
        curvature = links.sum(axis=-1)[..., None] * np.eye(wins.shape[-1]) - links + 1
        step = np.linalg.solve(curvature, slope[..., None])[..., 0]
        longest = abs(step).max(axis=-1, keepdims=True)
        strengths += step / longest.clip(min=1)
        if longest.max() < 10**-_DIGITS:
            return strengths
    raise ValueError("these wins have no finite strengths")


def _connected_sets(matches: Sequence[Match]) -> list[set[str]]:
    sets: list[set[str]] = []
    for pair in {(match.first, match.second) for match in matches}:
        joined = set(pair).union(*(names for names in sets if not names.isdisjoint(pair)))
        sets = [names for names in sets if names.isdisjoint(pair)] + [joined]
    return sorted(sets, key=lambda names: (-len(names), min(names)))


def _rank(
    matches: Sequence[Match], names: Sequence[str], confidence: float, seed: int
) -> list[Standing]:
    import numpy as np

    # Draw with the variants in order of strength, so that their names do not steer the draws.
    fitted = fit_strengths(_total_wins(_wins_by_case(matches, names), len(names))).round(_DIGITS)
    order = np.argsort(-fitted, kind="stable")
    names, fitted = [names[index] for index in order], fitted[order]
    drawn = fit_strengths(_total_wins(_wins_by_case(matches, names), len(names), seed))

    tails = [tail(confidence), 1 - tail(confidence)]
    ranks, drawn_ranks = _ranks(fitted), _ranks(drawn.round(_DIGITS))
    standings = []
    for index, name in enumerate(names):
        value, rank, places = float(fitted[index]), int(ranks[index]), drawn_ranks[:, index]
        low, high = np.quantile(drawn[:, index], tails).tolist()
        best, worst = np.quantile(places, tails, method="inverted_cdf").tolist()
        cases = len({match.case for match in matches if name in (match.first, match.second)})
        strength = Estimate(
            value, min(low, value), max(high, value), cases, "Bradley-Terry", approximate=True
        )
        standings.append(
            Standing(
                name=name,
                strength=strength,
                rank=rank,
                best_rank=min(int(best), rank),
                worst_rank=max(int(worst), rank),
                keeps_rank=float((places == rank).mean()),
                comes_first=float((places == 1).mean()),
            )
        )
    return standings


def _ranks(strengths: "Floats") -> "Floats":
    """One more than the number of stronger variants, so that equals share a rank."""
    ranks: Floats = 1.0 + (strengths[..., None, :] > strengths[..., None]).sum(axis=-1)
    return ranks


def _wins_by_case(matches: Sequence[Match], names: Sequence[str]) -> list[tuple[_Wins, int]]:
    """Each pattern of wins with how many cases have it. A made-up tie is a case of its own."""
    position = {name: index for index, name in enumerate(names)}
    by_case: defaultdict[Hashable, list[tuple[int, int, float]]] = defaultdict(list)
    met = set()
    for case, first, second, share in matches:
        i, j = position[first], position[second]
        by_case[case] += [(i, j, share), (j, i, 1 - share)]
        met.add((min(i, j), max(i, j)))
    patterns = Counter(tuple(sorted(wins)) for wins in by_case.values())
    patterns.update(((i, j, 0.5), (j, i, 0.5)) for i, j in met)
    return sorted(patterns.items())


def _total_wins(
    patterns: Sequence[tuple[_Wins, int]], variants: int, seed: int | None = None
) -> "Floats":
    """The table of wins; with a seed, many tables, each with a random weight for every case."""
    import numpy as np

    random = np.random.default_rng(seed or 0)
    total = np.zeros((variants, variants) if seed is None else (_DRAWS, variants, variants))
    for start in range(0, len(patterns), _CASES_PER_BATCH):
        batch = patterns[start : start + _CASES_PER_BATCH]
        tables = np.zeros((len(batch), variants, variants))
        for table, (wins, _) in zip(tables, batch, strict=True):
            for winner, loser, share in wins:
                table[winner, loser] += share
        counts = np.array([count for _, count in batch])
        # The Exp(1) weights of cases that are alike add up to one gamma draw.
        weights = counts if seed is None else random.gamma(counts, size=(_DRAWS, len(batch)))
        total += np.tensordot(weights, tables, axes=1)
    return total
