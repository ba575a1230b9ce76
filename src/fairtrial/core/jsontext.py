"""Convert values to and from JSON text, and hash them."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import pydantic_core
from pydantic_core import to_jsonable_python

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr)


def to_json(value: Any) -> str:
    """Return compact JSON that encodes as UTF-8. A value that JSON cannot hold becomes a `repr`."""
    try:
        return pydantic_core.to_json(value, fallback=repr).decode()
    except ValueError:  # A lone surrogate, which only the standard library can write.
        return json.dumps(value, separators=(",", ":"), default=repr)


def strict_json(value: Any) -> str:
    """Return ASCII JSON that any parser accepts, with `null` in place of NaN and infinity."""
    try:
        return json.dumps(value, allow_nan=False)
    except (ValueError, TypeError):
        return json.dumps(json.loads(to_json(value), parse_constant=lambda _: None))


def from_json(text: str | bytes) -> Any:
    """Parse JSON, or raise `ValueError`."""
    try:
        return pydantic_core.from_json(text)
    except (ValueError, TypeError):  # Perhaps a lone surrogate; and `json` names the line.
        try:
            return json.loads(text)
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def as_text(value: Any) -> str:
    """Return text unchanged, an empty string for `None`, and any other value as readable JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=repr)


def without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose value is not `None`."""
    return {name: value for name, value in values.items() if value is not None}


def encodable(text: str) -> str:
    """Return the text with each lone surrogate escaped, so that UTF-8 can encode the result."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def fingerprint(value: Any) -> str:
    """Hash a value to sixteen hex digits. The order of keys makes no difference."""
    try:
        canonical = _CANONICAL.encode(value)
    except TypeError:  # Keys of mixed types do not sort until JSON has made them text.
        canonical = _CANONICAL.encode(json.loads(to_json(value)))
    return hashlib.blake2b(canonical.encode(), digest_size=8).hexdigest()


def content_hash(data: bytes) -> str:
    """Return the SHA-256 under which an image or a file's contents is stored."""
    return hashlib.sha256(data).hexdigest()


def plain(value: Any) -> Any:
    """Convert a value to plain JSON data, as the store would give it back."""
    if type(value) is str:
        return value
    try:
        value = to_jsonable_python(value, fallback=_unknown, by_alias=False)
        json.dumps(value)  # Python refuses to write an integer of thousands of digits.
        return value
    except (ValueError, TypeError):
        # Bytes that are not text, a lone surrogate, or a model whose schema is not built yet.
        return json.loads(json.dumps(value, default=_unknown))


def _unknown(value: Any) -> Any:
    if hasattr(value, "tolist"):  # Arrays and numbers of numpy and its kin.
        return value.tolist()
    # These come here only if pydantic fails on them, as on the bytes that sign Gemini's thoughts.
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=False)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return repr(value)
