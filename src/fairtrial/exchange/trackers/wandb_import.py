"""Read the files that Weights & Biases keeps: tables, and the archives of our own exports."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import from_json
from fairtrial.exchange.importing import Results, reading
from fairtrial.exchange.trackers.archive import ARCHIVE, read_archives

_CUT_IN_A_RUN = 10_000
_CUT_IN_AN_ARTIFACT = 200_000


def read_runs(name: str, endpoint: str | None = None) -> Iterator[Results]:
    """The run in a downloaded artifact of ours, named by its folder or its archive."""
    path = _path(name, endpoint)
    path = path / ARCHIVE if path.is_dir() else path
    if path.name.endswith(".table.json"):
        raise InputError("a table is imported as cases. Add --cases FILE.jsonl.", name)
    yield read_archives("Weights & Biases", [path])


def read_dataset(name: str, endpoint: str | None = None) -> Iterator[dict[str, Any]]:
    """The rows of a `.table.json` file. A cell that holds media keeps its description."""
    with reading(name, "W&B table"):
        table = from_json(_path(name, endpoint).read_bytes())
        columns, data = [str(column) for column in table["columns"]], table["data"]
        if len(set(columns)) < len(columns):
            raise InputError("two of its columns have the same name. Rename one.")
        # A cut table bears no mark of it. Only an artifact's has `nrows`.
        if len(data) == (_CUT_IN_AN_ARTIFACT if "nrows" in table else _CUT_IN_A_RUN):
            raise InputError(
                f"W&B has cut this table at {len(data):,} rows, or may have. Import the copy in "
                f"the run's artifact, which holds {_CUT_IN_AN_ARTIFACT:,}, or log it in parts."
            )
    for number, cells in enumerate(data, 1):
        with reading(f"{name}: row {number}", "row of a W&B table"):
            row = dict(zip(columns, cells, strict=True))
        yield row


def _path(name: str, endpoint: str | None) -> Path:
    if endpoint or not Path(name).exists():
        raise InputError(
            "only W&B's files are read, and not its server. Download the artifact with "
            "`wandb artifact get`, and name a file of it, with no --endpoint."
        )
    return Path(name)
