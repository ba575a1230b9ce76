"""Read rows from a data frame of pandas or Polars."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fairtrial.core.base import Frozen
from fairtrial.core.errors import errors_at
from fairtrial.formats.cells import is_blank
from fairtrial.formats.parquet import json_value
from fairtrial.formats.row import Row, plain
from fairtrial.formats.tables import refuse_repeated_names
from fairtrial.formats.text import MAX_DEPTH, too_deep

_PLACE = "the data frame"


def read_frame(frame: Any) -> Iterator[Row]:
    """Yield a frame's rows as JSON data, as `read_parquet` does. Blank rows are left out."""
    labels: Iterable[Any]
    if hasattr(frame, "iter_rows"):
        names, rows, labels = frame.columns, frame.iter_rows(), range(len(frame))
    else:
        names, columns = _pandas_columns(frame)
        rows, labels = zip(*map(_cells, columns), strict=True), frame.index
    refuse_repeated_names(names, _PLACE)
    for label, cells in zip(labels, rows, strict=False):
        place = f"row {label} of {_PLACE}"
        with errors_at(place):
            data = {name: _data(cell, name) for name, cell in zip(names, cells, strict=True)}
        if not all(map(is_blank, data.values())):
            yield Row(place, data)


def _pandas_columns(frame: Any) -> tuple[list[str], list[Any]]:
    """Return the names and values of the columns, and of the index where it says something."""
    names = [_name(label) for label in frame.columns]
    columns = [frame.iloc[:, number] for number in range(len(names))]
    index = frame.index
    for level, label in enumerate(index.names):
        if label is not None and _name(label) not in names:
            names.append(_name(label))
            columns.append(index.get_level_values(level))
    is_ids = index.names == [None] and index.inferred_type == "string" and index.is_unique
    if is_ids and "id" not in map(plain, names):
        names.append("id")
        columns.append(index)
    return names, columns


def _name(label: Any) -> str:
    levels = label if isinstance(label, tuple) else (label,)
    return ".".join(filter(None, (str(level).strip() for level in levels)))


def _cells(column: Any) -> Iterator[Any]:
    """Yield a column's values. One gap makes pandas write 4 as 4.0, which this undoes."""
    gaps = column.isna()
    values = column.astype(column.dtype.categories.dtype) if _is_floats(column) else column
    is_widened = (
        values.dtype.name == "float64"
        and gaps.any()
        and all(value.is_integer() and abs(value) <= 2**53 for value in values[~gaps])
    )
    for value, is_gap in zip(values.array, gaps, strict=True):
        yield None if is_gap else int(value) if is_widened else value


def _is_floats(column: Any) -> bool:
    """Return whether a column is a categorical of floats."""
    return bool(column.dtype.name == "category" and column.dtype.categories.dtype.kind == "f")


def _data(value: Any, column: str, depth: int = 0) -> Any:
    if type(value) is str or value is None:
        return value
    if depth > MAX_DEPTH:
        raise too_deep()
    if type(value).__module__ == "numpy":
        value = _from_numpy(value)
    if isinstance(value, Mapping):
        return {str(key): _data(item, column, depth + 1) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_data(item, column, depth + 1) for item in value]
    if type(value).__name__ in ("NAType", "NaTType") or (is_blank(value) and value != value):
        return None
    # A case's metrics may be functions, and its turns may be `Turn`s.
    return value if callable(value) or isinstance(value, Frozen) else json_value(value, column)


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        return list(value)
    if value.dtype.kind == "f":
        return float(str(value))  # `item` would turn a float32's 0.1 into 0.10000000149.
    if value.dtype.kind in "mM":  # `item` would give nanoseconds as an integer.
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value.item()
