"""Compute each variant's figures, its leads and savings over the others, and the Pareto front.

The cases of a group must come together.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.core.score import Scale
from fairtrial.features.leaderboard.cases import (
    PlayedCase,
    PlayedTrial,
    cards_in,
    mean_by_name,
    quality_of,
    spend_of,
)
from fairtrial.features.leaderboard.model import SPENDS, Entry, Figure, Place, Spend
from fairtrial.stats.means import ByUnit, Groups, estimate_mean
from fairtrial.stats.paired import estimate_difference, snap_to_zero
from fairtrial.stats.ranking import pareto_front
from fairtrial.stats.significance import ALPHA, mcnemar

_AMOUNT = Scale(low=0, high=None)


class EntryTally:
    """Accumulates one variant's figures, case by case."""

    def __init__(self, scale: Scale | None, profile: str) -> None:
        self._scale, self._profile = scale, profile
        self._cases = self._trials = self._failures = self._unscored = 0
        self._quality, self._reliability = ByUnit(together=True), ByUnit(together=True)
        self._spent = {spend: ByUnit(together=True) for spend in SPENDS}
        self._categories: defaultdict[str, Groups] = defaultdict(Groups)
        self.has_finished = False

    def add(self, group: str | None, trials: Sequence[PlayedTrial]) -> None:
        failures = sum(each.failed for each in trials)
        self._cases += 1
        self._trials += len(trials)
        self._failures += failures
        self._unscored += sum(each.unscored for each in trials)

        if self._scale and (quality := quality_of(trials, self._profile)):
            weight = quality[1] if self._scale.per_event else 1
            self._quality.add(group, quality[0] * weight, weight)
        for name, value in _categories(trials).items():
            self._categories[name].add(value or 0.0, size=value is not None)

        # A provider that could not be reached says nothing of the variant.
        ok = sum(each.status == "ok" for each in trials)
        if ok or failures:
            self._reliability.add(group, ok / (ok + failures))

        if any(each.finished for each in trials):
            self.has_finished = True
            for spend in list(self._spent):
                if (amount := spend_of(trials, spend)) is None:
                    del self._spent[spend]  # One unknown amount leaves the mean unknown.
                else:
                    self._spent[spend].add(group, amount)

    def entry(self, variant: str, place: Place | None) -> Entry:
        return Entry(
            variant=variant,
            cases=self._cases,
            trials=self._trials,
            failures=self._failures,
            unscored=self._unscored,
            place=place,
            quality=self._mean(self._quality, self._scale) if self._scale else None,
            categories={
                name: values.mean if values.count else None
                for name, values in self._categories.items()
            },
            reliability=self._mean(self._reliability, Scale()),
            cost_usd=self._mean_spent("cost_usd"),
            tokens=self._mean_spent("tokens"),
            latency_ms=self._mean_spent("latency_ms"),
            on_front=False,
        )

    def _mean(self, values: ByUnit, scale: Scale) -> Figure | None:
        binary = self._trials == self._cases and not scale.per_event
        return Figure.of(estimate_mean(values.close(), scale.low, scale.high, binary=binary))

    def _mean_spent(self, spend: Spend) -> Figure | None:
        return self._mean(self._spent[spend], _AMOUNT) if spend in self._spent else None


def entries_of(
    tallies: Mapping[str, EntryTally], places: Mapping[str, Place], scale: Scale | None
) -> tuple[Entry, ...]:
    """Return the entries, best first. Ties keep the given order."""
    entries = [tally.entry(name, places.get(name)) for name, tally in tallies.items()]
    # One that never finished has no cost or time to be beaten on, and must not stay for that.
    eligible = [
        entry
        for entry in entries
        if tallies[entry.variant].has_finished and (entry.quality or not scale)
    ]
    cost = "cost_usd" if all(entry.cost_usd for entry in eligible) else "tokens"
    measures = ("quality", "reliability", cost, "latency_ms")
    points = {e.variant: [_value(getattr(e, measure)) for measure in measures] for e in eligible}
    front = pareto_front(points, [not scale or scale.higher_is_better, True, False, False])
    entries = [entry.model_copy(update={"on_front": entry.variant in front}) for entry in entries]
    return tuple(sorted(entries, key=_standing))


def _standing(entry: Entry) -> tuple[float, ...]:
    place = (entry.place.pool, entry.place.rank) if entry.place else (math.inf, math.inf)
    return (*place, -(_value(entry.reliability) or 0))


