"""Values to and from JSON text, and their fingerprints."""

import hashlib
import json
from typing import Any

import pydantic_core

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
