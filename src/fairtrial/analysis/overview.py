"""All that a run's first page shows, worked out once and kept in the store."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from fairtrial.analysis.histogram import Bin, histogram
from fairtrial.analysis.report import MetricSummary, Report, report_on, sides_of, summary_of
from fairtrial.analysis.sides import slices_of
from fairtrial.core.frozen import Frozen
from fairtrial.store.browsing import count_cases
from fairtrial.store.run import StoredRun
from fairtrial.store.summaries import kept
from fairtrial.store.tallies import cases_of

MOST_SLICES = 50
_CASES_SAMPLED = 200
_LONGEST_SLICE_NAME = 80


class Overview(Frozen):
    report: Report
    histograms: dict[str, dict[str, list[Bin]]]
    """By metric, and then by variant."""
    kinds: dict[str, int]
    """How many cases are failed, errored, and so on; only the kinds that this run can have."""

    def summaries(self, metric: str) -> list[MetricSummary]:
        return [variant.metrics[metric] for variant in self.report.variants.values()]


class Slice(Frozen):
    value: str
    cases: int
    metrics: dict[str, dict[str, MetricSummary]]
    """By metric, and then by variant."""


class Slices(Frozen):
    key: str
    slices: tuple[Slice, ...]
    """The largest."""
    left_out: int

    def summaries(self, metric: str) -> list[MetricSummary]:
        return [own for each in self.slices for own in each.metrics[metric].values()]


def keep_overview(run: StoredRun, report: Report) -> None:
    """Call this once a run has ended, with the run as looked up again and its final report."""
    kept(run, "overview", Overview, lambda: _overview(run, report), reads_labels=True)


def overview_of(run: StoredRun) -> Overview:
    """From the store if it was kept, and no label or resume has changed the run since."""

    def work_out() -> Overview:
        return _overview(run, report_on(run))

    return kept(run, "overview", Overview, work_out, reads_labels=True)


def share_covered(metric: MetricSummary, trials: int) -> float | None:
    """The share of trials that a metric was given, where it was sampled or only some list it."""
    given = metric.scored + metric.not_applicable + metric.errors + metric.pending + metric.missing
    return given / trials if given < trials else None


def slice_keys(run: StoredRun) -> list[str]:
    """The keys under which the first cases have short values that some of them share."""
    values: dict[str, list[str]] = defaultdict(list)
    for _, case in itertools.islice(cases_of(run), _CASES_SAMPLED):
        for key in dict.fromkeys(("tags", "group", *case.metadata, *case.fields)):
            values[key] += case.values_of(key)
    return [
        key
        for key, seen in values.items()
        if key != "answer"
        and len(set(seen)) < len(seen)
        and max(map(len, seen)) <= _LONGEST_SLICE_NAME
    ]


def slices_by(run: StoredRun, key: str) -> Slices:
    """Each metric on the cases that have each value under a key."""
    return kept(run, f"slices by {key}", Slices, lambda: _slices(run, key))


def _overview(run: StoredRun, report: Report) -> Overview:
    return Overview(
        report=report,
        histograms={
            metric: {variant: histogram(run, variant, metric) for variant in report.variants}
            for metric in report.scales
        },
        kinds=_kinds(run, report),
    )


def _kinds(run: StoredRun, report: Report) -> dict[str, int]:
    """The report often shows that there are none of a kind, which saves a pass over the run."""
    variants = report.variants.values()
    metrics = [metric for variant in variants for metric in variant.metrics.values()]
    some_failed = any(own.trials.passed < own.trials.total for own in variants)
    some_broke = any(own.trials.ok < own.trials.total for own in variants)
    # With no pass mark, "0 failed" would read as good news.
    may_have = {"failed": some_failed} if report.has_pass_marks else {}
    may_have["errored"] = some_broke or any(metric.errors for metric in metrics)
    if "failed" in may_have and len(variants) > 1:
        may_have["changed"] = some_failed
    if "failed" in may_have and any(own.repeats for own in variants):
        may_have["flaky"] = some_failed
    if any(metric.pending for metric in metrics):
        may_have["pending"] = True
    return {kind: count_cases(run, kind) if maybe else 0 for kind, maybe in may_have.items()}


def _slices(run: StoredRun, key: str) -> Slices:
    found, sides = slices_of(run, key), sides_of(run)

    def summarised(value: str, positions: Sequence[int]) -> Slice:
        metrics = {
            metric: {name: summary_of(sides[name].within(positions), metric) for name in sides}
            for metric in run.record.metrics
        }
        return Slice(value=value, cases=len(positions), metrics=metrics)

    largest = tuple(itertools.starmap(summarised, itertools.islice(found.items(), MOST_SLICES)))
    return Slices(key=key, slices=largest, left_out=len(found) - len(largest))
