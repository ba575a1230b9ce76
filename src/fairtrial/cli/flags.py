"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click


def _or_the_groups(ctx: click.Context, _: click.Parameter, given: str | None) -> str | None:
    return given or ctx.find_root().params.get("store")


def _pinned(_: click.Context, __: click.Parameter, given: tuple[Path, ...]) -> tuple[Path, ...]:
    """A target may change the working folder before the report is written."""
    return tuple(path.absolute() for path in given)


store = click.option(
    "--store",
    metavar="PATH",
    callback=_or_the_groups,
    help="The store. By default FAIRTRIAL_STORE, or .fairtrial/runs.db.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print only the result, as JSON.")
output = click.option(
    "--output",
    "-o",
    "outputs",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path),
    callback=_pinned,
    help="Also write the report, in the format of the file's extension.",
)
transcript = click.option(
    "--transcript", is_flag=True, help="Print each conversation before the results."
)


Command = TypeVar("Command", bound=Callable[..., Any])

_FLAGS = (
    click.option("--workers", type=int, metavar="N", help="Play and score in N local processes."),
    click.option("--cluster", metavar="ADDRESS", help="Play and score on this Dask cluster."),
    click.option("--shard", metavar="I/N", help="Only the Ith of N parts; `import` joins them."),
)


def scaling(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command
