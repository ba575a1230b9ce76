"""`fairtrial generate`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from fairtrial.analysis.results import EXIT_CODES
from fairtrial.cli import flags
from fairtrial.cli.main import print_line
from fairtrial.cli.stages import showing_stages
from fairtrial.features.generate.model import Generated
from fairtrial.features.generate.run import generate
from fairtrial.render.data import json_text

_share = partial(click.option, type=float, default=0.15, show_default=True, metavar="SHARE")


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f'"{pair}" is not NAME=VALUE. Write such as plan=monthly.')
    return dict(pair.split("=", 1) for pair in given)


@click.command("generate")
@click.argument("documents", metavar="DOCS...", nargs=-1, required=True)
@click.option("-n", "--count", "n", type=int, default=30, show_default=True, help="How many cases.")
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    type=click.Path(path_type=Path),
    default="cases.csv",
    show_default=True,
    help="A new .csv, .jsonl, .json or .yaml file.",
)
@click.option("--model", metavar="MODEL", help="The writer. By default, suite.yaml's judge.")
@_share("--several-passage", help="The share of questions that need two passages.")
@_share("--unanswerable", help="The share that the documents do not answer.")
@click.option("--instructions", metavar="TEXT", default="", help="Such as who the users are.")
@click.option(
    "--field",
    "fields",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="Add a column to every case, such as an argument that the app needs.",
)
@click.option("--encoding", metavar="NAME", help="That of text files that are not UTF-8.")
@click.option("--max-cost", type=float, metavar="USD", help="The most to spend.")
@click.option("--concurrency", type=int, default=16, metavar="N", help="The most calls in flight.")
@click.option("--dry-run", is_flag=True, help="Read the documents and estimate the cost; no calls.")
@flags.as_json
@flags.store
def command(as_json: bool, **options: Any) -> None:
    """Write a case file from the Markdown, text, HTML, PDF and Word files in DOCS.

    Each question has a reference and a quotation from its source. Replies are cached, so the same
    command goes on where it stopped. No file is ever overwritten.

    \b
    Exit codes: 0 done; 2 bad input; 3 fewer cases than asked for; 130 interrupted.
    """
    with showing_stages("call") as progress:
        result = generate(**options, progress=progress, notice=partial(print_line, err=True))
    if as_json:
        click.echo(json_text(result), nl=False)
    click.echo(str(result), err=as_json)
    if isinstance(result, Generated) and not result.is_complete:
        raise SystemExit(EXIT_CODES["inconclusive"])
