"""`fairtrial import`."""

import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fairtrial.cli import flags
from fairtrial.core.errors import InputError

if TYPE_CHECKING:
    from fairtrial.exchange.importing import Results


TRACKERS = ("mlflow", "langsmith", "wandb")
"""Each has a module `trackers.NAME_import`, with `read_runs` and `read_dataset`."""


@click.command("import", short_help="Store another tool's results as a run.")
@click.argument("names", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--from", "tracker", type=click.Choice(TRACKERS), help="The tracker that has it.")
@click.option("--endpoint", metavar="URL", help="The tracker's server.")
@click.option(
    "--cases", metavar="FILE", type=Path, help="Write a tracker's dataset or table to this file."
)
@click.option("--suite", metavar="NAME", help="Group the runs under this name.")
@flags.as_json
@flags.store
def command(
    names: tuple[str, ...],
    tracker: str | None,
    endpoint: str | None,
    cases: Path | None,
    suite: str | None,
    as_json: bool,
    store: str | None,
) -> None:
    """Store each SOURCE as a run: an Inspect log, promptfoo's results, or a tracker's experiment.

    A file's kind is told from its contents. What was imported before makes no second run.
    With --json, prints each run's report on a line.

    The stores of `run --shard I/N` are joined into one run, whose verdict gives the exit code.
    """
    from fairtrial.store.merging import is_store

    if tracker is None:
        if cases or endpoint:
            raise InputError("--cases and --endpoint are for a tracker. Name it with --from.")
        if any(is_store(Path(name)) for name in names):
            raise SystemExit(_merge(names, suite, as_json, store))
        _store([(name, _read(Path(name))) for name in names], suite, as_json, store)
        return

    source = importlib.import_module(f"fairtrial.exchange.trackers.{tracker}_import")
    if cases is None:
        found = ((name, results) for name in names for results in source.read_runs(name, endpoint))
        _store(found, suite, as_json, store)
        return

    from fairtrial.exchange.trackers.datasets import write_case_file

    if suite or as_json:
        raise InputError("--cases writes a file, and makes no run. Leave --suite and --json out.")
    rows = (row for name in names for row in source.read_dataset(name, endpoint))
    click.echo(f"Wrote {write_case_file(rows, cases)} cases to {cases}.")


def _store(
    found: Iterable[tuple[str, "Results"]], suite: str | None, as_json: bool, store: str | None
) -> None:
    from fairtrial.analysis.report import report_on
    from fairtrial.exchange.importing import import_results
    from fairtrial.render.plain import printable
    from fairtrial.store.runs import Store

    with Store(store, create=True) as opened:
        for name, results in found:
            results.suite = suite or results.suite
            try:
                run, is_new = import_results(opened, results)
            except InputError as error:
                raise error.at(name) from None
            if as_json:
                click.echo(report_on(run).model_dump_json())
            said = f"{'is now' if is_new else 'was already'} run {run.id} of {run.record.suite}"
            notices = (f"  {notice}" for notice in results.notices)
            for line in (f"{name} {said}: {', '.join(run.record.variants)}", *notices):
                click.echo(printable(line), err=as_json)
    click.echo("See one with `fairtrial show RUN`, or two with `fairtrial compare A B`.", err=True)


def _merge(paths: tuple[str, ...], suite: str | None, as_json: bool, store: str | None) -> int:
    from fairtrial.analysis.ending import conclude
    from fairtrial.analysis.report import report_on
    from fairtrial.cli.presenting import Presenter
    from fairtrial.render.summary import header
    from fairtrial.store.merging import merge_stores
    from fairtrial.store.runs import Store

    if suite:
        raise InputError("shards keep the name of their suite. Leave --suite out.")
    presenter = Presenter(as_json)
    with Store(store, create=True) as opened:
        run = merge_stores(paths, opened)
        is_new = run.ended is None and run.state != "running"
        report = conclude(opened, run, run.stopped) if is_new else report_on(run)
        presenter.show(header(run.record, run.id))
        presenter.present(opened.find(run.id), report)
    return report.exit_code


def _read(path: Path) -> "Results":
    from fairtrial.exchange.inspect_logs import is_inspect_log, read_inspect_log
    from fairtrial.exchange.promptfoo import is_promptfoo_results, read_promptfoo_results

    if is_inspect_log(path):
        return read_inspect_log(path)
    if is_promptfoo_results(path):
        return read_promptfoo_results(path)
    raise InputError(
        "this cannot be imported. Name an Inspect log (.eval or .json), promptfoo's results "
        "(.json) or shards' stores. Logs of your own, and `export`'s lines, go to `fairtrial "
        "audit` or a suite's `traces:`; OpenAI Evals go to `fairtrial run`. "
        "For a tracker, add --from.",
        str(path),
    )
