"""The flags that spread a run over processes and machines."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_FLAGS = (
    click.option("--workers", type=int, metavar="N", help="Play and score in N local processes."),
    click.option("--cluster", metavar="ADDRESS", help="Play and score on this Dask cluster."),
    click.option("--shard", metavar="I/N", help="Only the Ith of N parts; `import` joins them."),
)


def options(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command
