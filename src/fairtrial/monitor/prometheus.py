"""A followed run's status in Prometheus's text format."""

from collections.abc import Iterable, Iterator

from fairtrial.core.jsontext import encodable
from fairtrial.monitor.status import MonitorStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Sample = tuple[dict[str, str], float | None]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# Each gauge of a metric: its name, its field of the status, and its help.
_GAUGES = (
    ("coverage_ratio", "covered", "Share of traces that the metric saw."),
    ("window_size", "window", "Values in the rolling window."),
    ("window_mean", "mean", "Mean over the rolling window."),
    ("window_low", "low", "Lower end of the window's 95% interval."),
    ("window_high", "high", "Upper end of the window's 95% interval."),
    ("baseline_mean", "baseline", "Mean of the baseline."),
    ("baseline_line", "line", "The worse end of the baseline's interval."),
    ("alert_evidence", "evidence", "How near an alert is, from 0 to 1."),
    ("alert_firing", "firing", "1 while an incident lasts."),
)


def exposition(suite: str, status: MonitorStatus) -> str:
    """What is unknown has no sample, so that it never reads as zero."""
    lines = []
    for name, about, samples in _families(status):
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP fairtrial_{name} {about}", f"# TYPE fairtrial_{name} {kind}"]
        for own, value in samples:
            labels = {"suite": suite, **own}.items()
            written = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels)
            if value is not None:
                lines.append(f"fairtrial_{name}{{{written}}} {float(value)!r}")
    return encodable("\n".join(lines) + "\n")


def _families(status: MonitorStatus) -> Iterator[tuple[str, str, Iterable[_Sample]]]:
    metrics = status.metrics
    yield "traces_total", "Traces stored.", [({}, status.traces)]
    yield "backlog", "Traces stored and still to be scored.", [({}, status.backlog)]
    yield "waiting", "Traces whose spans are still coming.", [({}, status.waiting)]
    yield "cost_today_usd", "Known cost of scoring this UTC day.", [({}, status.cost_today_usd)]
    events: list[_Sample] = [({"event": name}, count) for name, count in status.events.items()]
    yield "intake_events_total", "What was dropped, repeated or incomplete.", events
    outcomes: list[_Sample] = [
        ({"metric": name, "outcome": outcome}, count)
        for name, metric in metrics.items()
        for outcome, count in metric.outcomes.items()
    ]
    yield "scores_total", "Traces by what a metric made of them.", outcomes
    raised = [alert.metric for alert in status.alerts]
    yield "alerts_total", "Incidents.", [({"metric": name}, raised.count(name)) for name in metrics]
    for gauge, field, about in _GAUGES:
        yield gauge, about, [({"metric": name}, getattr(metrics[name], field)) for name in metrics]
