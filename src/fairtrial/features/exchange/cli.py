"""`fairtrial export`."""

import importlib
import io
import re
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TextIO

import click

from fairtrial.cli import flags
from fairtrial.core import hooks
from fairtrial.core.errors import InputError
from fairtrial.features.exchange.tables import TRIAL_COLUMNS, is_our_parquet
from fairtrial.store.stored_run import StoredRun

if TYPE_CHECKING:
    from fairtrial.runner.external import Results
    from fairtrial.store.stored_run import StoredRun


class Format(NamedTuple):
    """How a run is written. The function is named, so that only one module is loaded."""

    goes_to: Literal["stream", "file", "folder", "service"]
    function: str
    """`module:name` under `features`. It takes the run, the output and the options."""
    options: tuple[str, ...] = ()


_OF_A_TRACKER = ("endpoint", "project")
FORMATS = {
    "jsonl": Format("stream", "exchange.tables:write_jsonl"),
    "csv": Format("stream", "exchange.tables:write_csv"),
    "parquet": Format("file", "exchange.tables:write_parquet"),
    "experiment": Format("stream", "exchange.experiment:write_experiment", ("variant",)),
    "otel": Format("stream", "exchange.otel:write_otel"),
    "mlflow": Format("service", "exchange.mlflow:send_to_mlflow", _OF_A_TRACKER),
    "langsmith": Format("service", "exchange.langsmith:send_to_langsmith", _OF_A_TRACKER),
    "wandb": Format("service", "exchange.wandb:send_to_wandb", _OF_A_TRACKER),
    "openai-evals": Format("folder", "openai_evals.export:write_openai_evals"),
    "comparative": Format("stream", "leaderboard.render:write_comparative"),
}
_OTLP_ENDPOINT = Format("service", "exchange.otel:send_otel", ("endpoint",))
_BY_EXTENSION = {".csv": "csv", ".parquet": "parquet"}
_NOT_JSON_LINES = (".json", ".html", ".md", ".xml", ".xlsx", ".tsv", ".yaml", ".yml")


@click.command("export")
@click.argument("run", default="latest")
@click.option(
    "--format",
    "name",
    type=click.Choice(list(FORMATS)),
    help="By default that of the file's extension, or jsonl.",
)
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), help="The file or folder; by default stdout."
)
@click.option("--endpoint", metavar="URL", help="The tracker's server, or an OTLP/HTTP receiver.")
@click.option(
    "--project",
    metavar="NAME",
    help="MLflow's experiment, LangSmith's dataset or W&B's project. By default the suite's name.",
)
@click.option("--variant", metavar="NAME", help="The variant that an experiment holds.")
@flags.store
def export_command(
    run: str, name: str | None, output: Path | None, store: str | None, **given: str | None
) -> None:
    """Write RUN's trials in another format, or send RUN to a tracker."""
    from fairtrial.render.blocks import printable
    from fairtrial.store.store import Store

    name = name or _format_for(output)
    options = {option: value for option, value in given.items() if value is not None}
    chosen = _OTLP_ENDPOINT if name == "otel" and "endpoint" in options else FORMATS[name]
    _check(name, chosen, output, options)
    write = hooks.load(f"features.{chosen.function}")

    with Store(store) as opened:
        stored = opened.find(run)
        said, notices = [], None
        if chosen.goes_to == "service":
            said = write(stored, **options)
        elif output is None:
            notices = write(stored, _stdout(), **options)
            sys.stdout.flush()
        elif chosen.goes_to == "folder":
            written = write(stored, output)
            said = [f"Wrote to {output}: {', '.join(written.evals)}", *written.notices]
        elif chosen.goes_to == "file":
            with _draft_of(output, stored) as draft:
                write(stored, draft)
        else:
            with (
                _draft_of(output, stored) as draft,
                draft.open("w", encoding="utf-8", newline="") as file,
            ):
                notices = write(stored, file, **options)
    if output and chosen.goes_to in ("file", "stream"):
        click.echo(printable(f"Wrote run {stored.id} to {output}."), err=True)
    for notice in notices or ():
        click.echo(printable(notice), err=True)
    for line in said:
        click.echo(printable(line))


def _check(name: str, chosen: Format, output: Path | None, options: dict[str, Any]) -> None:
    for option in sorted(options.keys() - chosen.options):
        raise InputError(f"--{option} has no meaning for --format {name}. Leave it out.")
    if output and chosen.goes_to == "service":
        raise InputError(f"--format {name} sends to a server here. Leave --output out.")
    if not output and chosen.goes_to in ("file", "folder"):
        raise InputError(f"--format {name} writes a {chosen.goes_to}. Name it with --output.")


def _stdout() -> TextIO:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout


