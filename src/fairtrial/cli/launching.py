"""Run a suite for the command line: with a header, progress, signals and an exit code."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.figures import count_of
from fairtrial.analysis.report import EXIT_CODES, Report, report_on
from fairtrial.cli.main import INTERRUPTED, complain
from fairtrial.cli.overwriting import spare_suite
from fairtrial.cli.presenting import Presenter
from fairtrial.cli.progress import showing
from fairtrial.core.blocking import block_on
from fairtrial.core.errors import FairtrialError, InputError, StoreError
from fairtrial.render.blocks import Line
from fairtrial.render.json import json_text
from fairtrial.render.summary import header
from fairtrial.runner.execution import execute
from fairtrial.runner.options import RunOptions
from fairtrial.runner.plan import Plan
from fairtrial.runner.preparation import prepare
from fairtrial.runner.progress import Progress
from fairtrial.runner.resuming import resume_reminder
from fairtrial.store.runs import Store
from fairtrial.suite.model import Suite


class Launched(NamedTuple):
    run: str
    store: Path
    report: Report | None
    """`None` if the run was interrupted."""


def launch(suite: Suite, options: RunOptions, store: str | None, presenter: Presenter) -> int:
    """Run the suite, present what became of it, and return the exit code."""
    gc.freeze()  # What is imported stays, so no collection need look at it, not even at exit.
    run_id, path, report = carry_out(suite, options, store, presenter)
    with Store(path) as opened:
        run = opened.find(run_id)
        presenter.present(run, report or report_on(run))
    return report.exit_code if report else INTERRUPTED


def carry_out(
    suite: Suite, options: RunOptions, store: str | None, presenter: Presenter
) -> Launched:
    """Run the suite, showing only its header and progress. Exits if the store fails midway."""
    spare_suite(presenter.outputs, suite)
    started: list[str] = []
    report: Report | None = None
    with _planned(suite, options, store) as plan:
        reminder = _reminder(plan)
        try:
            with stopping_on_signals(), ExitStack() as display:

                def watch(progress: Progress) -> None:
                    started.append(progress.run.id)
                    progress.on_interrupt = _announce_stop
                    presenter.show([*header(plan.record, progress.run.id), *reminder])
                    display.enter_context(keeping_stdout_clear())
                    display.enter_context(showing(progress))

                report = block_on(execute(plan, watch))
        except KeyboardInterrupt:
            if not started:
                raise
        except (StoreError, SystemExit) as error:
            if not started:
                raise
            complain(error if isinstance(error, StoreError) else FairtrialError(_exited(error)))
            complain(StoreError(f"To finish run {started[0]}, run the suite again with --resume."))
            raise SystemExit(EXIT_CODES["inconclusive"]) from None
    return Launched(started[0], plan.store_path, report)


def rehearse(suite: Suite, options: RunOptions, store: str | None, presenter: Presenter) -> None:
    """Check everything and count the calls, without making one."""
    with _planned(suite, options, store) as plan:
        forecast = plan.forecast()
        if presenter.as_json:
            sys.stdout.write(json_text(forecast))
        calls = f"{count_of(forecast.trials, 'trial')}, "
        calls += count_of(forecast.target_calls, "target call")
        if forecast.judge_calls:
            calls += f" and about {count_of(forecast.judge_calls, 'judge call')}"
        presenter.show(
            [*header(plan.record, None), *_reminder(plan)],
            [Line(f"DRY RUN: {calls}. Everything checks out, and nothing was called.", "strong")],
        )


def check(suite: Suite, options: RunOptions, store: str | None) -> None:
    """Raise whatever would keep the run from starting."""
    with _planned(suite, options, store):
        pass


def _announce_stop(seconds: float) -> None:
    said = f"Stopping. Calls in flight get {seconds:g} s to finish; Ctrl-C again ends at once."
    with suppress(OSError):
        print(said, file=sys.stderr, flush=True)


def _exited(error: SystemExit) -> str:
    return f"The suite's code tried to end the process, with the status {error.code or 0!r}."


def _reminder(plan: Plan) -> list[Line]:
    """It is for this moment, and so is not among the notices that the run keeps."""
    is_afresh = plan.targets and plan.store is None
    said = is_afresh and resume_reminder(plan.store_path, plan.record)
    return [Line(said, "warning", "Note:")] if said else []


@contextmanager
def _planned(suite: Suite, options: RunOptions, store: str | None) -> Iterator[Plan]:
    with ExitStack() as stack:
        stack.enter_context(chdir("."))  # The user's code may change the working folder.
        try:
            with keeping_stdout_clear():
                plan = stack.enter_context(prepare(suite, options, store))
        except SystemExit as error:
            raise InputError(f"{_exited(error)} Keep it from doing so on import.") from None
        yield plan


@contextmanager
def keeping_stdout_clear() -> Iterator[None]:
    """What the user's code prints, or a process that it starts, goes to stderr."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A CI runner's SIGTERM stops a run as cleanly as Ctrl-C does."""
    before = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler),
        signal.SIGTERM: signal.signal(
            signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT)
        ),
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
