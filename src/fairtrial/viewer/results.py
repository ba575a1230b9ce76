"""What a run came to, for its page in the viewer and for its exported file."""

from typing import Any

from fairtrial.analysis.labels import LabelSummary, summarise_labels
from fairtrial.analysis.leaderboard.model import Leaderboard
from fairtrial.analysis.leaderboard.result import leaderboard_of, quality_metric
from fairtrial.analysis.report import Report
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.monitor.status import EVENTS, status_of
from fairtrial.render.comparison import repeats_sections
from fairtrial.render.conclusion import banner, state_lines
from fairtrial.render.view import trials_view
from fairtrial.store.run import StoredRun
from fairtrial.store.summaries import kept
from fairtrial.viewer.live import standing_of


def results_of(run: StoredRun, report: Report | None = None) -> dict[str, Any]:
    """The values of `parts/results.html`."""
    overview, progress, as_of = standing_of(run)
    report = report or overview.report
    marked = report.has_pass_marks
    repeats = {name: own.repeats for name, own in report.variants.items() if own.repeats and marked}
    return {
        "run": run,
        "overview": overview,
        "report": report,
        "banner": banner(report),
        "state_lines": list(state_lines(run, report)),
        "trials_by_variant": {name: trials_view(report, name) for name in report.variants},
        "marked": marked,
        "progress": progress,
        "as_of": as_of,
        "repeats": [block for section in repeats_sections(repeats) for block in section],
        "corrections": report.corrected,
        "traffic": status_of(run),
        "events": EVENTS,
    }


def labels_summary(run: StoredRun) -> LabelSummary:
    return kept(run, "labels", LabelSummary, lambda: summarise_labels(run), reads_labels=True)


def kept_leaderboard(run: StoredRun, profile: str = DEFAULT_PROFILE) -> Leaderboard | None:
    """`None` if the run has one variant, or nothing that measures quality."""

    def work_out() -> Leaderboard:
        leaderboard = leaderboard_of(run, profile=profile)
        assert leaderboard is not None
        return leaderboard

    if len(run.record.variants) < 2 or quality_metric(run.record) is None:
        return None
    return kept(run, f"leaderboard for {profile}", Leaderboard, work_out)
