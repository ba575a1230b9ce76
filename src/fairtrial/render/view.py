"""The words and counts of a run's report, worked out once for every format to draw."""

from typing import NamedTuple

from fairtrial.analysis.report import MetricSummary, Report, TrialCounts
from fairtrial.core.numbers import count_of


class Count(NamedTuple):
    number: int
    words: str

    def __str__(self) -> str:
        return f"{self.number:,} {self.words}"


class TrialsView(NamedTuple):
    """One variant's trials, as in `18 of 20 passed (1 timed out, 1 refused)`."""

    headline: str
    others: list[Count]

    def __str__(self) -> str:
        return f"{self.headline} ({listed(self.others)})" if self.others else self.headline


def trials_view(report: Report, variant: str) -> TrialsView:
    """Count a variant's trials. Those that an early stop saved are not counted."""
    trials: TrialCounts = report.variants[variant].trials
    saved = trials.not_run if report.early_stop else 0
    of_all = f"of {trials.total - saved:,}"
    if not report.has_pass_marks:
        headline = f"{trials.ok:,} {of_all} ran"
    else:
        headline = f"{trials.passed:,} {of_all} passed"
        headline += f", {trials.unchecked:,} with no pass mark to meet" if trials.unchecked else ""
    others = _present(
        Count(trials.failed, "ended in a failure"),
        Count(trials.timeout, "timed out"),
        Count(trials.unavailable, "unavailable"),
        Count(trials.not_run - saved, "not run"),
        Count(trials.unscored, "not yet scored"),
        Count(trials.refused, "refused"),
        Count(trials.cut_off, "cut off"),
        Count(trials.cached, "from the cache"),
    )
    return TrialsView(headline, others)


def left_out(metric: MetricSummary) -> list[Count]:
    """Count the trials that are not in a metric's mean."""
    return _present(
        Count(metric.errors, "error" if metric.errors == 1 else "errors"),
        Count(metric.pending, "pending"),
        Count(metric.missing, "missing"),
        Count(metric.not_applicable, "not applicable"),
    )


def cache_note(report: Report) -> str | None:
    """Say how many trials were not played afresh, if any."""
    cached = sum(variant.trials.cached for variant in report.variants.values())
    if not cached:
        return None
    return f"{count_of(cached, 'trial')} came from the cache. To call the target again: --no-cache"


def listed(counts: list[Count]) -> str:
    return ", ".join(map(str, counts))


def _present(*counts: Count) -> list[Count]:
    return [count for count in counts if count.number]
