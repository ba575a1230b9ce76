"""Take values from records that other programs wrote, without trusting their types."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from fairtrial.core.errors import InputError, describe
from fairtrial.core.jsontext import from_json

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
    """The value of the first of these keys that has one."""
    return next((record[key] for key in keys if record.get(key) is not None), None)


def dig(value: Any, *keys: str) -> Any:
    """The value under these nested keys, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def parsed(value: Any) -> Any:
    """Text that holds a JSON object or list as that value; anything else as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return from_json(value)
        except ValueError:
            return value
    return value


def number(value: Any) -> float | None:
    """A finite number, even one written as text; `None` for a blank or NaN."""
    if value is None or value == "":
        return None
    found = float(value)
    return found if math.isfinite(found) else None


def epoch_seconds(moment: Any) -> float | None:
    """An ISO time in seconds since the epoch. One without a zone is taken as UTC."""
    try:
        time = datetime.fromisoformat(moment)
    except (TypeError, ValueError):
        return None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
