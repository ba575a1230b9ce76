"""Show a run's progress on stderr: a live bar in a terminal, and plain lines elsewhere."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from fairtrial.analysis.figures import count_of, figure, money
from fairtrial.render.plain import printable
from fairtrial.runner.progress import Progress

_SECONDS_BETWEEN_LINES = 10
_BAR_WIDTH = 24


@contextmanager
def showing(progress: Progress) -> Iterator[None]:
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
