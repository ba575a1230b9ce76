"""Settle what a case is graded by: its own fields first, then the metric's options."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from fairtrial.core.errors import InputError
from fairtrial.formats.fixture_files import Assertion, GradingSchema, checked, read_as
from fairtrial.formats.text import unreadable_file
from fairtrial.metrics.checks.json_values import parse_json
from fairtrial.metrics.checks.matching import shown

T = TypeVar("T")

USUAL_PROSE = (
    "rationale",
    "reason",
    "reasons",
    "drop_reason",
    "blockers",
    "notes",
    "summary",
    "explanation",
    "details",
    "description",
)


def check_options(
    *,
    prose: Sequence[str] | None = None,
    schema_file: Path | None = None,
    assertions: Mapping[str, Any] | Path | None = None,
    missing: str = "fail",
    **_: Any,
) -> None:
    ignores_missing(missing)
    prose_keys(None, prose, schema_file)
    assertions_of(None, assertions)


def ignores_missing(missing: str) -> bool:
    if missing not in ("fail", "ignore"):
        raise InputError(f"missing is {shown(missing)}. Write fail or ignore.")
    return missing == "ignore"


def expected_value(reference: Any) -> Any:
    """The reference as an object or a list, which a spreadsheet's cell holds as JSON text."""
    expected = _decoded(reference)
    if not isinstance(expected, dict | list):
        raise InputError(
            f"the reference {shown(reference)} is not a JSON object or list. "
            "Write one, or use another metric."
        )
    return expected


def prose_keys(own: Any, prose: Sequence[str] | None, schema_file: Path | None) -> Sequence[str]:
    if prose is not None and schema_file is not None:
        raise InputError("prose and schema_file both name the prose fields. Keep one.")
    if own not in (None, ""):
        return _checked(list[str], _decoded(own), "the case's prose_fields")
    if schema_file is not None:
        return _from_file(GradingSchema, schema_file).prose_fields
    return USUAL_PROSE if prose is None else _checked(list[str], prose, "prose")


def assertions_of(own: Any, option: Mapping[str, Any] | Path | None) -> dict[str, Assertion]:
    given = option if own in (None, "") else _decoded(own)
    if isinstance(given, Path):
        return _from_file(dict[str, Assertion], given)
    return _checked(dict[str, Assertion], given, "assertions") if given else {}


def _decoded(value: Any) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _checked(shape: type[T], value: Any, place: str) -> T:
    adapter: TypeAdapter[T] = _adapter(cast(Hashable, shape))
    return checked(adapter, value, place)


@functools.cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _from_file(shape: type[T], file: Path) -> T:
    path = Path(file)
    try:
        read: T = _read_once(cast(Hashable, shape), path, path.stat().st_mtime_ns)
    except OSError as error:
        raise unreadable_file(path, error) from None
    return read


@functools.lru_cache(maxsize=64)
def _read_once(shape: Any, path: Path, changed_at: int) -> Any:
    return read_as(shape, path)
