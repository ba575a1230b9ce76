"""Follow each metric over a suite's runs, and compare each run with the previous run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fairtrial.analysis.compare import Comparison, compare_sides
from fairtrial.analysis.overview import overview_of
from fairtrial.analysis.report import MetricSummary, sides_of
from fairtrial.core.base import Frozen
from fairtrial.core.score import Scale
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.summaries import cached_summary


class Point(NamedTuple):
    run: StoredRun
    summary: MetricSummary
    before: StoredRun | None
    """The last earlier run that has this variant."""
    change: Comparison | None
    """The change from `before` to this run, paired by case."""


class Trend(NamedTuple):
    metric: str
    variant: str
    scale: Scale
    points: list[Point]


class _Changes(Frozen):
    comparisons: tuple[Comparison, ...]


def trends_of(runs: Sequence[StoredRun]) -> list[Trend]:
    """Return a trend for each metric and variant. Give the runs oldest first."""
    points: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    scales: dict[str, Scale] = {}
    last: dict[str, StoredRun] = {}
    for run in runs:
        report = overview_of(run).report
        scales |= report.scales
        for variant, own in report.variants.items():
            before = last.get(variant)
            changes = _changes(before, run, variant) if before else {}
            for metric, summary in own.metrics.items():
                if summary.value is not None:
                    points[metric][variant].append(Point(run, summary, before, changes.get(metric)))
            last[variant] = run
    return [
        Trend(metric, variant, scales[metric], own)
        for metric, variants in points.items()
        for variant, own in variants.items()
    ]


def _changes(before: StoredRun, run: StoredRun, variant: str) -> dict[str, Comparison]:
    def compare() -> _Changes:
        sides = sides_of(before)[variant], sides_of(run)[variant]
        return _Changes(comparisons=tuple(compare_sides([sides])))

    name = f"{variant} against {before.id}"
    changes = cached_summary(run, name, _Changes, compare, against=before)
    return {each.metric: each for each in changes.comparisons}
