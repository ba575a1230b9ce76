"""Settle what a case is graded by: its own fields first, then the metric's options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.formats.fixture_files import Assertion, checked, read_assertions, read_prose_fields
from fairtrial.metrics.checks.json_values import parse_json
from fairtrial.metrics.checks.matching import shown
from fairtrial.metrics.option_files import read_once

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


def with_numbers_of(given: Any, listed: list[Any]) -> list[Any]:
    """A case file's list of references holds `2.5` and `true` as text, as answers would be.

    Where the answer has a number or a boolean in that place, the text is read as one again.
    """
    if not isinstance(given, list) or len(given) != len(listed):
        return listed
    return [
        _decoded(one) if isinstance(other, int | float) else one
        for one, other in zip(listed, given, strict=True)
    ]


def with_spellings_of(given: Any, expected: Any, written: Any) -> Any:
    """Return the expected value, with YAML's spelling of each number that the answer gives as text.

    `written` has the shape of `expected`, and holds those spellings.
    """
    if isinstance(expected, dict) and isinstance(given, dict) and isinstance(written, dict):
        return {
            key: with_spellings_of(given.get(key), value, written.get(key))
            for key, value in expected.items()
        }
    if isinstance(expected, list) and isinstance(given, list) and isinstance(written, list):
        if len(expected) == len(given) == len(written):
            return list(map(with_spellings_of, given, expected, written))
        return expected
    is_spelled = type(expected) in (int, float) and isinstance(written, str)
    return written if is_spelled and isinstance(given, str) else expected


def prose_keys(own: Any, prose: Sequence[str] | None, schema_file: Path | None) -> Sequence[str]:
    if prose is not None and schema_file is not None:
        raise InputError("prose and schema_file both name the prose fields. Keep one.")
    if own not in (None, ""):
        return checked(list[str], _decoded(own), "the case's prose_fields")
    if schema_file is not None:
        return read_once(read_prose_fields, Path(schema_file))
    return USUAL_PROSE if prose is None else checked(list[str], prose, "prose")


def assertions_of(own: Any, option: Mapping[str, Any] | Path | None) -> dict[str, Assertion]:
    given = option if own in (None, "") else _decoded(own)
    if isinstance(given, Path):
        return read_once(read_assertions, given)
    return checked(dict[str, Assertion], given, "assertions") if given else {}


def _decoded(value: Any) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value
