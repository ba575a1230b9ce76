"""The parts of a side-by-side score, and the arithmetic that reads them."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Self

from fairtrial.core.base import Frozen
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE, MEASURES, Weights
from fairtrial.stats.agreement import combine_orders

Criteria = dict[str, dict[str, float | None]]
"""By category. A value is `None` where it could not be measured."""


class Rating(Frozen):
    """What the judge made of one attempt in one call."""

    sample: int
    rotation: int
    place: int
    """Where the attempt was shown, counting from 0."""
    reason: str
    criteria: dict[str, float]


class Scorecard(Frozen):
    """The parts of a `comparative` score."""

    criteria: Criteria
    profiles: dict[str, Weights]
    ratings: tuple[Rating, ...]
    forfeit: str | None
    """Why its value is 0, whatever the judge made of it."""

    @property
    def categories(self) -> dict[str, float | None]:
        return {name: mean_of_known(values.values()) for name, values in self.criteria.items()}

    def value(self, profile: str = DEFAULT_PROFILE) -> float | None:
        """Return the weighted total. If the rubric lacks the profile, the usual weights apply."""
        return 0.0 if self.forfeit else weighted_total(self.categories, self.weights(profile))

    def weights(self, profile: str) -> Weights:
        return self.profiles.get(profile) or self.profiles[DEFAULT_PROFILE]

    def values_alone(self) -> list[float]:
        """Return the value that each rating would give alone."""
        return [self.by([rating]).value() or 0.0 for rating in self.ratings]

    def typical_reason(self) -> str:
        """Return the judge's reason from the call that came nearest to the value."""
        value = self.value() or 0.0
        distances = [abs(alone - value) for alone in self.values_alone()]
        return self.ratings[distances.index(min(distances))].reason

    def by(self, ratings: Iterable[Rating]) -> Self:
        """Return the scorecard that these ratings alone would make."""
        judged = combine_ratings(ratings)
        criteria: Criteria = {}
        for category, values in self.criteria.items():
            # To stop early is no saving, so a forfeit has 0 wherever speed or cost is scored.
            barred = self.forfeit and not MEASURES.keys().isdisjoint(values)
            rated = {name: 0.0 if barred else judged[name] for name in values if name in judged}
            criteria[category] = values | rated
        return self.model_copy(update={"criteria": criteria})


class Swap(Frozen):
    """One sample's verdicts on a pair: this variant's share of the win in each of the orders."""

    shares: tuple[float, float]
    reasons: tuple[str, str]


class Duel(Frozen):
    """How a variant did against one rival."""

    share: float
    """1 for a win, 0.5 for a tie, 0 for a loss; with forfeits taken into account."""
    first_in: int
    """The order, 0 or 1, in which this variant was shown first."""
    swaps: tuple[Swap, ...]
    """One for each sample; none where the two attempts were the same."""
    forfeit: str | None
    """Why the rival cannot win."""


class Duels(Frozen):
    """The parts of a `pairwise` score."""

    rivals: dict[str, Duel]
    forfeit: str | None


def combine_ratings(ratings: Iterable[Rating]) -> dict[str, float]:
    """Return each criterion's median over samples, each sample being the mean of the rotations."""
    samples: dict[int, list[dict[str, float]]] = {}
    for rating in ratings:
        samples.setdefault(rating.sample, []).append(rating.criteria)
    return {
        name: statistics.median(
            statistics.fmean(each[name] for each in rotations) for rotations in samples.values()
        )
        for name in next(iter(samples.values()))[0]
    }


def settle_swap(swap: Swap) -> float:
    settled = combine_orders(*swap.shares)
    assert settled is not None
    return settled


def share_by_forfeit(own: str | None, rival: str | None) -> float | None:
    """Return the share of the win that forfeits decide, or `None` if neither side forfeits."""
    if own and rival:
        return 0.5
    return 0.0 if own else 1.0 if rival else None


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def weighted_total(categories: Mapping[str, float | None], weights: Weights) -> float | None:
    """Return the weighted mean of the categories. An unknown category is left out."""
    known = [(weights[name], value) for name, value in categories.items() if value is not None]
    weight = math.fsum(weight for weight, _ in known)
    return math.fsum(weight * value for weight, value in known) / weight if weight else None
