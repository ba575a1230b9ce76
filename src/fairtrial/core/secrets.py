"""Keep secrets out of stores, logs and reports.

`core/credentials.py` decides what a secret is. Code that reads a secret registers it here, and the
environment is searched automatically. Code that stores or prints redacts its values here, so a key
that a server or a traceback echoes is caught too.
"""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import quote, quote_plus

from fairtrial.core.base import Frozen
from fairtrial.core.credentials import SHORTEST_SECRET, secrets_in, secrets_in_settings
from fairtrial.core.jsontext import from_json, to_json

REDACTED = "[redacted]"

Model = TypeVar("Model", bound=Frozen)

# The fields of models that hold the run's own names, ids and hashes. Rows are joined by them.
_OWN_FIELDS = re.compile(
    "id|parent|steps|events|hits|blob|before|after|files|hash|fingerprint|suite|suite_path|run|"
    "traces_from|variants?|metric|baselines?|source|reads|git_commit|versions|options"
)
# Such as `setup_context` or `input_tokens`: a key that gives data its structure.
_STRUCTURAL_KEY = re.compile(r"[a-z]+(_[a-z]+)+")
_HASH = re.compile(r"[0-9a-f]{64}")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]+|\\.)*+"|(?:[-+.\w]|\[redacted\])+', re.DOTALL)
_CUT_ESCAPE = re.compile(r"(\\\\)|\\(?:u[0-9a-fA-F]{0,3})?(?=\[redacted\])")


class _Registry:
    """Holds every encoding of every secret. It has no lock, as a process may fork at any time."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self._longest_first: list[str] = []
        self._environment: dict[Any, Any] = {}

    def add(self, secret: str, source: str) -> None:
        for spelling in _spellings(secret):
            self.sources.setdefault(spelling, source)

    def spellings(self) -> list[str]:
        # Comparing the mapping behind `os.environ` takes a microsecond, and decoding it a hundred.
        now = getattr(os.environ, "_data", os.environ)
        if now != self._environment:
            seen = dict(now)
            for key, value in seen.items() - self._environment.items():
                name = os.fsdecode(key)
                for secret in secrets_in(name, os.fsdecode(value)):
                    self.add(secret, f"the environment variable {name}")
            self._environment = seen
        spellings = self._longest_first
        if len(spellings) != len(self.sources):
            spellings = self._longest_first = sorted(self.sources.copy(), key=len, reverse=True)
        return spellings


_registry = _Registry()


def register_secret(secret: str, source: str = "a key that this run uses") -> str:
    """Redact a known secret from now on, and return the secret."""
    if len(secret) >= SHORTEST_SECRET:
        _registry.add(secret, source)
    return secret


def register_secrets_in(settings: Any, where: str) -> None:
    """Register each secret that is written out in settings, such as headers or a command line."""
    for name, secret in secrets_in_settings(settings):
        _registry.add(secret, f"{name} in {where}" if name else f"a secret in {where}")


def register_environment_secrets() -> None:
    """Register the environment's secrets now, in case users' code unsets the variables later."""
    _registry.spellings()


def secret_source(*values: Any) -> str | None:
    """Return the origin of a secret found in the values, or `None` if they hold no secret."""
    if not (spellings := _registry.spellings()):
        return None
    for value in values:
        text = value.decode(errors="replace") if isinstance(value, bytes) else value
        if found := _first_in(text if isinstance(text, str) else to_json(text), spellings):
            return _registry.sources[found]
    return None


def redact(text: str) -> str:
    """Return the text without any secret. Text that is a JSON object or list stays JSON."""
    hidden = text
    for spelling in _registry.spellings():
        if spelling in hidden:
            hidden = hidden.replace(spelling, REDACTED)
    if hidden is not text and text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            from_json(text)
            from_json(mended := mend_json(hidden))
            return mended
    return hidden


def redact_bytes(data: bytes) -> bytes:
    """Return a file's contents without any secret."""
    for spelling in _registry.spellings():
        data = data.replace(spelling.encode(errors="backslashreplace"), REDACTED.encode())
    return data


