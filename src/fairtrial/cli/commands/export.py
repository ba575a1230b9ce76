"""`fairtrial export`."""

import io
import sys
from pathlib import Path

import click

from fairtrial.cli import flags


@click.command("export", short_help="Write a run's trials in another format.")
@click.argument("run", default="latest")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["jsonl", "csv"]),
    help="By default that of the file's extension, or jsonl.",
)
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), help="The file; by default stdout."
)
@flags.store
def command(run: str, format_: str | None, output: Path | None, store: str | None) -> None:
    """Write RUN's trials, one a line."""
    from fairtrial.exchange.lines import write_csv, write_jsonl
    from fairtrial.store.runs import Store

    as_csv = format_ == "csv" or (not format_ and output and output.suffix.lower() == ".csv")
    write = write_csv if as_csv else write_jsonl
    with Store(store) as opened:
        stored = opened.find(run)
        if output:
            output.parent.mkdir(parents=True, exist_ok=True)
            with output.open("w", encoding="utf-8", newline="") as file:
                write(stored, file)
        else:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", newline="")
            write(stored, sys.stdout)
            sys.stdout.flush()
