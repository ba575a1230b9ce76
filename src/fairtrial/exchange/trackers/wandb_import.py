"""Read the files that Weights & Biases keeps: tables, and the archives of our own exports."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import from_json
from fairtrial.exchange.importing import Results, reading
from fairtrial.exchange.trackers.archive import ARCHIVE, read_archives

_CUT_AT = (10_000, 200_000)
"""Where W&B ends a table that is logged to a run, and one in an artifact."""


def read_runs(name: str, endpoint: str | None = None) -> Iterator[Results]:
    """The run in a downloaded artifact of ours, named by its folder or its archive."""
    path = Path(name) / ARCHIVE if Path(name).is_dir() else Path(name)
    if path.name.endswith(".table.json"):
        raise InputError("a table is imported as cases. Add --cases FILE.jsonl.", name)
    yield read_archives("Weights & Biases", [path])


def read_dataset(name: str, endpoint: str | None = None) -> Iterator[dict[str, Any]]:
    """The rows of a `.table.json` file. A cell that holds media keeps its description."""
    with reading(name, "W&B table"):
        table = from_json(Path(name).read_bytes())
        columns, data = [str(column) for column in table["columns"]], table["data"]
        if len(set(columns)) < len(columns):
            raise InputError("two of its columns have the same name. Rename one.")
        # An artifact's table says how many rows it had, and a run's does not.
        had = table.get("nrows")
        if len(data) < (had or 0) or (had is None and len(data) == _CUT_AT[0]):
            raise InputError(
                f"W&B has cut this table at {len(data):,} rows, or may have. Import the copy in "
                f"the run's artifact, which holds up to {_CUT_AT[1]:,}."
            )
    for number, cells in enumerate(data, 1):
        with reading(f"{name}: row {number}", "row of a W&B table"):
            row = dict(zip(columns, cells, strict=True))
        yield row
