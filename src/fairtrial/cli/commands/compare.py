"""`fairtrial compare`."""

import sys
from pathlib import Path

import click

from fairtrial.analysis.compare_runs import compare_named
from fairtrial.analysis.sides import split_variant
from fairtrial.cli import flags
from fairtrial.cli.outputs import (
    check_output,
    refuse_to_overwrite,
    refuse_to_overwrite_stored,
    write_comparison,
)
from fairtrial.render.comparison import compared_sections
from fairtrial.render.data import json_text
from fairtrial.render.terminal import Terminal


@click.command("compare")
@click.argument("names", metavar="[A [B ...]]", nargs=-1)
@click.option(
    "--by", metavar="KEY", multiple=True, help="Also compare each slice: tags, or a field."
)
@click.option(
    "--promote",
    metavar="NAME",
    help="Make the last one a baseline. A NAME that ends in .json is a file to commit.",
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 1 if a metric, other than time, tokens or cost, is shown to be worse.",
)
@flags.as_json
@flags.output
@flags.store
def command(
    names: tuple[str, ...],
    by: tuple[str, ...],
    promote: str | None,
    fail_if_worse: bool,
    as_json: bool,
    outputs: tuple[Path, ...],
    store: str | None,
) -> None:
    """Compare B, and any others, with A. With A alone, compare its variants.

    With no names, compare the latest run with the previous run of its suite.

    Each is a RUN (an id, a unique prefix, latest, previous or latest~N), a baseline's name or a
    baseline's file, and may end in :VARIANT.
    """
    refuse_to_overwrite_stored(outputs, store)
    refuse_to_overwrite(outputs, [promote, *(split_variant(name)[0] for name in names)])
    for path in outputs:
        check_output(path)
    compared = compare_named(names, by=by, promote=promote, store=store)
    for path in outputs:
        write_comparison(path, compared, store)
    if as_json:
        click.echo(json_text(compared), nl=False)
    Terminal(sys.stderr if as_json else sys.stdout).show(compared_sections(compared))
    if fail_if_worse and any(
        each.finding == "worse" and not each.scale.unit for each in compared.comparisons
    ):
        raise SystemExit(1)
