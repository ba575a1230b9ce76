"""Open each metric's watch, from its stored state or from the suite's baseline."""

from collections.abc import Callable

from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.sides import (
    Side,
    baseline_side,
    counterpart,
    no_such_side,
    split_variant,
    what_changed,
)
from fairtrial.core.case import DEFAULT_VARIANT
from fairtrial.core.errors import InputError, did_you_mean, errors_at
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.numbers import figure
from fairtrial.features.monitor.model import BASELINE_TRACES
from fairtrial.features.monitor.plan import FollowPlan
from fairtrial.features.monitor.watch import Watch, WatchState, can_watch, with_baseline
from fairtrial.store.baselines import is_file_name, read_baseline
from fairtrial.store.monitor import MonitoredRun, recent_values, watch_states
from fairtrial.store.record import MetricRecord
from fairtrial.store.store import Store


def find_baseline(store: Store, plan: FollowPlan) -> Side | None:
    """Return the monitor's baseline, or `None` if it is to be learned from the first traces."""
    if isinstance(given := plan.settings.baseline, int):
        return None
    name, variant = split_variant(given)
    with errors_at(plan.suite.place("monitor", "baseline")):
        named = store.baselines()
        if is_file_name(name) or name in named:
            baseline = named.get(name) or read_baseline(plan.suite.folder / name)
            return baseline_side(baseline, name, variant, against=DEFAULT_VARIANT)
        if not name or not any(run.id.startswith(name) for run in store.runs()):
            raise InputError(
                f'"{name}" is neither a baseline nor the id of a run.{did_you_mean(name, named)} '
                f"Make it one with `fairtrial compare RUN --promote {name}`."
            )
        run = store.find(name)
        variants = list(run.record.variants)
        variant = variant or counterpart(DEFAULT_VARIANT, variants, name)
        if variant not in variants:
            raise no_such_side(name, variant, variants)
        return Side(given, run, variant)


def open_watches(
    monitored: MonitoredRun, plan: FollowPlan, side: Side | None, say: Callable[[str], None]
) -> dict[str, Watch]:
    run, settings = monitored.run, plan.settings
    learn = settings.baseline if isinstance(settings.baseline, int) else BASELINE_TRACES
    stored = {name: WatchState.from_json(state) for name, state in watch_states(run).items()}
    watches, kept = {}, set()
    for name, metric in run.record.metrics.items():
        if not can_watch(metric.scale):
            continue
        source = [side.source.id, side.variant] if side else learn
        ends = [metric.scale.low, metric.scale.high, metric.scale.higher_is_better]
        basis = fingerprint([metric.fingerprint, ends, source])
        if name in stored and stored[name].basis == basis:
            state = stored[name]
            kept.add(name)
        else:
            state = (side and _from_side(side, name, metric, basis, say)) or WatchState(basis=basis)
        most = max(settings.window, state.learned if state.line is None else 0)
        recent = recent_values(run, name, most)
        watches[name] = watch = Watch(
            metric.scale, state, recent, learn=learn, window=settings.window
        )
        say(_standing(name, watch.state, learn))
    with monitored.run.writing():
        for name in stored.keys() - kept:
            monitored.end_alert(name, "reset")
        monitored.save_watches({name: watch.state.to_json() for name, watch in watches.items()})
    return watches


def _from_side(
    side: Side, name: str, metric: MetricRecord, basis: str, say: Callable[[str], None]
) -> WatchState | None:
    problem = what_changed(name, side.metrics.get(name), metric, side.name)
    if not problem:
        # The detector weighs each trace alike, so its line must not pool events.
        scale = metric.scale.model_copy(update={"per_event": False})
        if estimate := Evidence(side.cases(name), scale).estimate():
            return with_baseline(basis, estimate, scale)
    say(f"{side.name} cannot be the baseline of {name}: {problem or 'it has no such score'}.")
    return None


def _standing(name: str, state: WatchState, learn: int) -> str:
    if state.line is None:
        return f"{name} is learning its baseline, and has {state.learned:,} of {learn:,} traces."
    incident = "" if state.calm is None else " An incident is open."
    return (
        f"{name} is watched. Its baseline is {figure(state.baseline)}, "
        f"and its line {figure(state.line)}.{incident}"
    )
