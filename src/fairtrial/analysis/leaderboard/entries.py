"""Each variant's own figures on a board, and which variants are on its Pareto front."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fairtrial.analysis.leaderboard.cases import PlayedTrial, quality_of, spend_of
from fairtrial.analysis.leaderboard.model import SPENDS, Entry, Figure, Place, Spend
from fairtrial.analysis.leaderboard.profiles import cards_in, mean_by_name
from fairtrial.core.score import Scale
from fairtrial.stats.means import ByUnit, Groups, estimate_mean
from fairtrial.stats.pareto import pareto_front

_AMOUNT = Scale(low=0, high=None)


class EntryTally:
    """Takes one variant's cases, with those of a group together."""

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
    """Best first, and equals in the order given."""
    entries = [tally.entry(name, places.get(name)) for name, tally in tallies.items()]
    # One that never finished has no cost or time to be beaten on, and must not stay for that.
    able = [
        entry
        for entry in entries
        if tallies[entry.variant].has_finished and (entry.quality or not scale)
    ]
    cost = "cost_usd" if all(entry.cost_usd for entry in able) else "tokens"
    measures = ("quality", "reliability", cost, "latency_ms")
    points = {e.variant: [_value(getattr(e, measure)) for measure in measures] for e in able}
    front = pareto_front(points, [not scale or scale.higher_is_better, True, False, False])
    entries = [entry.model_copy(update={"on_front": entry.variant in front}) for entry in entries]
    return tuple(sorted(entries, key=_standing))


def _standing(entry: Entry) -> tuple[float, ...]:
    place = (entry.place.pool, entry.place.rank) if entry.place else (math.inf, math.inf)
    return (*place, -(_value(entry.reliability) or 0))


def _value(figure: Figure | None) -> float | None:
    return None if figure is None else figure.value


def _categories(trials: Sequence[PlayedTrial]) -> dict[str, float | None]:
    """The mean of the repeats. A forfeit has 0 in every category that is known."""
    return mean_by_name(
        {name: value and 0.0 if card.forfeit else value for name, value in card.categories.items()}
        for card in cards_in(trials)
    )
