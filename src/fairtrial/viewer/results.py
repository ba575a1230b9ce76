"""What a run came to, for its page in the viewer and for its exported file."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fairtrial.analysis.overview import Overview, overview_of
from fairtrial.analysis.report import Report
from fairtrial.features.labels.summary import LabelSummary, summarise_labels
from fairtrial.features.leaderboard.model import Leaderboard
from fairtrial.features.leaderboard.result import leaderboard_of, quality_metric
from fairtrial.features.monitor.status import EVENTS, status_of
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.render.comparison import repeats_sections
from fairtrial.render.run import banner, state_lines
from fairtrial.render.view import trials_view
from fairtrial.store.queries import count_done
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.summaries import cached_summary

# A pass over a run serves for this many times as long as it took, however many pages are open.
_REST = 20
_CHEAP_SECONDS = 0.2


class Standing(NamedTuple):
    overview: Overview
    progress: tuple[int, int] | None = None
    """While it runs: how many trials are scored, and how many are planned."""
    as_of: float | None = None
    """When it was worked out, if later pages are to show it too."""


@dataclass(slots=True)
class _Latest:
    standing: Standing | None = None
    until: float = 0.0
    working: threading.Lock = field(default_factory=threading.Lock)


_latest: defaultdict[tuple[Path, str], _Latest] = defaultdict(_Latest)


def standing_of(run: StoredRun) -> Standing:
    """Up to date once the run has ended, and while a pass over it is cheap."""
    key = run.store_path, run.id
    if run.state != "running":
        _latest.pop(key, None)
        return Standing(overview_of(run))
    latest = _latest[key]
    with latest.working:
        if latest.standing is None or time.monotonic() >= latest.until:
            now, began = time.time(), time.thread_time()
            standing = Standing(overview_of(run), count_done(run))
            cost = time.thread_time() - began
            if cost < _CHEAP_SECONDS:
                return standing
            latest.standing = standing._replace(as_of=now)
            latest.until = time.monotonic() + _REST * cost
        return latest.standing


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
    return cached_summary(
        run, "labels", LabelSummary, lambda: summarise_labels(run), reads_labels=True
    )


def kept_leaderboard(run: StoredRun, profile: str = DEFAULT_PROFILE) -> Leaderboard | None:
    """`None` if the run has one variant, or nothing that measures quality."""

    def work_out() -> Leaderboard:
        leaderboard = leaderboard_of(run, profile=profile)
        assert leaderboard is not None
        return leaderboard

    if len(run.record.variants) < 2 or quality_metric(run.record) is None:
        return None
    return cached_summary(run, f"leaderboard for {profile}", Leaderboard, work_out)
