"""Write a report to a file, in the format that its extension names."""

import json
from collections.abc import Callable
from pathlib import Path

from fairtrial.analysis.report import Report
from fairtrial.core.errors import InputError
from fairtrial.core.frozen import Frozen
from fairtrial.store.run import StoredRun


def json_text(result: Frozen) -> str:
    return json.dumps(result.model_dump(mode="json"), indent=2, allow_nan=False) + "\n"


_WRITERS: dict[str, Callable[[StoredRun, Report], str]] = {
    ".json": lambda _, report: json_text(report),
}


def check_output(path: Path) -> None:
    """Refuse, before the run, a file that could not be written after it."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"a report's file must end in one of {', '.join(_WRITERS)}.", str(path))
    if path.is_dir():
        raise InputError("this is a folder. Name a file for --output.", str(path))


def write_report(path: Path, run: StoredRun, report: Report) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_WRITERS[path.suffix.lower()](run, report), encoding="utf-8", newline="")
