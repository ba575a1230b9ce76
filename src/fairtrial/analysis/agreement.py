"""Measure how far two raters agree: a judge with people, or two people."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from fairtrial.analysis.evidence import Interval, Rate
from fairtrial.core.base import Frozen
from fairtrial.core.score import Scale, Score
from fairtrial.stats.agreement import cohen_kappa, confusion_matrix, spearman
from fairtrial.stats.means import ByUnit, Estimate, Groups, estimate_mean
from fairtrial.stats.paired import difference_range

_MOST_LEVELS = 11
# A third typed as 0.33 is still a third.
_NEAR_A_LEVEL = 0.005


class Rating(NamedTuple):
    """Two raters' values for one item. Items that share a `unit` are not independent evidence."""

    label: float
    verdict: float
    unit: Hashable


class Agreement(Frozen):
    """How far two raters agree. A figure is `None` where it does not suit the values."""

    compared: int
    agreed: Rate | None = None
    kappa: Interval | None = None
    """Quadratically weighted, on a scale of more than two levels."""
    levels: tuple[str, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """A row for each level of the label, and a column for each of the verdict."""
    sensitivity: Rate | None = None
    """Of what is labelled a pass, how much the verdict passes."""
    specificity: Rate | None = None
    """Of what is labelled a fail, how much the verdict fails."""
    rank_correlation: Interval | None = None
    mean_difference: Interval | None = None
    """Verdict minus label."""


class Levels(NamedTuple):
    """The classes in which two raters' values are compared. A/B verdicts have no `scale`."""

    names: tuple[str, ...]
    values: tuple[float, ...]
    scale: Scale | None = None

    @property
    def is_pass_fail(self) -> bool:
        return self.names == ("pass", "fail")

    def of(self, value: float) -> str:
        if self.scale and self.is_pass_fail and value not in self.values:
            mark = sum(self.values) / 2 if self.scale.pass_at is None else self.scale.pass_at
            marked = self.scale.model_copy(update={"pass_at": mark})
            return "pass" if marked.passes(Score(status="scored", value=value)) else "fail"
        distances = [abs(level - value) for level in self.values]
        return self.names[distances.index(min(distances))]


PAIR_LEVELS = Levels(("A", "tie", "B"), (1.0, 0.5, 0.0))


def levels_for(ratings: Sequence[Rating], scale: Scale) -> Levels | None:
    """Return pass and fail if the labels are binary, or else the fewest even steps that fit."""
    best, worst = scale.best, scale.worst
    if best is None or worst is None:
        return None
    if {rating.label for rating in ratings} <= {best, worst}:
        return Levels(("pass", "fail"), (best, worst), scale)
    shares = {(value - worst) / (best - worst) for rating in ratings for value in rating[:2]}
    for steps in range(2, _MOST_LEVELS):
        if all(abs(share - round(share * steps) / steps) <= _NEAR_A_LEVEL for share in shares):
            values = tuple(worst + (best - worst) * step / steps for step in range(steps + 1))
            return Levels(tuple(f"{value:.4g}" for value in values), values, scale)
    return None


def agreement_of(ratings: Sequence[Rating], levels: Levels | None) -> Agreement:
    """Return every figure that suits the ratings. Kappa and the rates need `levels`."""
    agreement = _by_level(ratings, levels) if levels else Agreement(compared=len(ratings))
    labels, verdicts = [r.label for r in ratings], [r.verdict for r in ratings]
    if levels is PAIR_LEVELS or (
        levels and levels.is_pass_fail and set(verdicts) <= set(levels.values)
    ):
        return agreement
    low, high = difference_range(levels.scale) if levels and levels.scale else (None, None)
    differences = by_unit((rating.unit, rating.verdict - rating.label) for rating in ratings)
    difference = estimate_mean(differences, low, high, binary=False)
    correlation = spearman(labels, verdicts, independent=_independent(ratings))
    figures = {"rank_correlation": correlation, "mean_difference": difference}
    return agreement.model_copy(update={name: interval_of(own) for name, own in figures.items()})


def rate_of(outcomes: Iterable[tuple[Hashable, bool]]) -> Rate | None:
    """Return the share of (unit, outcome) pairs that are true, or `None` if there are none."""
    units = by_unit(outcomes)
    if (rate := estimate_mean(units, 0, 1)) is None:
        return None
    count, of = round(units.total), round(units.size)
    return Rate(value=rate.value, low=rate.low, high=rate.high, count=count, of=of)


def by_unit(values: Iterable[tuple[Hashable, float]]) -> Groups:
    sums = ByUnit()
    for unit, value in values:
        sums.add(unit, value)
    return sums.close()


def interval_of(estimate: Estimate | None) -> Interval | None:
    if estimate is None:
        return None
    return Interval(value=estimate.value, low=estimate.low, high=estimate.high)


def _independent(ratings: Sequence[Rating]) -> float | None:
    """Return Kish's effective count, supposing the worst: that a unit's ratings are all alike."""
    sizes = Counter(rating.unit for rating in ratings)
    squares = sum(size if unit is None else size**2 for unit, size in sizes.items())
    return len(ratings) ** 2 / squares if ratings else None


def _by_level(ratings: Sequence[Rating], levels: Levels) -> Agreement:
    rows = [(levels.of(label), levels.of(verdict), unit) for label, verdict, unit in ratings]
    names = levels.names
    if levels is PAIR_LEVELS and not any("tie" in row[:2] for row in rows):
        names = ("A", "B")
    table = confusion_matrix((row[0] for row in rows), (row[1] for row in rows), names)
    kappa = cohen_kappa(
        table, weights="quadratic" if levels.scale else None, independent=_independent(ratings)
    )

    def agreed(among: str | None = None) -> Rate | None:
        return rate_of((unit, a == b) for a, b, unit in rows if among in (None, a))

    return Agreement(
        compared=len(rows),
        agreed=agreed(),
        kappa=interval_of(kappa),
        levels=names,
        confusion=tuple(map(tuple, table)),
        sensitivity=agreed("pass"),
        specificity=agreed("fail"),
    )