def _value(figure: Figure | None) -> float | None:
    return None if figure is None else figure.value


def _categories(trials: Sequence[PlayedTrial]) -> dict[str, float | None]:
    """Return each category's mean over the repeats. A forfeit has 0 in every known category."""
    return mean_by_name(
        {name: value and 0.0 if card.forfeit else value for name, value in card.categories.items()}
        for card in cards_in(trials)
    )


class Lead(NamedTuple):
    """One variant's lead over another, with every missing score counted against the first."""

    units: Groups
    low: float | None
    """The lower end of its interval, if it has one that can be trusted."""


@dataclass(slots=True)
class _Paired:
    differences: ByUnit = field(default_factory=lambda: ByUnit(together=True))
    cases: int = 0
    largest: float = 0.0
    """The size of the largest value on either side."""
    theirs: float = 0.0
    """The sum of the other's values."""


class Leads:
    """Accumulates each variant's quality against each other's, by one profile's weights."""

    def __init__(self, scale: Scale, profile: str) -> None:
        self._scale, self._profile = scale, profile
        self._pairs: defaultdict[tuple[str, str], _Paired] = defaultdict(_Paired)
        self._cases_valued: Counter[str] = Counter()
        self._unscored: set[str] = set()
        self.finishers: set[str] = set()
        """The variants that finished some trial that has a value."""

    def add(self, case: PlayedCase) -> None:
        scale, profile = self._scale, self._profile
        at_worst, at_best = {}, {}
        for name, own in case.trials.items():
            at_worst[name] = at_best[name] = quality_of(own, profile, scale.worst)
            if any(each.unscored for each in own):
                self._unscored.add(name)
                at_best[name] = quality_of(own, profile, scale.best)
            self._cases_valued[name] += at_best[name] is not None
            if name not in self.finishers and any(
                each.finished and each.quality(profile) is not None for each in own
            ):
                self.finishers.add(name)

        sign = 1 if scale.higher_is_better else -1
        for one, other in itertools.permutations(case.trials, 2):
            if (mine := at_worst[one]) and (theirs := at_best[other]):
                pair = self._pairs[one, other]
                weight = (mine[1] + theirs[1]) / 2 if scale.per_event else 1
                lead = snap_to_zero(sign * (mine[0] - theirs[0]))
                pair.differences.add(case.group, lead * weight, weight)
                pair.cases += 1
                pair.largest = max(pair.largest, abs(mine[0]), abs(theirs[0]))

    def of(self, one: str, other: str, confidence: float) -> Lead:
        pair, scale = self._pairs[one, other], self._scale
        units = pair.differences.close()
        estimate = estimate_difference(units, scale, confidence, largest=pair.largest)
        could_be_anything = (scale.worst is None and one in self._unscored) or (
            scale.best is None and other in self._unscored
        )
        # A variant must not qualify by skipping most of the cases.
        skipped_most = 2 * pair.cases < self._cases_valued[other]
        return Lead(
            units, None if not estimate or could_be_anything or skipped_most else estimate.low
        )


class Savings:
    """Accumulates each variant's spending against each other's, where both finished."""

    def __init__(self) -> None:
        self._pairs: defaultdict[tuple[str, str, Spend], _Paired] = defaultdict(_Paired)

    def add(self, case: PlayedCase) -> None:
        for spend in SPENDS:
            amounts = ((name, spend_of(own, spend)) for name, own in case.trials.items())
            known = [(name, amount) for name, amount in amounts if amount is not None]
            for (one, mine), (other, theirs) in itertools.permutations(known, 2):
                pair = self._pairs[one, other, spend]
                pair.differences.add(case.group, snap_to_zero(theirs - mine))
                pair.theirs += theirs

    def of(self, one: str, other: str, spend: Spend) -> tuple[float, bool]:
        """The share of the other's spending that one saves, and whether it is beyond chance."""
        pair = self._pairs[one, other, spend]
        units = pair.differences.close()
        estimate = estimate_mean(units, None, None)
        if estimate is None or not pair.theirs:
            return 0.0, False
        # There is no interval when every unit saved the same, and then only their number tells.
        is_sure = mcnemar(units.count, 0) < ALPHA if estimate.low is None else estimate.low > 0
        return units.total / pair.theirs, is_sure
