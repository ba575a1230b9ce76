"""Run a suite for the command line: with a header, progress, signals and an exit code."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.report import EXIT_CODES, Report, report_on
from fairtrial.cli.main import INTERRUPTED, print_error
from fairtrial.cli.outputs import check_output, refuse_to_overwrite_suite, write_report
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import FairtrialError, InputError, StoreError
from fairtrial.core.numbers import count_of, figure, money
from fairtrial.render.blocks import Line, Section, printable
from fairtrial.render.data import json_text
from fairtrial.render.run import header, summary
from fairtrial.render.terminal import Terminal, discard
from fairtrial.render.trials import transcript_card
from fairtrial.runner.execute import execute
from fairtrial.runner.options import RunOptions
from fairtrial.runner.plan import Plan
from fairtrial.runner.prepare import prepare
from fairtrial.runner.progress import Progress
from fairtrial.runner.resume import resume_reminder
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.load import load_suite, with_missing
from fairtrial.suite.model import Suite


@dataclass
class Presenter:
    """With `as_json`, stdout gets the JSON alone, and what is for people goes to stderr."""

    as_json: bool = False
    outputs: tuple[Path, ...] = ()
    transcript: bool = False
    terminal: Terminal = field(init=False)

    def __post_init__(self) -> None:
        for path in self.outputs:
            check_output(path)
        self.terminal = Terminal(sys.stderr if self.as_json else sys.stdout)

    def show(self, *sections: Section) -> None:
        self.terminal.show(sections)

    def present(
        self, run: StoredRun, report: Report, sections: Iterable[Section] | None = None
    ) -> None:
        """The report, after any transcripts. `sections` takes the place of its summary."""
        if self.transcript:
            self.terminal.show([transcript_card(trial)] for trial in run.trials())
        if self.as_json:
            try:
                print(json_text(report), end="", flush=True)
            except BrokenPipeError:
                discard(sys.stdout)
        self.terminal.show(summary(run, report) if sections is None else sections)
        for path in self.outputs:
            write_report(path, run, report)


_SECONDS_BETWEEN_LINES = 10
_BAR_WIDTH = 24


@contextmanager
def progress_display(progress: Progress) -> Iterator[None]:
    """The display reads the progress from a thread of its own, so a trial pays nothing for it."""
    with _bar(progress) if sys.stderr.isatty() else _plain_lines(progress):
        yield


def progress_text(progress: Progress) -> str:
    facts = [f"{progress.done:,}/{progress.total:,} trials"]
    if progress.metric and (scores := progress.scores):
        scale = progress.run.record.metrics[progress.metric].scale
        means = " | ".join(figure(mean, scale) for mean in scores.values())
        facts.append(f"{printable(progress.metric)} {means}")
    facts.append(count_of(progress.errors, "error"))
    if progress.cost:
        facts.append(money(progress.cost))
    if left := progress.seconds_left:
        facts.append(f"{timedelta(seconds=round(left))} left")
    return " · ".join(facts)


@contextmanager
def _bar(progress: Progress) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def frame() -> Table:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress.total, progress.done, width=_BAR_WIDTH)
        row.add_row(bar, Text(progress_text(progress)))
        return row

    with Live(get_renderable=frame, console=Console(stderr=True), transient=True):
        yield


@contextmanager
def _plain_lines(progress: Progress) -> Iterator[None]:
    over, stream = threading.Event(), sys.stderr

    def print_until_over() -> None:
        while not over.wait(_SECONDS_BETWEEN_LINES):
            print(progress_text(progress), file=stream, flush=True)

    printer = threading.Thread(target=print_until_over, daemon=True)
    printer.start()
    try:
        yield
    finally:
        over.set()
        printer.join()
        print(progress_text(progress), file=stream, flush=True)


class RunRequest(NamedTuple):
    """What `fairtrial run` was asked to do, apart from the flags of its modes."""

    path: str
    options: RunOptions
    store: str | None
    presenter: Presenter
    missing: str | None
    dry_run: bool

    def load_suite(self) -> Suite:
        return with_missing(load_suite(self.path), self.missing)


class StartedRun(NamedTuple):
    run: str
    store: Path
    report: Report | None
    """`None` if the run was interrupted."""


def run_and_report(
    suite: Suite, options: RunOptions, store: str | None, presenter: Presenter
) -> int:
    """Run the suite, present what became of it, and return the exit code."""
    gc.freeze()  # What is imported stays, so no collection need look at it, not even at exit.
    run_id, path, report = run_with_progress(suite, options, store, presenter)
    with Store(path) as opened:
        run = opened.find(run_id)
        presenter.present(run, report or report_on(run))
    return report.exit_code if report else INTERRUPTED


def run_with_progress(
    suite: Suite, options: RunOptions, store: str | None, presenter: Presenter
) -> StartedRun:
    """Run the suite, showing only its header and progress. Exits if the store fails midway."""
    refuse_to_overwrite_suite(presenter.outputs, suite)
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
                    display.enter_context(progress_display(progress))

                report = block_on(execute(plan, watch))
        except KeyboardInterrupt:
            if not started:
                raise
        except (StoreError, SystemExit) as error:
            if not started:
                raise
            print_error(error if isinstance(error, StoreError) else FairtrialError(_exited(error)))
            print_error(
                StoreError(f"To finish run {started[0]}, run the suite again with --resume.")
            )
            raise SystemExit(EXIT_CODES["inconclusive"]) from None
    return StartedRun(started[0], plan.store_path, report)


def show_dry_run(
    suite: Suite, options: RunOptions, store: str | None, presenter: Presenter
) -> None:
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


def check_suite(suite: Suite, options: RunOptions, store: str | None) -> None:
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
