"""`fairtrial labels`."""

import getpass
import io
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from fairtrial.cli import flags
from fairtrial.core.atomic import replacing

if TYPE_CHECKING:
    from fairtrial.store.stored_run import StoredRun


def _words(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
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
    callback=_words,
    help="The value that a label's word stands for.",
)


def tell(notice: str) -> None:
    """Say on stderr what had to be assumed about a file."""
    from fairtrial.render.blocks import printable

    click.echo(f"Note: {printable(notice)}", err=True)


@click.command("labels")
@click.argument("run", default="latest")
@click.option("--metric", metavar="NAME", help="What is labelled, if the run has several metrics.")
@click.option(
    "--sample",
    "size",
    type=click.IntRange(1),
    metavar="N",
    help="Draw N trials of each variant, to label blind.",
)
@click.option(
    "--kind",
    type=click.Choice(["pass-fail", "scale", "ab"]),
    help="What the sample asks for: pass or fail (the default), 1 to 5, or A against B.",
)
@click.option("--variant", "variants", metavar="NAME", multiple=True, help="Sample only this one.")
@click.option(
    "--pending", "only_pending", is_flag=True, help="Sample only what waits for a person."
)
@click.option("--instructions", metavar="TEXT", help="What the labeller is to look for.")
@click.option("--seed", type=click.IntRange(0, 2**53 - 1), metavar="N", help="Draw another sample.")
@click.option("--import", "file", type=click.Path(path_type=Path), help="Store this file's labels.")
@click.option("--labeller", metavar="NAME", help="Whose labels those are; by default your login's.")
@words
@click.option("--summary", is_flag=True, help="Show counts, agreement and corrected estimates.")
@flags.as_json
@click.option("--output", "-o", type=click.Path(path_type=Path), help="The CSV; by default stdout.")
@flags.store
def command(
    run: str,
    metric: str | None,
    file: Path | None,
    labeller: str | None,
    words: dict[str, float],
    summary: bool,
    as_json: bool,
    output: Path | None,
    store: str | None,
    **sample: Any,
) -> None:
    """Write RUN's labels as CSV; or draw a random sample to fill in, and then import it.

    \b
    fairtrial labels latest --sample 50 -o sheet.csv
    fairtrial labels latest --import sheet.csv
    """
    from fairtrial.features.labels.csv import write_labels
    from fairtrial.store.store import Store

    sample = {name: value for name, value in sample.items() if value}
    shows_summary = bool(file or summary or as_json)
    if sample and "size" not in sample:
        raise click.UsageError("some of these flags shape a sample. Add --sample N.")
    if shows_summary and (sample or output):
        raise click.UsageError("--import, --summary and --json take no --sample or --output.")
    if (labeller or words) and not file:
        raise click.UsageError("--labeller and --map are for a file. Add --import FILE.")
    if output and output.suffix.lower() != ".csv":
        raise click.UsageError("labels are written as CSV. Give --output a name that ends in .csv.")
    if sample and output and output.exists():
        raise click.UsageError(f"{output} exists, and may hold labels. Name another file.")
    if output and _is_sheet(output):
        raise click.UsageError(
            f"{output} is a sheet to label. Give it to --import, or name another."
        )

    with Store(store) as opened:
        stored = opened.find(run)
        if file:
            _import(stored, file, labeller or getpass.getuser(), metric, words)
        if shows_summary:
            _summarise(stored, as_json)
        elif sample:
            _draw(stored, metric, sample, output)
        else:
            with _writing(output) as out:
                write_labels(stored, out, metric)


def _is_sheet(path: Path) -> bool:
    """By its first column, however a spreadsheet has saved it since."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"item" in file.read(16).replace(b"\0", b"")


def _draw(
    run: "StoredRun", metric: str | None, sample: dict[str, Any], output: Path | None
) -> None:
    from fairtrial.core.numbers import count_of
    from fairtrial.features.labels.csv import write_sheet
    from fairtrial.features.labels.summary import PREFERENCE, labelled_metric
    from fairtrial.store.queues import open_queue
    from fairtrial.store.record import QueueSettings

    kind = sample.pop("kind", "pass-fail").replace("-", "_")
    metric = (metric or PREFERENCE) if kind == "ab" else labelled_metric(run, metric)
    queue = open_queue(run, QueueSettings(metric=metric, kind=kind, **sample))
    with _writing(output) as out:
        write_sheet(queue, out)
    click.echo(
        f"Drew {count_of(len(queue.items()), 'item')}. Fill in the label column from the top, "
        f"skipping none. Then: fairtrial labels {run.id} --import {output or 'FILE'}",
        err=True,
    )


def _import(
    run: "StoredRun", file: Path, labeller: str, metric: str | None, words: dict[str, float]
) -> None:
    from fairtrial.core.numbers import count_of
    from fairtrial.features.labels.csv import labels_in, new_among, read_label_rows
    from fairtrial.features.labels.summary import labelled_metric
    from fairtrial.store.labels import add_labels

    rows = read_label_rows(file, tell)
    if metric or any(not row.cells.keys() & {"metric", "item"} for row in rows):
        metric = labelled_metric(run, metric)
    labels = labels_in(run, rows, labeller, metric, words)
    new = add_labels(run, new_among(run, labels))
    held = f"; {len(labels) - len(new):,} were there already" if len(new) < len(labels) else ""
    click.echo(f"Stored {count_of(len(new), 'label')}{held}.", err=True)


def _summarise(run: "StoredRun", as_json: bool) -> None:
    from fairtrial.features.labels.render import label_sections
    from fairtrial.features.labels.summary import summarise_labels
    from fairtrial.render.data import json_text
    from fairtrial.render.terminal import Terminal

    summary = summarise_labels(run)
    if as_json:
        sys.stdout.write(json_text(summary))
    else:
        Terminal(sys.stdout).show(label_sections(summary))


@contextmanager
def _writing(output: Path | None) -> Iterator[TextIO]:
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        yield sys.stdout
        sys.stdout.flush()
    else:
        # Without the byte-order mark, Excel garbles whatever is not ASCII.
        with replacing(output) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
            yield file