def redact_data(value: Any) -> Any:
    """Return plain JSON data without any secret. A number that holds a secret becomes text."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return [redact_data(item) for item in value]
    if isinstance(value, dict):
        return {
            new: value[key] if _is_own_entry(key, value[key]) else redact_data(value[key])
            for key, new in _redacted_keys(value)
        }
    if isinstance(value, int | float) and (hidden := redact(written := to_json(value))) != written:
        return hidden
    return value


def redacted(model: Model) -> Model:
    """Return a model without any secret. The run's own names, ids and figures never change."""
    spellings = _registry.spellings()
    if not spellings or not _first_in(text := model.to_json(), spellings):
        return model
    # Read back first, since an object that JSON cannot hold shows its secret only as its `repr`.
    return _redact_model(model.from_json(text), model)


def redacted_json(model: Frozen) -> str:
    """Return `redacted(model).to_json()`, serialising only once when there is nothing to hide."""
    text = model.to_json()
    return redacted(model).to_json() if _first_in(text, _registry.spellings()) else text


def _first_in(text: str, spellings: list[str]) -> str | None:
    for spelling in spellings:
        if spelling in text:
            return spelling
    return None


def mend_json(text: str) -> str:
    """Repair JSON text in which `[redacted]` replaced part of a number or an escape."""

    def mend(match: re.Match[str]) -> str:
        token = match[0]
        if REDACTED not in token:
            return token
        return _CUT_ESCAPE.sub(r"\1", token) if token.startswith('"') else f'"{token}"'

    return _JSON_TOKEN.sub(mend, text)


def _redact_model(model: Model, original: Any) -> Model:
    changes = {}
    for name, field in type(model).model_fields.items():
        value, kind = getattr(model, name), field.annotation
        if field.exclude:
            value = getattr(original, name, value)
            if name == "blobs":
                value = {key: redact_bytes(data) for key, data in value.items()}
        elif name == "files" and isinstance(value, dict):
            value = {new: value[path] for path, new in _redacted_keys(value)}
        elif not _OWN_FIELDS.fullmatch(name) and _admits(kind, Any):
            value = tuple(redact_data(value)) if isinstance(value, tuple) else redact_data(value)
        else:
            is_own = bool(_OWN_FIELDS.fullmatch(name)) or _admits(kind, Literal)
            value = _redact_typed(value, getattr(original, name, None), is_own=is_own)
        changes[name] = value
    return model.model_copy(update=changes)


def _redact_typed(value: Any, original: Any, *, is_own: bool) -> Any:
    """Redact a field of a known type. Numbers and keys are the run's own there, and stay."""
    if isinstance(value, Frozen):
        return _redact_model(value, original)
    if isinstance(value, tuple | list):
        return type(value)(_redact_typed(item, None, is_own=is_own) for item in value)
    if isinstance(value, dict):
        return {key: _redact_typed(item, None, is_own=is_own) for key, item in value.items()}
    return redact(value) if isinstance(value, str) and not is_own else value


def _admits(annotation: Any, kind: Any) -> bool:
    is_kind = annotation is kind or get_origin(annotation) is kind
    return is_kind or any(_admits(inner, kind) for inner in get_args(annotation))


def _is_own_entry(key: Any, value: Any) -> bool:
    """Return whether an entry is read back later: an image's hash or a simulated user's usage."""
    return key == "user_usage" or (key == "blob" and bool(_HASH.fullmatch(str(value))))


def _redacted_keys(mapping: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each key with a redacted form that no other key of the mapping has."""
    taken = set(mapping)
    for key in mapping:
        new = redact(key) if isinstance(key, str) and not _STRUCTURAL_KEY.fullmatch(key) else key
        while new != key and new in taken:
            new += "'"
        taken.add(new)
        yield key, new


def _spellings(secret: str) -> set[str]:
    data = secret.encode(errors="backslashreplace")
    plain = {secret, quote(data), quote(data, safe=""), quote_plus(data), repr(secret)[1:-1]}
    # Basic authentication encodes a user's name first, which can shift the secret by two bytes.
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + data).decode()
        plain.add(encoded[-(-shift * 4 // 3) : (shift + len(data)) * 4 // 3])
    # Twice, for JSON text inside a value: a serialised model is searched as it stands.
    for _ in range(2):
        plain |= {
            json.dumps(each, ensure_ascii=is_ascii)[1:-1]
            for each in plain
            for is_ascii in (True, False)
        }
    return plain
