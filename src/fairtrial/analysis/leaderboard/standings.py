"""Rank variants by their wins in each case, and see whether samples and orders agree."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fairtrial.analysis.leaderboard.cases import Outcome, PlayedCase, quality_of
from fairtrial.analysis.leaderboard.model import Figure, OrderCheck, Place
from fairtrial.core.score import ROUNDING, Scale
from fairtrial.metrics.rivals.parts import (
    Duel,
    Duels,
    Rating,
    Scorecard,
    settle_swap,
    share_by_forfeit,
)
from fairtrial.stats.ranking import Match, rank_variants
from fairtrial.stats.swap import order_effect

Parts = Scorecard | Duels

# A clean sweep of fewer cases is still likely enough by chance, whatever reweighting them says.
_FEWEST_TO_NARROW = 6


def places_in(cases: Sequence[PlayedCase], scale: Scale, profile: str) -> dict[str, Place]:
    """A place for each variant that met another."""

    def ranks(narrow: Callable[[Parts, int], Parts], count: int) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index in range(count if count > 1 else 0):
            narrowed = (_narrowed(case, narrow, index) for case in cases)
            matches = (match for case in narrowed for match in _matches(case, scale, profile))
            for standing in itertools.chain.from_iterable(rank_variants(matches)):
                found.setdefault(standing.name, []).append(standing.rank)
        return found

    counts = [_samples_and_orders(parts) for case in cases for parts in _parts_in(case)]
    samples, orders = map(max, zip((0, 0), *counts, strict=True))
    by_sample, by_order = ranks(_one_sample, samples), ranks(_one_order, orders)
    pools = rank_variants(match for case in cases for match in _matches(case, scale, profile))
    return {
        standing.name: Place(
            rank=standing.rank,
            strength=strength,
            best_rank=standing.best_rank if strength.units >= _FEWEST_TO_NARROW else 1,
            worst_rank=standing.worst_rank if strength.units >= _FEWEST_TO_NARROW else len(pool),
            comes_first=standing.comes_first,
            pool=number,
            rank_by_sample=tuple(by_sample.get(standing.name, ())),
            rank_by_order=tuple(by_order.get(standing.name, ())),
        )
        for number, pool in enumerate(pools, start=1)
        for standing in pool
        if (strength := Figure.of(standing.strength))
    }


def check_order(cases: Sequence[PlayedCase], profile: str) -> OrderCheck | None:
    """`None` unless a judge saw some pair in both orders."""
    swaps = [
        swap
        for case in cases
        for one, other in itertools.combinations(case.outcomes, 2)
        for mine, theirs in itertools.product(case.outcomes[one], case.outcomes[other])
        if mine.repeat == theirs.repeat
        for swap in _swaps(mine, theirs, other, profile)
    ]
    effect = order_effect(swaps)
    if effect.consistent is None or effect.first_place_wins is None:
        return None
    return OrderCheck(
        pairs=len(swaps),
        consistent=effect.consistent.value,
        first_place_wins=effect.first_place_wins.value,
    )


def _matches(case: PlayedCase, scale: Scale, profile: str) -> Iterator[Match]:
    unit = ("case", case.id) if case.group is None else ("group", case.group)
    values = {name: quality_of(outcomes, profile) for name, outcomes in case.outcomes.items()}
    for one, other in itertools.combinations(case.outcomes, 2):
        mine, theirs = values[one], values[other]
        if mine is None or theirs is None:
            continue
        duels = [each.parts for each in case.outcomes[one] if isinstance(each.parts, Duels)]
        if shares := [each.rivals[other].share for each in duels if other in each.rivals]:
            yield Match(unit, one, other, statistics.fmean(shares))
        else:
            lead = mine[0] - theirs[0]
            yield Match(unit, one, other, _share(lead if scale.higher_is_better else -lead))


def _share(lead: float) -> float:
    return 0.5 if abs(lead) <= ROUNDING else float(lead > 0)


def _parts_in(case: PlayedCase) -> Iterator[Parts]:
    return (each.parts for own in case.outcomes.values() for each in own if each.parts)


def _samples_and_orders(parts: Parts) -> tuple[int, int]:
    if isinstance(parts, Scorecard):
        return parts.ratings[-1].sample + 1, parts.ratings[-1].rotation + 1
    return max(len(duel.swaps) for duel in parts.rivals.values()), 2


def _narrowed(case: PlayedCase, narrow: Callable[[Parts, int], Parts], index: int) -> PlayedCase:
    """The case as it would be had the judge been asked only once, in this way."""
    outcomes = {
        name: [replace(each, parts=each.parts and narrow(each.parts, index)) for each in own]
        for name, own in case.outcomes.items()
    }
    return replace(case, outcomes=outcomes)


def _one_sample(parts: Parts, sample: int) -> Parts:
    if isinstance(parts, Scorecard):
        return parts.by(rating for rating in parts.ratings if rating.sample == sample)
    return _with_shares(parts, lambda duel: settle_swap(duel.swaps[sample]))


def _one_order(parts: Parts, order: int) -> Parts:
    if isinstance(parts, Scorecard):
        # A case that fewer variants had has fewer rotations, and starts them again.
        rotation = order % _samples_and_orders(parts)[1]
        return parts.by(rating for rating in parts.ratings if rating.rotation == rotation)
    return _with_shares(parts, lambda duel: statistics.median(s.shares[order] for s in duel.swaps))


def _with_shares(duels: Duels, share_in: Callable[[Duel], float]) -> Duels:
    def narrowed(duel: Duel) -> Duel:
        if not duel.swaps or share_by_forfeit(duels.forfeit, duel.forfeit) is not None:
            return duel
        return duel.model_copy(update={"share": share_in(duel)})

    rivals = {name: narrowed(duel) for name, duel in duels.rivals.items()}
    return duels.model_copy(update={"rivals": rivals})


def _swaps(one: Outcome, other: Outcome, name: str, profile: str) -> list[tuple[float, float]]:
    """For each sample, the share of `one` when it was shown first, and when `other` was."""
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
