"""Take values and mapped fields from other programs' records, without trusting their types."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from fairtrial.core.errors import InputError, describe, did_you_mean
from fairtrial.core.jsontext import from_json
from fairtrial.core.usage import Usage

Json = dict[str, Any]


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """Turn whatever a record of the wrong shape raises into an `InputError` that names `what`."""
    try:
        yield
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f'not a valid {what}: "{where}": {first["msg"]}.') from None
    except KeyError as error:
        raise InputError(f'not a valid {what}: "{error.args[0]}" is missing.') from None
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"not a valid {what}: {describe(error)}.") from None
    except RecursionError:
        raise InputError(f"not a valid {what}: it is nested too deeply.") from None


def first_of(record: Mapping[str, Any], *keys: str) -> Any:
    """Return the value of the first of these keys that has one."""
    return next((record[key] for key in keys if record.get(key) is not None), None)


def dig(value: Any, *keys: str) -> Any:
    """Return the value under these nested keys, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def parsed(value: Any) -> Any:
    """Parse text that holds a JSON object or list. Return any other value unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return from_json(value)
        except ValueError:
            return value
    return value


def number(value: Any) -> float | None:
    """Return a finite number, even one written as text, or `None` for a blank or NaN."""
    if value is None or value == "":
        return None
    found = float(value)
    return found if math.isfinite(found) else None


def epoch_seconds(moment: Any) -> float | None:
    """Return an ISO time in seconds since the epoch. A time without a zone is taken as UTC."""
    try:
        time = datetime.fromisoformat(moment)
    except (TypeError, ValueError):
        return None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def check_usage(usage: Usage) -> None:
    for name, count in vars(usage).items():
        if count is not None and count < 0:
            raise InputError(f'"{name}" is {count}, below 0. Correct it, or leave it out.')


def spent_since(before: Usage | None, now: Usage) -> Usage | None:
    """Return a running total's growth, or `None` if a count fell, so it is no running total."""
    if before is None:
        return now
    grown = {name: count - (getattr(before, name) or 0) for name, count in now if count is not None}
    return None if any(count < 0 for count in grown.values()) else Usage.model_validate(grown)


USUAL_NAMES: dict[str, tuple[str, ...]] = {
    "messages": ("messages", "traj", "trajectory", "conversation", "items"),
    "id": ("task_id", "case", "case_id", "conversation_id", "session_id", "trace_id", "id"),
    "variant": ("variant", "model"),
    "repeat": ("repeat", "trial"),
    "outcome": ("outcome", "reward"),
    "error": ("error",),
    "reference": ("reference",),
    "setup_context": ("setup_context",),
    "metadata": ("metadata",),
    "duration_ms": ("duration_ms",),
    "input": (),
    "answer": ("answer", "response"),
    "contexts": ("contexts",),
    "tool_calls": (),
    "input_tokens": (),
    "output_tokens": (),
    "cost_usd": ("cost_usd",),
}
MESSAGE_FIELDS = ("role", "content")
"""These two are looked up in each message, not in the record."""


class Fields:
    """Looks fields up in records. A mapping's values are keys or JMESPath expressions."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        known = [*USUAL_NAMES, *MESSAGE_FIELDS]
        for name in mapping:
            if name not in known:
                fix = did_you_mean(name, known) or f" Use one of: {', '.join(known)}."
                raise InputError(f'a log has no field "{name}".{fix}')
        self.mapping = dict(mapping)
        self._finders = {name: _finder(path) for name, path in mapping.items()}
        self._found: set[str] = set()

    def get(self, name: str, record: Json) -> Any:
        if name not in self._finders:
            return first_of(record, *USUAL_NAMES.get(name, (name,)))
        value = self._finders[name](record)
        if value is not None:
            self._found.add(name)
        return value

    def never_found(self) -> list[str]:
        """Return the mapped fields that no record has had so far."""
        return [name for name in self.mapping if name not in self._found]


def _finder(path: str) -> Callable[[Json], Any]:
    import jmespath

    try:
        search = jmespath.compile(path).search
    except jmespath.exceptions.JMESPathError:  # A plain key, such as "User Message".
        return lambda record: record.get(path)
    return lambda record: record[path] if path in record else search(record)
