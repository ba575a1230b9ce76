"""Flags that several commands share."""

import math
from pathlib import Path

import click


def _store_or_global(ctx: click.Context, _: click.Parameter, given: str | None) -> str | None:
    return given or ctx.find_root().params.get("store")


def _absolute(_: click.Context, __: click.Parameter, given: tuple[Path, ...]) -> tuple[Path, ...]:
    """Make the paths absolute, since a target may change the working folder."""
    return tuple(path.absolute() for path in given)


store = click.option(
    "--store",
    metavar="PATH",
    callback=_store_or_global,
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
    callback=_absolute,
    help="Also write the report, in the format of the file's extension.",
)
transcript = click.option(
    "--transcript", is_flag=True, help="Print each conversation before the results."
)


def _word_values(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    values = {}
    for pair in given:
        word, _equals, number = pair.rpartition("=")
        try:
            values[word] = float(number)
        except ValueError:
            values[word] = math.nan
        if not word or not math.isfinite(values[word]):
            raise click.BadParameter(f'"{pair}" is not WORD=NUMBER. Write such as supported=1.')
    return values


words = click.option(
    "--map",
    "words",
    metavar="WORD=NUMBER",
    multiple=True,
    callback=_word_values,
    help="The value that a label's word stands for.",
)
