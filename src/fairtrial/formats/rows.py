"""Stream the rows of a file in any supported format."""

from collections.abc import Collection, Iterator
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.formats.records import read_json_rows, read_yaml_rows
from fairtrial.formats.row import USUAL_NAMES, Row, plain
from fairtrial.formats.tables import read_delimited
from fairtrial.formats.text import Notice, format_suffix, ignore, open_bytes

__all__ = ["SUFFIXES", "Row", "read_rows"]

SUFFIXES = (
    *(".jsonl", ".ndjson", ".json", ".yaml", ".yml"),
    *(".csv", ".tsv", ".xlsx", ".xlsm", ".parquet"),
)


def read_rows(
    path: Path,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    notice: Notice = ignore,
    expected: Collection[str] = (),
) -> Iterator[Row]:
    """Stream a file's rows, in order and in bounded memory.

    `expected` names columns beyond the usual ones, which help to tell a header from a title.
    """
    suffix = format_suffix(path)
    known = USUAL_NAMES | {plain(name) for name in expected}
    if sheet is not None and suffix not in (".xlsx", ".xlsm"):
        raise InputError("only a workbook has sheets. Remove `sheet:`.", str(path))
    match suffix:
        case ".jsonl" | ".ndjson" | ".json":
            return read_json_rows(path, encoding, notice, known)
        case ".yaml" | ".yml":
            return read_yaml_rows(path, encoding, notice, known)
        case ".csv" | ".tsv":
            return read_delimited(path, encoding, notice, known)
        case ".xlsx" | ".xlsm":
            from fairtrial.formats.xlsx import read_workbook  # openpyxl is slow to import.

            return read_workbook(path, sheet, notice, known)
        case ".parquet":
            from fairtrial.formats.parquet import read_parquet

            return read_parquet(path)
    with open_bytes(path):  # A missing file is the likelier mistake, so it is reported first.
        problem = "the extension is not that of a format for cases"
        raise InputError(f"{problem}. Save it as one of: {', '.join(SUFFIXES)}.", str(path))
