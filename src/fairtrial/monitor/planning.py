"""Check a suite for following, before anything is stored or paid for."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from fairtrial.core.errors import InputError, did_you_mean, missing_extra
from fairtrial.core.monitor import MonitorSettings
from fairtrial.core.threads import is_async
from fairtrial.core.trial import DEFAULT_VARIANT
from fairtrial.core.usercode import load_function
from fairtrial.formats.logs import LogSource
from fairtrial.metrics.lineup import Lineup
from fairtrial.monitor.alerts import Address, address_of
from fairtrial.monitor.parsing import FOLLOWED_FORMATS
from fairtrial.monitor.watch import can_watch
from fairtrial.recording.redaction import Redactor
from fairtrial.runner import provenance
from fairtrial.runner.checks import check_prices
from fairtrial.runner.services import Services, open_services
from fairtrial.runner.suite_secrets import keep_suite_secrets
from fairtrial.store.record import MetricRecord, RunRecord, VariantRecord
from fairtrial.suite.model import Suite


@dataclass(frozen=True, slots=True)
class FollowPlan:
    suite: Suite
    settings: MonitorSettings
    source: LogSource | None
    lineup: Lineup
    services: Services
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
    """Raises `InputError` for whatever would go wrong."""
    keep_suite_secrets(suite)
    _check_sources(suite, settings)
    lineup = _lineup(suite, settings, exact)
    concurrency = concurrency or suite.concurrency
    services = open_services(suite, lineup, concurrency)
    key = "daily_cost"
    try:
        if settings.daily_cost:
            check_prices({}, services.ctx.client, services.ctx.embedder)
        key = "webhook"
        webhook = address_of(settings.webhook) if settings.webhook else None
        key = "redact"
        redactor = _redactor(settings.redact, suite.folder) if settings.redact else None
    except InputError as error:
        problem = error.problem.replace("--max-cost", "daily_cost")
        raise InputError(problem, error.place or suite.place("monitor", key)) from None
    return FollowPlan(
        suite=suite,
        settings=settings,
        source=suite.traces,
        lineup=lineup,
        services=services,
        concurrency=concurrency,
        redactor=redactor,
        webhook=webhook,
        record=_record(suite, settings, lineup, services),
        warnings=tuple(_warnings(suite, settings, lineup, services)),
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


def _lineup(suite: Suite, settings: MonitorSettings, exact: bool) -> Lineup:
    lineup = Lineup(suite.folder, exact=exact)
    for index, listing in enumerate(suite.metrics):
        lineup.add(listing, suite.place("metrics", index))
    if not lineup.for_all:
        raise InputError("there is nothing to watch. Add `metrics:`.", suite.place())
    for name, metric in lineup.by_name.items():
        if "rivals" in metric.definition.needs:
            raise InputError(
                f"{name} compares variants, and a live trace has no rival. Remove it.",
                lineup.places[name],
            )
    for name in settings.sample:
        if name not in lineup.by_name:
            hint = did_you_mean(name, lineup.by_name) or f" It has {', '.join(lineup.by_name)}."
            place = suite.place("monitor", "sample", name)
            raise InputError(f'the suite has no metric "{name}".{hint}', place)
    return lineup


def _redactor(name: str, folder: Path) -> Redactor:
    hook = load_function(name, folder)
    if is_async(hook):
        raise InputError(f"{name} is async. Make it a plain function from text to text.")
    return Redactor(hook)


def _record(
    suite: Suite, settings: MonitorSettings, lineup: Lineup, services: Services
) -> RunRecord:
    return RunRecord(
        variants={DEFAULT_VARIANT: VariantRecord(fingerprint="followed")},
        metrics={
            name: MetricRecord(
                fingerprint=services.fingerprint_of(metric, with_options=True),
                source=metric.source,
                scale=metric.scale,
            )
            for name, metric in lineup.by_name.items()
        },
        judge=services.judge_name,
        notices=tuple(
            f"{name} scores a random {share * 100:g}% of the traces. "
            "The rest pass or fail without it."
            for name, share in settings.sample.items()
            if share < 1
        ),
        **provenance.of_suite(suite, priced=services.priced),
    )


def _warnings(
    suite: Suite, settings: MonitorSettings, lineup: Lineup, services: Services
) -> list[str]:
    warnings = [
        f"{name} is scored and raises no alert, since its range has an open end."
        for name, metric in lineup.by_name.items()
        if not can_watch(metric.scale)
    ]
    if suite.gates:
        warnings.append("Gates are for runs that end, and are left out. Alerts take their place.")
    if settings.daily_cost and not services.priced:
        warnings.append("daily_cost counts only the cost that the judge itself reports.")
    return warnings
