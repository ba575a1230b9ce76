"""Write a run's trials as CSV, Parquet or JSON lines, or return them as a pandas frame."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO, TypeVar

from fairtrial.core.case import Case, Trial
from fairtrial.core.errors import missing_extra
from fairtrial.core.jsontext import as_text, encodable, strict_json
from fairtrial.logs.jsonl import FACTS, facts_of, trial_line
from fairtrial.render.data import write_rows
from fairtrial.store.stored_run import StoredRun

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")
Kind = Literal["string", "int64", "float64", "bool"]

TRIAL_COLUMNS: dict[str, Kind] = {
    **dict.fromkeys(FACTS, "string"),
    "repeat": "int64",
    "passed": "bool",
    "duration_ms": "float64",
    "input_tokens": "int64",
    "output_tokens": "int64",
    "cost_usd": "float64",
}
_USAGE_COLUMNS = ("input_tokens", "output_tokens", "cost_usd")
_IN_PANDAS = {"string": "object", "int64": "Int64", "float64": "float64", "bool": "boolean"}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_ROWS_AT_ONCE = 10_000
_CHARACTERS_AT_ONCE = 16_000_000


def column_kinds(metrics: list[str]) -> dict[str, Kind]:
    """Return each column's type, which does not depend on the values."""
    kinds = dict(TRIAL_COLUMNS)
    for metric in metrics:
        for column, field in _score_columns(metric).items():
            kinds[column] = "float64" if field == "value" else "string"
    return kinds


def flat_row(trial: Trial, metrics: list[str]) -> dict[str, Any]:
    """Return a trial as one row, with a value, a status and a reason for each metric."""
    row = facts_of(trial) | {"duration_ms": trial.trace.duration_ms}
    usage = trial.trace.usage
    row |= {name: getattr(usage, name) for name in _USAGE_COLUMNS}
    for metric in metrics:
        score = trial.scores.get(metric)
        for column, field in _score_columns(metric).items():
            row[column] = score and getattr(score, field)
    return row


def typed_rows(trials: Iterable[Trial], metrics: list[str]) -> Iterator[list[Any]]:
    """Yield a row for each trial, with objects and lists as JSON text and blanks as `None`."""
    kinds = column_kinds(metrics)
    for trial in trials:
        yield [
            encodable(as_text(value)) if kinds[name] == "string" and value is not None else value
            for name, value in flat_row(trial, metrics).items()
        ]


def batches(
    items: Iterable[T], most: int, size_of: Callable[[T], int], largest: int
) -> Iterator[list[T]]:
    """Yield lists of up to `most` items and a total size of `largest`, or one oversized item."""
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
    """Yield `typed_rows` in batches of at most 10,000, and fewer when the rows are long."""

    def characters(row: list[Any]) -> int:
        return sum(len(cell) for cell in row if isinstance(cell, str))

    return batches(typed_rows(trials, metrics), _ROWS_AT_ONCE, characters, _CHARACTERS_AT_ONCE)


def write_csv(run: StoredRun, out: TextIO) -> None:
    metrics = list(run.record.metrics)
    rows = (flat_row(trial, metrics).values() for trial in run.trials())
    write_rows(column_kinds(metrics), rows, out)


def write_parquet(run: StoredRun, path: Path) -> None:
    pyarrow = _pyarrow()
    metrics = list(run.record.metrics)
    schema = pyarrow.schema(column_kinds(metrics).items())
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for rows in row_batches(run.trials(), metrics):
            columns = list(map(list, zip(*rows, strict=True)))
            writer.write_table(pyarrow.table(columns, schema=schema))


def is_our_parquet(path: Path) -> bool:
    pyarrow = _pyarrow()
    try:
        columns = pyarrow.parquet.read_schema(path).names
    except (OSError, ValueError):
        return False
    return bool(columns[: len(TRIAL_COLUMNS)] == list(TRIAL_COLUMNS))


def data_frame(run: StoredRun) -> "pandas.DataFrame":
    """Return a row for each trial, with its case's columns last. Values keep their types."""
    try:
        import pandas
    except ImportError:
        raise missing_extra("to_pandas()", "pandas") from None

    metrics = list(run.record.metrics)
    kinds = column_kinds(metrics)
    rows, cases = [], []
    for trial in run.trials():
        rows.append(flat_row(trial, metrics))
        cases.append(_case_columns(trial.case, run.record.columns))
    frame = pandas.DataFrame(rows, columns=list(kinds), dtype=object)
    frame = frame.astype({name: _IN_PANDAS[kind] for name, kind in kinds.items()})
    names = dict.fromkeys(name for case in cases for name in case)
    taken, own = {*kinds, *names}, {}
    for name in names:
        free = name
        while free in kinds or (free != name and free in taken):
            free = f"case.{free}"
        taken.add(free)
        values = [case.get(name) for case in cases]
        if name == run.record.columns.get("id") and all(map(_INTEGER.fullmatch, map(str, values))):
            values = [int(str(value)) for value in values]
        own[free] = pandas.Series(values, dtype=_pandas_kind(values))
    return pandas.concat([frame, pandas.DataFrame(own, index=frame.index)], axis="columns")


def _case_columns(case: Case, read_from: dict[str, str]) -> dict[str, Any]:
    """Return what a trial's row lacks of its case, under the names that the user's table had."""
    roles = case.model_dump(
        include={"turns", "metrics", "files"}, exclude_defaults=True, mode="json"
    )
    roles |= {"group": case.group, "tags": list(case.tags), "metadata": case.metadata}
    values = {role: value for role, value in roles.items() if value or role in read_from}
    values |= case.fields
    values |= {"id": case.id, "input": case.input, "reference": case.reference}
    columns = {}
    for key, value in values.items():
        name = read_from.get(key, key)
        is_in_row = name == key and key in ("input", "reference", "answer")
        if not is_in_row and (key != "id" or key in read_from):
            columns[name] = value
    return columns


def _pandas_kind(values: list[Any]) -> str:
    """Return the type for a column, in which a gap does not turn whole numbers into floats."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int} and all(value is None or abs(value) < 2**63 for value in values):
        return "Int64"
    return (
        "boolean"
        if kinds == {bool}
        else "float64"
        if {float} <= kinds <= {int, float}
        else "object"
    )


def _pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Writing Parquet", "parquet") from None
    return pyarrow


def _score_columns(metric: str) -> dict[str, str]:
    """Map each of a metric's columns to the field of the score that it holds."""
    name = f"scores.{metric}" if metric in TRIAL_COLUMNS else metric
    return {name: "value", f"{name}.status": "status", f"{name}.reason": "reason"}


def write_jsonl(run: StoredRun, out: TextIO) -> None:
    for trial in run.trials():
        out.write(f"{strict_json(trial_line(trial))}\n")
