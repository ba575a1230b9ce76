"""Check a suite for following, before anything is stored or paid for."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from fairtrial.capture.redaction import Redactor
from fairtrial.core.case import DEFAULT_VARIANT
from fairtrial.core.concurrency import is_async
from fairtrial.core.errors import InputError, did_you_mean, errors_at, missing_extra
from fairtrial.core.usercode import load_function
from fairtrial.features.monitor.alerts import Address, address_of
from fairtrial.features.monitor.intake import FOLLOWED_FORMATS
from fairtrial.features.monitor.model import MonitorSettings
from fairtrial.features.monitor.watch import can_watch
from fairtrial.logs.settings import LogSource
from fairtrial.metrics.metric_set import MetricSet
from fairtrial.runner.checks import check_prices
from fairtrial.runner.judges import JudgeContext, open_judge_context
from fairtrial.runner.record import metric_record, run_record
from fairtrial.runner.suite_secrets import register_suite_secrets
from fairtrial.store.record import RunRecord, VariantRecord
from fairtrial.suite.model import Suite


@dataclass(frozen=True, slots=True)
class FollowPlan:
    suite: Suite
    settings: MonitorSettings
    source: LogSource | None
    metric_set: MetricSet
    services: JudgeContext
    concurrency: int
    redactor: Redactor | None
    webhook: Address | None
    record: RunRecord
    warnings: tuple[str, ...]
    """To say at the start. They are no part of the run."""

    @property
    def logs(self) -> Path | None:
        if self.source is None:
            return None
        return (self.suite.folder / self.source.path.expanduser()).absolute()


def plan_following(
    suite: Suite, settings: MonitorSettings, concurrency: int | None = None, exact: bool = False
) -> FollowPlan:
    """Return the plan for following a suite, or raise `InputError` for bad input."""
    register_suite_secrets(suite)
    _check_sources(suite, settings)
    metric_set = _metric_set(suite, settings, exact)
    concurrency = concurrency or suite.concurrency
    services = open_judge_context(suite, metric_set, concurrency)
    if settings.daily_cost:
        with errors_at(suite.place("monitor", "daily_cost")):
            check_prices({}, services.ctx.client, services.ctx.embedder, cap="daily_cost")
    with errors_at(suite.place("monitor", "webhook")):
        webhook = address_of(settings.webhook) if settings.webhook else None
    with errors_at(suite.place("monitor", "redact")):
        redactor = _redactor(settings.redact, suite.folder) if settings.redact else None
    return FollowPlan(
        suite=suite,
        settings=settings,
        source=suite.traces,
        metric_set=metric_set,
        services=services,
        concurrency=concurrency,
        redactor=redactor,
        webhook=webhook,
        record=_record(suite, settings, metric_set, services),
        warnings=tuple(_warnings(suite, settings, metric_set, services)),
    )


def _check_sources(suite: Suite, settings: MonitorSettings) -> None:
    if suite.cases is not None or suite.named_variants:
        raise InputError(
            "--follow scores live traces, and this suite plays cases. "
            "Give it `traces:` in the place of its cases and targets.",
            suite.place(),
        )
    if suite.traces is None and settings.otlp_port is None:
        raise InputError(
            "there is nothing to follow. Add `traces: PATH`, or `monitor: {otlp_port: 4318}`.",
            suite.place(),
        )
    if suite.traces is not None and (problem := _unfollowable(suite.traces)):
        raise InputError(problem, suite.place("traces"))
    if settings.otlp_port is not None and not (
        find_spec("opentelemetry") and find_spec("opentelemetry.proto")
    ):
        raise missing_extra("Receiving OTLP", "otel")


def _unfollowable(source: object) -> str | None:
    if not isinstance(source, LogSource):
        return "only files can be followed. Give the path of a log, or of a folder of logs."
    if source.format not in FOLLOWED_FORMATS:
        return f"{source.format} logs have no whole trace on a line. Score them without --follow."
    try:
        if "{}\n".encode(source.encoding or "utf-8").endswith(b"{}\n"):
            return None
    except LookupError:
        pass
    return f'a log in "{source.encoding}" cannot be followed. Write it in UTF-8.'


def _metric_set(suite: Suite, settings: MonitorSettings, exact: bool) -> MetricSet:
    metric_set = MetricSet(suite.folder, exact=exact)
    for index, listing in enumerate(suite.metrics):
        metric_set.add(listing, suite.place("metrics", index))
    if not metric_set.for_all:
        raise InputError("there is nothing to watch. Add `metrics:`.", suite.place())
    for name, metric in metric_set.by_name.items():
        if "rivals" in metric.definition.needs:
            raise InputError(
                f"{name} compares variants, and a live trace has no rival. Remove it.",
                metric_set.places[name],
            )
    for name in settings.sample:
        if name not in metric_set.by_name:
            hint = (
                did_you_mean(name, metric_set.by_name)
                or f" It has {', '.join(metric_set.by_name)}."
            )
            place = suite.place("monitor", "sample", name)
            raise InputError(f'the suite has no metric "{name}".{hint}', place)
    return metric_set


def _redactor(name: str, folder: Path) -> Redactor:
    hook = load_function(name, folder)
    if is_async(hook):
        raise InputError(f"{name} is async. Make it a plain function from text to text.")
    return Redactor(hook)


def _record(
    suite: Suite, settings: MonitorSettings, metric_set: MetricSet, services: JudgeContext
) -> RunRecord:
    return run_record(
        suite,
        {DEFAULT_VARIANT: VariantRecord(fingerprint="followed")},
        {name: metric_record(metric, services) for name, metric in metric_set.by_name.items()},
        judge=services.judge_name,
        notices=tuple(
            f"{name} scores a random {share * 100:g}% of the traces. "
            "The rest pass or fail without it."
            for name, share in settings.sample.items()
            if share < 1
        ),
        priced=services.priced,
    )


def _warnings(
    suite: Suite, settings: MonitorSettings, metric_set: MetricSet, services: JudgeContext
) -> list[str]:
    warnings = [
        f"{name} is scored and raises no alert, since its range has an open end."
        for name, metric in metric_set.by_name.items()
        if not can_watch(metric.scale)
    ]
    if suite.gates:
        warnings.append("Gates are for runs that end, and are left out. Alerts take their place.")
    if settings.daily_cost and not services.priced:
        warnings.append("daily_cost counts only the cost that the judge itself reports.")
    return warnings
