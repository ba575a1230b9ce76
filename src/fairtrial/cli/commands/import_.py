"""`fairtrial import`."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from fairtrial.cli import flags
from fairtrial.core.errors import InputError

if TYPE_CHECKING:
    from fairtrial.exchange.importing import Results


class Source(NamedTuple):
    """Where results can come from. The functions are named, so that only one module is loaded."""

    what: str
    module: str
    recognises: str
    """Takes the path, and says whether it is of this source."""
    reads: str
    """Takes the path, and gives its `Results`."""


SOURCES = {
    "inspect": Source(
        "an Inspect log (.eval or .json)", "inspect_logs", "is_inspect_log", "read_inspect_log"
    ),
    "promptfoo": Source(
        "promptfoo's results (.json)", "promptfoo", "is_promptfoo_results", "read_promptfoo_results"
    ),
}


@click.command("import", short_help="Store another tool's results as a run.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=Path)
@click.option("--suite", metavar="NAME", help="Group the runs under this name.")
@flags.as_json
@flags.store
def command(files: tuple[Path, ...], suite: str | None, as_json: bool, store: str | None) -> None:
    """Store each FILE as a run: an Inspect log, or promptfoo's results.

    The kind is told from the contents. A file that was imported before makes no second run.
    With --json, prints each run's report on a line.
    """
    from fairtrial.analysis.report import report_on
    from fairtrial.exchange.importing import import_results
    from fairtrial.render.plain import printable
    from fairtrial.store.runs import Store

    found = [(path, _read(path)) for path in files]
    with Store(store, create=True) as opened:
        for path, results in found:
            results.suite = suite or results.suite
            try:
                run, is_new = import_results(opened, results)
            except InputError as error:
                raise error.at(str(path)) from None
            if as_json:
                click.echo(report_on(run).model_dump_json())
            said = f"{'is now' if is_new else 'was already'} run {run.id} of {run.record.suite}"
            notices = (f"  {notice}" for notice in results.notices)
            for line in (f"{path} {said}: {', '.join(run.record.variants)}", *notices):
                click.echo(printable(line), err=as_json)
    click.echo("See one with `fairtrial show RUN`, or two with `fairtrial compare A B`.", err=True)


def _read(path: Path) -> "Results":
    for source in SOURCES.values():
        module = importlib.import_module(f"fairtrial.exchange.{source.module}")
        if getattr(module, source.recognises)(path):
            results: Results = getattr(module, source.reads)(path)
            return results
    kinds = ", or ".join(source.what for source in SOURCES.values())
    raise InputError(
        f"this cannot be imported. Name {kinds}. Logs of your own go to `fairtrial audit`, "
        "and OpenAI Evals to `fairtrial run`.",
        str(path),
    )
