"""`fairtrial metrics`."""

import json
import sys
from pathlib import Path

import click

from fairtrial.cli import flags
from fairtrial.metrics.catalog import all_metrics, find_metric
from fairtrial.render import catalog
from fairtrial.render.terminal import Terminal


@click.command("metrics")
@click.argument("name", required=False)
@flags.as_json
@click.option("--markdown", is_flag=True, help="Print the reference, as Markdown.")
def command(name: str | None, as_json: bool, markdown: bool) -> None:
    """List the metrics: what each needs, its range, and how many judge calls it costs.

    NAME is a metric, your own file.py:name, or a family such as rag.
    """
    if as_json and markdown:
        raise click.UsageError("give one of --json and --markdown.")
    prefix = f"{name.removesuffix('.')}." if name else ""
    listed = {own: each for own, each in all_metrics().items() if own.startswith(prefix)}
    functions = listed or {name or "": find_metric(name or "", Path())}
    entries = [catalog.entry_for(*named) for named in functions.items()]
    if as_json:
        dumped = [entry.model_dump(mode="json") for entry in entries]
        click.echo(json.dumps(dumped if listed else dumped[0], indent=2))
    elif markdown:
        click.echo(catalog.reference_markdown(entries).encode(), nl=False)
    elif listed:
        Terminal(sys.stdout).show(catalog.catalog_sections(entries))
    else:
        Terminal(sys.stdout).show(catalog.entry_sections(entries[0]))
