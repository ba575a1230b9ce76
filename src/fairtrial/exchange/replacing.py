"""Let an export take the place of nothing but an earlier export."""

import re
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.exchange.tables import TRIAL_COLUMNS, is_our_parquet
from fairtrial.store.run import StoredRun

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