def _format_for(output: Path | None) -> str:
    extension = output.suffix.lower() if output else ""
    if extension in _NOT_JSON_LINES:
        raise InputError(
            f"no format of trials goes by {extension}. End the name in .jsonl, .csv or .parquet, "
            "or give --format. For the run's report, use `fairtrial show --output`.",
            str(output),
        )
    return _BY_EXTENSION.get(extension, "jsonl")


def _draft_of(path: Path, run: "StoredRun") -> AbstractContextManager[Path]:
    from fairtrial.core.atomic import replacing

    check_replaceable(path, run)
    return replacing(path)


TRACKERS = ("mlflow", "langsmith", "wandb")
"""Each has a module of its name, with `read_runs` and `read_dataset`."""


@click.command("import")
@click.argument("names", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--from", "tracker", type=click.Choice(TRACKERS), help="The tracker that has it.")
@click.option("--endpoint", metavar="URL", help="The tracker's server.")
@click.option(
    "--cases", metavar="FILE", type=Path, help="Write a tracker's dataset or table to this file."
)
@click.option("--suite", metavar="NAME", help="Group the runs under this name.")
@flags.as_json
@flags.store
def import_command(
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
    from fairtrial.store.merge import is_store

    if tracker is None:
        if cases or endpoint:
            raise InputError("--cases and --endpoint are for a tracker. Name it with --from.")
        if any(is_store(Path(name)) for name in names):
            raise SystemExit(_merge(names, suite, as_json, store))
        _store([(name, _read(Path(name))) for name in names], suite, as_json, store)
        return

    source = importlib.import_module(f"fairtrial.features.exchange.{tracker}")
    if cases is None:
        found = ((name, results) for name in names for results in source.read_runs(name, endpoint))
        _store(found, suite, as_json, store)
        return

    from fairtrial.features.exchange.trackers import write_case_file

    if suite or as_json:
        raise InputError("--cases writes a file, and makes no run. Leave --suite and --json out.")
    rows = (row for name in names for row in source.read_dataset(name, endpoint))
    click.echo(f"Wrote {write_case_file(rows, cases)} cases to {cases}.")


def _store(
    found: Iterable[tuple[str, "Results"]], suite: str | None, as_json: bool, store: str | None
) -> None:
    from fairtrial.analysis.report import report_on
    from fairtrial.render.blocks import printable
    from fairtrial.runner.external import import_results
    from fairtrial.store.store import Store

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
    from fairtrial.analysis.overview import finish_run
    from fairtrial.analysis.report import report_on
    from fairtrial.cli.session import Presenter
    from fairtrial.render.run import header
    from fairtrial.store.merge import merge_stores
    from fairtrial.store.store import Store

    if suite:
        raise InputError("shards keep the name of their suite. Leave --suite out.")
    presenter = Presenter(as_json)
    with Store(store, create=True) as opened:
        run = merge_stores(paths, opened)
        is_new = run.ended is None and run.state != "running"
        report = finish_run(opened, run, run.stopped) if is_new else report_on(run)
        presenter.show(header(run.record, run.id))
        presenter.present(opened.find(run.id), report)
    return report.exit_code


def _read(path: Path) -> "Results":
    from fairtrial.features.exchange.inspect import is_inspect_log, read_inspect_log
    from fairtrial.features.exchange.promptfoo import is_promptfoo_results, read_promptfoo_results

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


_LONGEST_FIRST_LINE = 1 << 24
_FIRST_LINES = (
    # A recording's line has the same shape, but no scores; and it cannot be made again.
    r'\{"case": .*, "scores": \{".*\}, "trace": \{',
    ",".join(TRIAL_COLUMNS),
    r'\{"experiment_id": "[0-9a-f]{12}["-]',
    r'\{"resourceSpans":.*?"scope":\{"name":"fairtrial"',
    r'\{"scenario_id": .*"unscored": \[',
)


def check_replaceable(path: Path, run: StoredRun) -> None:
    """Raise `InputError` if writing a run's export there could lose anything."""
    store, target = run.store_path.resolve(), path.resolve()
    if path.is_dir():
        problem = "this is a folder"
    elif target.parent == store.parent and f"{target.name}-".startswith(f"{store.name}-"):
        problem = "this is the store, or one of its working files"
    elif not path.is_file() or not path.stat().st_size:
        return
    elif run.record.suite_names(path.name) or run.record.suite_names(target.name):
        problem = "the run's suite names this file"
    elif not _is_an_export(path):
        raise InputError(
            "this file exists, and is not known to be an earlier export. "
            "Remove it, or name another for --output.",
            str(path),
        )
    else:
        return
    raise InputError(f"{problem}. Name another file for --output.", str(path))


def _is_an_export(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline(_LONGEST_FIRST_LINE).decode(errors="replace")
    if first.startswith("PAR1"):
        return is_our_parquet(path)
    return any(re.match(pattern, first) for pattern in _FIRST_LINES)
