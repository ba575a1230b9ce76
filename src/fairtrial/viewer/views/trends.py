"""Each metric of one suite over time."""

import itertools
from collections import Counter
from collections.abc import Sequence

from fairtrial.analysis.trends import trends_of
from fairtrial.store.stored_run import StoredRun
from fairtrial.viewer.charts import close_axis
from fairtrial.viewer.request import Page, PageRequest
from fairtrial.viewer.views.runs import matching_runs

MOST_RUNS = 30


def show(request: PageRequest) -> Page:
    runs, choices = matching_runs(request)
    suite = request.text("suite") or _first_with_a_trend(runs)
    finished = [run for run in runs if run.record.suite == suite and run.state == "finished"]
    shown = finished[:MOST_RUNS][::-1]
    metrics = []
    for _, group in itertools.groupby(trends_of(shown), key=lambda trend: trend.metric):
        trends = list(group)
        summaries = (point.summary for trend in trends for point in trend.points)
        metrics.append((close_axis(summaries), trends))
    return Page(
        "trends.html",
        {
            "suite": suite,
            "choices": choices,
            "runs": shown,
            "earlier": len(finished) - len(shown),
            "metrics": metrics,
            "places": {run.id: 100 * (at + 0.5) / len(shown) for at, run in enumerate(shown)},
        },
    )


def _first_with_a_trend(runs: Sequence[StoredRun]) -> str:
    """Return the newest suite that has two finished runs, or else the newest suite."""
    finished = Counter(run.record.suite for run in runs if run.state == "finished")
    return max((run.record.suite for run in runs), key=lambda each: finished[each] > 1, default="")
