"""Show the progress of a command that asks a model outside a run."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from fairtrial.cli.session import stopping_on_signals
from fairtrial.runner.asking import Spent, Watcher

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_stages(noun: str) -> Iterator[Watcher]:
    """Give a watcher that keeps one line up to date in a terminal, and elsewhere prints a few.

    `noun` is what a call is called. If the block is interrupted, this says how to go on.
    """
    in_terminal, printed = sys.stderr.isatty(), -float("inf")

    def show(stage: str, done: int, total: int, spent: Spent) -> None:
        nonlocal printed
        line = f"{stage} · {done:,}/{total:,} · {spent.text(noun)}"
        if in_terminal:
            click.echo(f"\r\x1b[K{line}", nl=False, err=True)
        elif done == total or time.monotonic() - printed > _SECONDS_BETWEEN_LINES:
            click.echo(line, err=True)
            printed = time.monotonic()

    try:
        with stopping_on_signals():
            yield show
    except KeyboardInterrupt:
        click.echo("\nStopped. The same command goes on from here.", err=True)
        raise
    finally:
        if in_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)
