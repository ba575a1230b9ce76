"""Write a stored run in another format, or send it to a tracker."""

import os
import re
import sys
from pathlib import Path
from typing import Any, TextIO

from fairtrial.core import hooks
from fairtrial.core.atomic import replacing
from fairtrial.core.errors import InputError
from fairtrial.features.exchange.model import FORMATS, OTLP_ENDPOINT, Exported, Format
from fairtrial.features.exchange.tables import TRIAL_COLUMNS, is_our_parquet
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun

_BY_EXTENSION = {".csv": "csv", ".parquet": "parquet"}
_NOT_JSON_LINES = (".json", ".html", ".md", ".xml", ".xlsx", ".tsv", ".yaml", ".yml")
_LONGEST_FIRST_LINE = 1 << 24
_FIRST_LINES = (
    # A recording's line has the same shape, but no scores; and it cannot be made again.
    r'\{"case": .*, "scores": \{".*\}, "trace": \{',
    ",".join(TRIAL_COLUMNS),
    r'\{"experiment_id": "[0-9a-f]{12}["-]',
    r'\{"resourceSpans":.*?"scope":\{"name":"fairtrial"',
    r'\{"scenario_id": .*"unscored": \[',
)


def export_run(
    run: str = "latest",
    output: Path | TextIO | None = None,
    name: str | None = None,
    *,
    store: str | os.PathLike[str] | None = None,
    **given: str | None,
) -> Exported:
    """Export a run to a file, a folder, a stream or a tracker.

    Args:
        name: A key of `FORMATS`. By default the format of the file's extension, or `jsonl`.
        given: The format's options: `endpoint`, `project` or `variant`.
    """
    path = output if isinstance(output, Path) else None
    name = name or _format_for(path)
    options = {option: value for option, value in given.items() if value is not None}
    chosen = OTLP_ENDPOINT if name == "otel" and "endpoint" in options else FORMATS[name]
    _check(name, chosen, path, options)
    write = hooks.load(chosen.function)

    with Store(store) as opened:
        stored = opened.find(run)
        if chosen.goes_to == "service":
            return Exported(results=write(stored, **options))
        if path is None:
            return Exported(notices=write(stored, output or sys.stdout, **options) or ())
        if chosen.goes_to == "folder":
            written = write(stored, path)
            return Exported([f"Wrote to {path}: {', '.join(written.evals)}", *written.notices])
        _check_replaceable(path, stored)
        with replacing(path) as draft:
            if chosen.goes_to == "file":
                notices = write(stored, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    notices = write(stored, file, **options)
        return Exported(notices=[f"Wrote run {stored.id} to {path}.", *(notices or ())])


def _check(name: str, chosen: Format, output: Path | None, options: dict[str, Any]) -> None:
    for option in sorted(options.keys() - chosen.options):
        raise InputError(f"--{option} has no meaning for --format {name}. Leave it out.")
    if output and chosen.goes_to == "service":
        raise InputError(f"--format {name} sends to a server here. Leave --output out.")
    if not output and chosen.goes_to in ("file", "folder"):
        raise InputError(f"--format {name} writes a {chosen.goes_to}. Name it with --output.")


def _format_for(output: Path | None) -> str:
    extension = output.suffix.lower() if output else ""
    if extension in _NOT_JSON_LINES:
        raise InputError(
            f"no format of trials goes by {extension}. End the name in .jsonl, .csv or .parquet, "
            "or give --format. For the run's report, use `fairtrial show --output`.",
            str(output),
        )
    return _BY_EXTENSION.get(extension, "jsonl")


def _check_replaceable(path: Path, run: StoredRun) -> None:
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
