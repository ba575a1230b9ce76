"""Rank variants by their wins in each case, and see whether samples and orders agree."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fairtrial.core.score import ROUNDING, Scale
from fairtrial.features.leaderboard.cases import PlayedCase, PlayedTrial, quality_of
from fairtrial.features.leaderboard.model import Figure, OrderCheck, Place
from fairtrial.metrics.rivals.parts import (
    Duel,
    Duels,
    Rating,
    Scorecard,
    settle_swap,
    share_by_forfeit,
)
from fairtrial.stats.agreement import order_effect
from fairtrial.stats.ranking import Match, Tournament

Parts = Scorecard | Duels

# A clean sweep of fewer cases is still likely enough by chance, whatever reweighting them says.
_FEWEST_TO_NARROW = 6


class Standings:
    """Ranks a board's variants, overall and by each of the judge's `samples` and `orders`."""

    def __init__(self, scale: Scale, profile: str, samples: int, orders: int) -> None:
        self._scale, self._profile = scale, profile
        self._whole = Tournament()
        self._by_sample = [Tournament() for _ in range(samples) if samples > 1]
        self._by_order = [Tournament() for _ in range(orders) if orders > 1]

    def add(self, case: PlayedCase) -> None:
        self._whole.add(_matches(case, self._scale, self._profile), case.group)
        for narrow, tournaments in ((_one_sample, self._by_sample), (_one_order, self._by_order)):
            for index, tournament in enumerate(tournaments):
                matches = _matches(_narrowed(case, narrow, index), self._scale, self._profile)
                # Only their ranks are read, so their cases need not be told apart.
                tournament.add(matches, group="all")

    def places(self) -> dict[str, Place]:
        """Return a place for each variant that met another."""
        by_sample, by_order = _ranks(self._by_sample), _ranks(self._by_order)
        return {
            standing.name: Place(
                rank=standing.rank,
                strength=strength,
                best_rank=standing.best_rank if strength.units >= _FEWEST_TO_NARROW else 1,
                worst_rank=standing.worst_rank
                if strength.units >= _FEWEST_TO_NARROW
                else len(pool),
                comes_first=standing.comes_first,
                pool=number,
                rank_by_sample=tuple(by_sample[standing.name]),
                rank_by_order=tuple(by_order[standing.name]),
            )
            for number, pool in enumerate(self._whole.rankings(), start=1)
            for standing in pool
            if (strength := Figure.of(standing.strength))
        }


def samples_and_orders(case: PlayedCase) -> tuple[int, int]:
    """Return the number of samples and of orders in which a case was judged."""
    trials = itertools.chain.from_iterable(case.trials.values())
    counts = [_judged_in(each.parts) for each in trials if each.parts]
    samples, orders = map(max, zip((0, 0), *counts, strict=True))
    return samples, orders


def swaps_in(case: PlayedCase, profile: str) -> Iterator[tuple[float, float]]:
    """Yield the verdicts in both orders, for each pair of answers and each sample."""
    for one, other in itertools.combinations(case.trials, 2):
        for mine, theirs in itertools.product(case.trials[one], case.trials[other]):
            if mine.repeat == theirs.repeat:
                yield from _swaps(mine, theirs, other, profile)


def check_order(swaps: Counter[tuple[float, float]]) -> OrderCheck | None:
    """Return the effect of the order, or `None` if no pair was judged in both orders."""
    effect = order_effect(swaps.elements())
    if effect.consistent is None or effect.first_place_wins is None:
        return None
    return OrderCheck(
        pairs=swaps.total(),
        consistent=effect.consistent.value,
        first_place_wins=effect.first_place_wins.value,
    )


def _ranks(tournaments: Sequence[Tournament]) -> defaultdict[str, list[int]]:
    ranks = defaultdict(list)
    for tournament in tournaments:
        for standing in itertools.chain.from_iterable(tournament.rankings()):
            ranks[standing.name].append(standing.rank)
    return ranks


def _matches(case: PlayedCase, scale: Scale, profile: str) -> Iterator[Match]:
    values = {name: quality_of(trials, profile) for name, trials in case.trials.items()}
    for one, other in itertools.combinations(case.trials, 2):
        mine, theirs = values[one], values[other]
        if mine is None or theirs is None:
            continue
        duels = [each.parts for each in case.trials[one] if isinstance(each.parts, Duels)]
        if shares := [each.rivals[other].share for each in duels if other in each.rivals]:
            yield Match(one, other, statistics.fmean(shares))
        else:
            lead = mine[0] - theirs[0]
            yield Match(one, other, _share(lead if scale.higher_is_better else -lead))


def _share(lead: float) -> float:
    return 0.5 if abs(lead) <= ROUNDING else float(lead > 0)


def _judged_in(parts: Parts) -> tuple[int, int]:
    if isinstance(parts, Scorecard):
        return parts.ratings[-1].sample + 1, parts.ratings[-1].rotation + 1
    return max(len(duel.swaps) for duel in parts.rivals.values()), 2


def _narrowed(case: PlayedCase, narrow: Callable[[Parts, int], Parts], index: int) -> PlayedCase:
    """Return the case with only one of the judge's samples or orders."""
    trials = {
        name: [replace(each, parts=each.parts and narrow(each.parts, index)) for each in own]
        for name, own in case.trials.items()
    }
    return replace(case, trials=trials)


def _one_sample(parts: Parts, sample: int) -> Parts:
    if isinstance(parts, Scorecard):
        return parts.by(rating for rating in parts.ratings if rating.sample == sample)
    return _with_shares(parts, lambda duel: settle_swap(duel.swaps[sample]))


def _one_order(parts: Parts, order: int) -> Parts:
    if isinstance(parts, Scorecard):
        # A case that fewer variants had has fewer rotations, and starts them again.
        rotation = order % _judged_in(parts)[1]
        return parts.by(rating for rating in parts.ratings if rating.rotation == rotation)
    return _with_shares(parts, lambda duel: statistics.median(s.shares[order] for s in duel.swaps))


def _with_shares(duels: Duels, share_in: Callable[[Duel], float]) -> Duels:
    def narrowed(duel: Duel) -> Duel:
        if not duel.swaps or share_by_forfeit(duels.forfeit, duel.forfeit) is not None:
            return duel
        return duel.model_copy(update={"share": share_in(duel)})

    rivals = {name: narrowed(duel) for name, duel in duels.rivals.items()}
    return duels.model_copy(update={"rivals": rivals})


def _swaps(
    one: PlayedTrial, other: PlayedTrial, name: str, profile: str
) -> list[tuple[float, float]]:
    """Return the share of `one` in each sample, when shown first and when shown second."""
    if isinstance(one.parts, Duels) and (duel := one.parts.rivals.get(name)):
        return [(s.shares[duel.first_in], s.shares[1 - duel.first_in]) for s in duel.swaps]
    if not (isinstance(one.parts, Scorecard) and isinstance(other.parts, Scorecard)):
        return []
    card = one.parts.model_copy(update={"forfeit": None})

    def judged(rating: Rating) -> float:
        # Both go on one card, so that only the judge's ratings differ.
        return card.by([rating]).value(profile) or 0.0

    calls = list(zip(one.parts.ratings, other.parts.ratings, strict=False))
    mine_first = [_share(judged(a) - judged(b)) for a, b in calls if a.place == 0 != b.place]
    theirs_first = [_share(judged(a) - judged(b)) for a, b in calls if b.place == 0 != a.place]
    return list(zip(mine_first, theirs_first, strict=False))
