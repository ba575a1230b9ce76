"""`fairtrial run --follow`: a log on stderr while it lasts, and the run's report at its end."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from fairtrial.analysis.report import report_on
from fairtrial.analysis.results import EXIT_CODES
from fairtrial.cli.main import print_error
from fairtrial.cli.outputs import refuse_to_overwrite_suite
from fairtrial.cli.session import RunRequest, keeping_stdout_clear, stopping_on_signals
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import AccessDenied, InputError, StoreError
from fairtrial.core.secrets import redact
from fairtrial.features.monitor.model import MonitorSettings
from fairtrial.features.monitor.plan import plan_following
from fairtrial.features.monitor.service import follow
from fairtrial.features.monitor.status import EVENTS, MonitorStatus, status_of
from fairtrial.render.blocks import Line, Section, one_line
from fairtrial.render.run import header, metrics_table
from fairtrial.runner.options import RunOptions, flag
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun


def follow_suite(request: RunRequest, flags: Mapping[str, Any]) -> int:
    """Follow until a signal comes, and return the exit code."""
    suite, chosen, presenter = request.load_suite(), request.options, request.presenter
    ports = {name: port for name, port in flags.items() if name != "follow" and port is not None}
    _refuse_other_flags(chosen, request.dry_run)
    refuse_to_overwrite_suite(presenter.outputs, suite)
    settings = (suite.monitor or MonitorSettings()).model_copy(update=ports)
    started: list[StoredRun] = []
    try:
        with keeping_stdout_clear(), stopping_on_signals():
            plan = plan_following(suite, settings, chosen.concurrency, chosen.exact)
            block_on(follow(plan, request.store, _say, started.append))
    except (KeyboardInterrupt, AccessDenied, StoreError) as error:
        if not started:
            raise
        if not isinstance(error, KeyboardInterrupt):
            print_error(error)
            print_error(StoreError("No trace is lost. Once that is put right, --follow goes on."))
            return EXIT_CODES["inconclusive"]

    with Store(started[0].store_path) as opened:
        run = opened.find(started[0].id)
        report, status = report_on(run), status_of(run)
        assert status is not None
        last = [Line("STOPPED: --follow goes on from here.", "strong")]
        sections = [header(run.record, run.id), metrics_table(report), _traffic(status), last]
        presenter.present(run, report, sections)
    return 0


def _refuse_other_flags(chosen: RunOptions, dry_run: bool) -> None:
    given = chosen.model_dump(exclude_defaults=True, exclude={"concurrency", "exact"})
    if name := next(iter(given), "dry_run" if dry_run else None):
        fix = "Use `monitor: {daily_cost: USD}`" if name == "max_cost" else "Leave it out"
        raise InputError(f"{flag(name)} does not go with --follow. {fix}.")


def _traffic(status: MonitorStatus) -> Section:
    lines = [
        Line(f"{name} covers {metric.covered:.1%} of the traffic.", "quiet")
        for name, metric in status.metrics.items()
        if metric.covered is not None and metric.covered < 1
    ]
    counts = {EVENTS[name]: count for name, count in status.events.items()}
    counts["Traces still to be scored"] = status.backlog + status.waiting
    lines += [Line(f"{what}: {count:,}", "warning") for what, count in counts.items() if count]
    firing = (name for name, metric in status.metrics.items() if metric.firing)
    return lines + [Line(f"{name} has an open incident.", "warning") for name in firing]


def _say(message: str) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    with suppress(OSError):  # A reader of the log that has gone must not end the monitoring.
        click.echo(f"{now} {one_line(redact(message), 1000)}", err=True)
