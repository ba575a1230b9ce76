"""Read rows from Parquet, a batch at a time."""

import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, missing_extra
from fairtrial.formats.row import Row
from fairtrial.formats.tables import refuse_repeated_names
from fairtrial.formats.text import MAX_ROW_CHARACTERS, open_bytes, too_large

_BATCH_ROWS = 256
_BUFFER_BYTES = 1 << 20


def read_parquet(path: Path) -> Iterator[Row]:
    """Yield a file's rows as JSON data, with dates as ISO text and decimals in full."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading Parquet", "parquet").at(str(path)) from None

    with open_bytes(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            refuse_repeated_names(table.schema_arrow.names, str(path))
            batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
            records = (
                record for batch in batches for record in batch.to_pylist(maps_as_pydicts="strict")
            )
            for number, record in enumerate(records, 1):
                place = f"{path}:row {number}"
                data = {column: json_value(value, column) for column, value in record.items()}
                if sum(len(v) for v in data.values() if isinstance(v, str)) > MAX_ROW_CHARACTERS:
                    raise too_large(place)
                yield Row(place, data)
        except InputError as error:
            raise error.at(str(path)) from None
        except (pyarrow.ArrowException, OSError, KeyError, ValueError) as error:
            problem = f"cannot be read as Parquet ({str(error).strip()}). Export it again."
            raise InputError(problem, str(path)) from None


def json_value(value: Any, column: str) -> Any:
    """Return a typed cell as JSON data, with a date as ISO text and a decimal in full."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): json_value(item, column) for key, item in value.items()}
    if isinstance(value, list):
        return [json_value(item, column) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            problem = f'"{column}" holds bytes that are not text. Export the file without it.'
            raise InputError(problem) from None
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
