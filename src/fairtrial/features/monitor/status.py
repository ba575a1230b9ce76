"""Report a followed run's status: its traffic, each metric's coverage and window, and alerts."""

from datetime import UTC, datetime

from fairtrial.core.base import Frozen
from fairtrial.features.monitor.watch import WatchState, mean_of
from fairtrial.store import monitor
from fairtrial.store.monitor import Counts, Sampling
from fairtrial.store.record import Alert
from fairtrial.store.spans import count_waiting
from fairtrial.store.stored_run import StoredRun

EVENTS = {
    "unreadable": "Records that could not be read",
    "redaction_failed": "Traces dropped because the redact hook failed",
    "lost_by_recorder": "Recordings that never reached their log",
    "repeated_spans": "Spans that came again, and were dropped",
    "late_spans": "Spans that came after their trace was closed",
    "rootless": "Traces closed without a root span",
    "not_about_models": "Traces with no model or tool span",
}
SCORE_OUTCOMES = ("scored", "not_applicable", "error", "pending")
OUTCOMES = (*SCORE_OUTCOMES, "sampled_out", "capped", "unavailable")


class MetricStatus(Frozen):
    sample: float
    """The share of traces that it is meant to see."""
    covered: float | None
    """The share that it did see, of those that have had their turn."""
    outcomes: dict[str, int]
    """Traces by `OUTCOMES`. With any `capped`, its figures cover only the start of some days."""
    window: int
    """How many values the rolling window holds now."""
    mean: float | None
    low: float | None
    high: float | None
    watched: bool
    learned: int
    """How many values its baseline has, or has so far."""
    baseline: float | None
    line: float | None
    evidence: float
    """How near an alert is, from 0 to 1."""
    firing: bool


class MonitorStatus(Frozen):
    traces: int
    backlog: int
    """Stored, and still to be scored."""
    waiting: int
    """Traces whose spans are still coming."""
    events: dict[str, int]
    """By the keys of `EVENTS`, whose values word them."""
    cost_today_usd: float
    metrics: dict[str, MetricStatus]
    alerts: tuple[Alert, ...]
    """Newest first."""


def today() -> str:
    return datetime.now(UTC).date().isoformat()


def status_of(run: StoredRun) -> MonitorStatus | None:
    """Return a run's status, or `None` if it was not followed. The cost does not grow with it."""
    with run.snapshot():
        sampling = monitor.sampling_of(run)
        if sampling is None:
            return None
        counts, states = monitor.traffic_of(run), monitor.watch_states(run)
        return MonitorStatus(
            traces=counts["", "traces"],
            backlog=counts["", "traces"] - counts["", "done"],
            waiting=count_waiting(run),
            events={name: counts["", name] for name in EVENTS},
            cost_today_usd=monitor.spent_on(run, today())[0].cost_usd,
            metrics={
                name: _metric_status(run, name, sampling, counts, states.get(name))
                for name in run.record.metrics
            },
            alerts=tuple(monitor.alerts_of(run)),
        )


def _metric_status(
    run: StoredRun, name: str, sampling: Sampling, counts: Counts, stored: str | None
) -> MetricStatus:
    state = WatchState.from_json(stored or "{}")
    values = monitor.recent_values(run, name, sampling.window)
    estimate = mean_of(values, run.record.metrics[name].scale)
    seen, done = sum(counts[name, outcome] for outcome in SCORE_OUTCOMES), counts["", "done"]
    return MetricStatus(
        sample=sampling.shares.get(name, 1.0),
        covered=seen / done if done else None,
        outcomes={outcome: counts[name, outcome] for outcome in OUTCOMES},
        window=len(values),
        mean=estimate.value if estimate else None,
        low=estimate.low if estimate else None,
        high=estimate.high if estimate else None,
        watched=stored is not None,
        learned=state.learned,
        baseline=state.baseline,
        line=state.line,
        evidence=state.evidence,
        firing=state.calm is not None,
    )
