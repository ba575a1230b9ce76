"""`fairtrial export`."""

import importlib
import io
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TextIO

import click

from fairtrial.cli import flags
from fairtrial.core.errors import InputError

if TYPE_CHECKING:
    from fairtrial.store.run import StoredRun


class Format(NamedTuple):
    """How a run is written. The function is named, so that only one module is loaded."""

    goes_to: Literal["stream", "file", "folder", "service"]
    function: str
    """`module:name` under `fairtrial.exchange`. It takes the run, the output and the options."""
    options: tuple[str, ...] = ()


_OF_A_TRACKER = ("endpoint", "project")
FORMATS = {
    "jsonl": Format("stream", "lines:write_jsonl"),
    "csv": Format("stream", "tables:write_csv"),
    "parquet": Format("file", "tables:write_parquet"),
    "experiment": Format("stream", "experiment:write_experiment", ("variant",)),
    "otel": Format("stream", "otel_export:write_otel"),
    "mlflow": Format("service", "trackers.mlflow_export:send_to_mlflow", _OF_A_TRACKER),
    "langsmith": Format("service", "trackers.langsmith_export:send_to_langsmith", _OF_A_TRACKER),
    "wandb": Format("service", "trackers.wandb_export:send_to_wandb", _OF_A_TRACKER),
    "openai-evals": Format("folder", "openai_evals:write_openai_evals"),
    "comparative": Format("stream", "comparative:write_comparative"),
}
_OTLP_ENDPOINT = Format("service", "otel_export:send_otel", ("endpoint",))
_BY_EXTENSION = {".csv": "csv", ".parquet": "parquet"}
_NOT_JSON_LINES = (".json", ".html", ".md", ".xml", ".xlsx", ".tsv", ".yaml", ".yml")


@click.command("export", short_help="Write a run in another format, or send it to a tracker.")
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
def command(
    run: str, name: str | None, output: Path | None, store: str | None, **given: str | None
) -> None:
    """Write RUN's trials in another format, or send RUN to a tracker."""
    from fairtrial.render.plain import printable
    from fairtrial.store.runs import Store

    name = name or _format_for(output)
    options = {option: value for option, value in given.items() if value is not None}
    chosen = _OTLP_ENDPOINT if name == "otel" and "endpoint" in options else FORMATS[name]
    _check(name, chosen, output, options)
    module, _, function = chosen.function.partition(":")
    write = getattr(importlib.import_module(f"fairtrial.exchange.{module}"), function)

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
    from fairtrial.exchange.replacing import check_replaceable

    check_replaceable(path, run)
    return replacing(path)
