"""Values to and from JSON text, and their fingerprints."""

import dataclasses
import hashlib
import json
from typing import Any

import pydantic_core
from pydantic_core import to_jsonable_python

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr)


def to_json(value: Any) -> str:
    """Compact JSON that always encodes as UTF-8. What JSON cannot hold becomes its `repr`."""
    try:
        return pydantic_core.to_json(value, fallback=repr).decode()
    except ValueError:  # A lone surrogate, which only the standard library can write.
        return json.dumps(value, separators=(",", ":"), default=repr)


def strict_json(value: Any) -> str:
    """ASCII JSON that any reader takes: NaN and infinity, which are not JSON, become `null`."""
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
    """Text as it is, nothing for `None`, and any other value as readable JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=repr)


def encodable(text: str) -> str:
    """The text with each lone surrogate written as its escape, so that it fits in UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def fingerprint(value: Any) -> str:
    """Sixteen hex digits that change when the value does, whatever the order of its keys."""
    try:
        canonical = _CANONICAL.encode(value)
    except TypeError:  # Keys of mixed types do not sort until JSON has made them text.
        canonical = _CANONICAL.encode(json.loads(to_json(value)))
    return hashlib.blake2b(canonical.encode(), digest_size=8).hexdigest()


def content_hash(data: bytes) -> str:
    """The name under which an image or a file's contents is kept."""
    return hashlib.sha256(data).hexdigest()


def plain(value: Any) -> Any:
    """The value as it will come back from the store: only what JSON can hold."""
    if type(value) is str:
        return value
    try:
        value = to_jsonable_python(value, fallback=_unknown, by_alias=False)
        json.dumps(value)  # Python refuses to write an integer of thousands of digits.
        return value
    except ValueError:  # Such as bytes that are not text, or a lone surrogate.
        return json.loads(json.dumps(value, default=_unknown))


def _unknown(value: Any) -> Any:
    if hasattr(value, "tolist"):  # Arrays and numbers of numpy and its kin.
        return value.tolist()
    # These come here only if they hold bytes, such as the signature of Gemini's thoughts.
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=False)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return repr(value)
