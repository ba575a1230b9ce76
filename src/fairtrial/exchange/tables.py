"""A run's trials as a typed table: Parquet, or a pandas frame."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from fairtrial.core.errors import missing_extra
from fairtrial.core.jsontext import as_text, encodable
from fairtrial.core.trial import Trial
from fairtrial.exchange.lines import flat_columns, flat_row
from fairtrial.store.run import StoredRun

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")
Kind = Literal["string", "int64", "float64", "bool"]

_OF_A_TRIAL: dict[str, Kind] = {
    **dict.fromkeys(("repeat", "input_tokens", "output_tokens"), "int64"),
    **dict.fromkeys(("duration_ms", "cost_usd"), "float64"),
    "passed": "bool",
}
_IN_PANDAS = {"string": "object", "int64": "Int64", "float64": "float64", "bool": "boolean"}
_ROWS_AT_ONCE = 10_000
_CHARACTERS_AT_ONCE = 16_000_000


def column_kinds(metrics: list[str]) -> dict[str, Kind]:
    """Each column's type. It follows from the plan, so a column of blanks has one too."""
    kinds = {name: _OF_A_TRIAL.get(name, "string") for name in flat_columns([])}
    for metric in metrics:
        value, *words = flat_columns([metric])[len(flat_columns([])) :]
        kinds[value] = "float64"
        kinds.update(dict.fromkeys(words, "string"))
    return kinds


def typed_rows(trials: Iterable[Trial], metrics: list[str]) -> Iterator[list[Any]]:
    """A row for each trial, in which an object or a list is JSON text. A blank is `None`."""
    kinds = column_kinds(metrics)
    for trial in trials:
        yield [
            encodable(as_text(value)) if kinds[name] == "string" and value is not None else value
            for name, value in flat_row(trial, metrics).items()
        ]


def batches(
    items: Iterable[T], most: int, size_of: Callable[[T], int], largest: int
) -> Iterator[list[T]]:
    """Lists of at most `most` items, whose sizes pass `largest` only for a single item."""
    batch: list[T] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and (len(batch) == most or total + size > largest):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def row_batches(trials: Iterable[Trial], metrics: list[str]) -> Iterator[list[list[Any]]]:
    """`typed_rows`, at most 10,000 at a time, and fewer when they are long."""

    def characters(row: list[Any]) -> int:
        return sum(len(cell) for cell in row if isinstance(cell, str))

    return batches(typed_rows(trials, metrics), _ROWS_AT_ONCE, characters, _CHARACTERS_AT_ONCE)


def write_parquet(run: StoredRun, path: Path) -> None:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Writing Parquet", "parquet") from None

    metrics = list(run.record.metrics)
    schema = pyarrow.schema(column_kinds(metrics).items())
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for rows in row_batches(run.trials(), metrics):
            columns = list(map(list, zip(*rows, strict=True)))
            writer.write_table(pyarrow.table(columns, schema=schema))


def data_frame(run: StoredRun) -> "pandas.DataFrame":
    """A row for each trial. Inputs, references and answers stay the values that they were."""
    try:
        import pandas
    except ImportError:
        raise missing_extra("to_pandas()", "pandas") from None

    metrics = list(run.record.metrics)
    kinds = column_kinds(metrics)
    rows = [flat_row(trial, metrics) for trial in run.trials()]
    frame = pandas.DataFrame(rows, columns=list(kinds), dtype=object)
    return frame.astype({name: _IN_PANDAS[kind] for name, kind in kinds.items()})
