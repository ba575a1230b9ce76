"""A followed run's traffic: what each metric covers, its rolling window, and the alerts."""

from datetime import UTC, datetime

from fairtrial.analysis.figures import count_of, figure
from fairtrial.monitor.status import EVENTS, MetricStatus, status_of
from fairtrial.render.blocks import Block, Line, Table
from fairtrial.store.following import Alert
from fairtrial.store.run import StoredRun

_ALERTS_SHOWN = 10


def traffic_blocks(run: StoredRun) -> list[Block]:
    """None for a run that was not followed."""
    status = status_of(run)
    if status is None:
        return []
    header = ["metric", "traffic covered", "recent mean", "of the last", "baseline", "alert"]
    rows = [[name, *_cells(metric)] for name, metric in status.metrics.items()]
    return [
        Line(f"{count_of(status.traces, 'trace')}, of which {status.backlog:,} wait to be scored."),
        Table(header, rows, numbers=header[1:5]),
        *(Line(f"{EVENTS[name]}: {n:,}.", "warning") for name, n in status.events.items() if n),
        *map(_alert_line, status.alerts[:_ALERTS_SHOWN]),
    ]


def _cells(metric: MetricStatus) -> list[str]:
    covered = "–" if metric.covered is None else f"{metric.covered:.1%}"
    if metric.firing:
        alert = "firing"
    else:
        alert = (
            "not watched" if not metric.watched else "learning" if metric.line is None else "none"
        )
    return [covered, figure(metric.mean), f"{metric.window:,}", figure(metric.baseline), alert]


def _alert_line(alert: Alert) -> Line:
    began = datetime.fromtimestamp(alert.started, UTC)
    text = (
        f"{alert.metric} was {figure(alert.window_mean)} against a baseline of "
        f"{figure(alert.baseline)}, from {began:%Y-%m-%d %H:%M} UTC"
    )
    if alert.ending:
        return Line(f"{text}; since {alert.ending}.", "quiet", "Alert:")
    return Line(f"{text}.", "bad", "Alert:")
