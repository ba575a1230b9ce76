"""Sum up how each variant stands against each other one, in quality and in what it spends.

The cases of a group must come together.
"""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.analysis.leaderboard.cases import PlayedCase, quality_of, spend_of
from fairtrial.analysis.leaderboard.model import SPENDS, Spend
from fairtrial.core.score import Scale
from fairtrial.stats.means import ByUnit, Groups, estimate_mean
from fairtrial.stats.paired import estimate_difference, without_dust
from fairtrial.stats.significance import ALPHA, mcnemar


class Lead(NamedTuple):
    """By how much one variant is better than another, were every missing score against it."""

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
    """Each variant's quality against each other's, by one profile's weights."""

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
                lead = without_dust(sign * (mine[0] - theirs[0]))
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
        # A variant must not qualify by sitting out most of the cases.
        sat_out = 2 * pair.cases < self._cases_valued[other]
        return Lead(units, None if not estimate or could_be_anything or sat_out else estimate.low)


class Savings:
    """What each variant spends against each other, in the cases that both finished."""

    def __init__(self) -> None:
        self._pairs: defaultdict[tuple[str, str, Spend], _Paired] = defaultdict(_Paired)

    def add(self, case: PlayedCase) -> None:
        for spend in SPENDS:
            amounts = ((name, spend_of(own, spend)) for name, own in case.trials.items())
            known = [(name, amount) for name, amount in amounts if amount is not None]
            for (one, mine), (other, theirs) in itertools.permutations(known, 2):
                pair = self._pairs[one, other, spend]
                pair.differences.add(case.group, without_dust(theirs - mine))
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
