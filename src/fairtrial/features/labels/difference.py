"""Correct a comparison for its judge, with random labels on the same cases of both sides.

A judge may favour one side, so each side's error is measured, and neither is assumed to cancel.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from operator import attrgetter
from statistics import fmean

from fairtrial.analysis.comparison import Comparison, CorrectedDifference, finding_of
from fairtrial.analysis.sides import Side, join_cases, why_unpaired
from fairtrial.core.errors import InputError
from fairtrial.features.labels.correction import (
    FEWEST_LABELS,
    RandomLabels,
    estimate_from_units,
    judged_in,
    mean_of,
    random_labels,
)
from fairtrial.stats.paired import difference_range
from fairtrial.store.labels import labels_of, values_by_trace
from fairtrial.store.queues import Candidate, in_plan_order
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun


class _LabelledSide:
    """One side's judged trials of one metric, with their labels."""

    def __init__(self, side: Side, run: StoredRun, metric: str) -> None:
        self.side, self.run, self._metric = replace(side, source=run), run, metric
        self.values = values_by_trace(labels_of(run, metric))
        self._is_judged = judged_in(run, metric)

    def case_means(self) -> dict[int, tuple[str, float]]:
        """Return each judged case's unit and mean score, by position."""
        judged = filter(self._is_judged, in_plan_order(self.run, self._metric, self.side.variant))
        cases = (list(own) for _, own in itertools.groupby(judged, attrgetter("slot.position")))
        return {own[0].slot.position: (own[0].unit, mean_of(own)) for own in cases}

    def labels_at(self, positions: set[int]) -> RandomLabels | None:
        def is_wanted(trial: Candidate) -> bool:
            return trial.slot.position in positions and self._is_judged(trial)

        return random_labels(self.run, self._metric, self.side.variant, self.values, is_wanted)


def with_corrections(compared: Iterable[tuple[Comparison, Side, Side]]) -> list[Comparison]:
    """Return the comparisons, each corrected by the labels of its baseline and its variant."""
    return list(itertools.starmap(_corrected, compared))


def _corrected(comparison: Comparison, baseline: Side, variant: Side) -> Comparison:
    """Return a comparison with `corrected`, or with `not_corrected` if its labels fall short."""
    if not comparison.pairs:
        return comparison
    with ExitStack() as stack:
        runs = [_run_of(side, stack) for side in (baseline, variant)]
        sides = [
            _LabelledSide(side, run, comparison.metric)
            for side, run in zip((baseline, variant), runs, strict=True)
            if run
        ]
        found: CorrectedDifference | str | None
        if not any(side.values for side in sides):
            found = None
        elif len(sides) < 2:
            found = "the baseline's run, whose answers need labels too, is not in this store"
        else:
            found = _correct(comparison, *sides)
    key = "not_corrected" if isinstance(found, str) else "corrected"
    return comparison.model_copy(update={key: found})


def _run_of(side: Side, stack: ExitStack) -> StoredRun | None:
    """Return a side's run. For a baseline that is the run it came from, if that is still stored."""
    if isinstance(side.source, StoredRun):
        return side.source
    if side.store is not None:
        with suppress(InputError):
            return stack.enter_context(Store(side.store)).find(side.source.record.run)
    return None


def _correct(
    comparison: Comparison, before: _LabelledSide, after: _LabelledSide
) -> CorrectedDifference | str | None:
    """Return the corrected difference, or why there is none, or `None` if no label bears on it."""
    differences: dict[str, list[float]] = defaultdict(list)
    units: tuple[dict[int, str], dict[int, str]] = {}, {}
    for was_at, now_at, unit, difference in _judged_pairs(before, after, comparison.metric):
        differences[unit].append(difference)
        units[0][was_at] = units[1][now_at] = unit

    was, now = before.labels_at(set(units[0])), after.labels_at(set(units[1]))
    if was is None or now is None or not (was.given or now.given):
        return None
    if before.side.alpha or after.side.alpha:
        return "a run that stopped early leans towards its verdict. Compare whole runs"
    for side, own in ((before.side, was), (after.side, now)):
        if own.refused:
            return f"in {side.name}, {own.refused}"

    old, new = _by_unit(was, units[0]), _by_unit(now, units[1])
    drawn = {
        index: (new[unit][0] - old[unit][0], new[unit][1] - old[unit][1])
        for index, unit in enumerate(differences)
        if unit in old and unit in new
    }
    if len(drawn) < FEWEST_LABELS:
        return (
            f"it takes random labels on {FEWEST_LABELS} of the same cases of both sides, and there "
            f"are {len(drawn)}. Draw both samples with the same --seed"
        )
    low, high = difference_range(comparison.scale)
    assert low is not None and high is not None
    means, sizes = list(map(fmean, differences.values())), list(map(len, differences.values()))
    estimate = estimate_from_units(means, sizes, drawn, low, high)
    assert estimate and estimate.low is not None and estimate.high is not None
    return CorrectedDifference(
        difference=estimate.value,
        low=estimate.low,
        high=estimate.high,
        finding=finding_of(estimate.low, estimate.high, comparison.scale),
        labelled=len(drawn),
    )


def _judged_pairs(
    before: _LabelledSide, after: _LabelledSide, metric: str
) -> Iterator[tuple[int, int, str, float]]:
    """Yield each judged pair's two positions, its unit, and the judge's difference."""
    old, new = before.case_means(), after.case_means()
    for was, now in join_cases(before.side, after.side, metric):
        is_paired = why_unpaired(was, now) is None
        if was and now and is_paired and was.position in old and now.position in new:
            unit, value = new[now.position]
            yield was.position, now.position, unit, value - old[was.position][1]


def _by_unit(found: RandomLabels, units: dict[int, str]) -> dict[str, tuple[float, float]]:
    """Return the mean label and the mean score of each unit's labelled trials."""
    trials: dict[str, list[Candidate]] = defaultdict(list)
    for trial in sorted(found.labels):
        trials[units[trial.slot.position]].append(trial)
    return {unit: (mean_of(own, found.labels), mean_of(own)) for unit, own in trials.items()}
