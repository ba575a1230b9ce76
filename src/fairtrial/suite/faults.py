"""Word what pydantic finds wrong with a suite, in the terms in which the user wrote it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fairtrial.core.errors import did_you_mean
from fairtrial.formats.yamlvalues import Keys
from fairtrial.suite.schema import keys_at

_EXPECTED = {
    "dict_type": "keys with values",
    "model_type": "keys with values",
    "model_attributes_type": "keys with values",
    "list_type": "a list",
    "tuple_type": "a list",
    "string_type": "text",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_parsing": "true or false",
}
_EXAMPLES = {
    "gates": "gates: [{metric: exact, min: 0.8}]",
    "metrics": "metrics: [exact, {regex: {pattern: a+}}]",
    "variants": "variants: {old: {model: ...}, new: {model: ...}}",
}
_COMMON_PARAMS = frozenset({"temperature", "max_tokens", "top_p", "seed", "reasoning_effort"})


def first_fault(keys: Mapping[str, Any], failure: ValidationError) -> tuple[str, Keys]:
    """The problem with its fix, and the keys that lead to it."""
    errors = failure.errors()
    # A misspelt key also makes the right one look absent, and the slip is the better message.
    error = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    path = _written_path(keys, error)
    return _problem(error, path), path


def _written_path(keys: Any, error: ErrorDetails) -> Keys:
    """The error's location as the user wrote it, without the tags that pydantic adds for unions."""
    path: list[str | int] = []
    value, location = keys, list(error["loc"])
    while location:
        step = location.pop(0)
        if step == "live" and path[:1] in (["target"], ["variants"]) and location:
            location.pop(0)  # The kind of target, which is also one of its keys.
        elif (isinstance(value, Mapping) and step in value) or (
            isinstance(value, list) and isinstance(step, int)
        ):
            path.append(step)
            value = value[step]  # type: ignore[index]
    return tuple(path)


def _problem(error: ErrorDetails, path: Keys) -> str:
    kind, given = error["type"], error["input"]
    key = next((step for step in reversed(path) if isinstance(step, str)), "the suite")
    if kind == "extra_forbidden":
        return _unknown_key(key, path[:-1])
    if kind == "missing":
        return f'"{key}" needs the key "{error["loc"][-1]}". Add it.'
    if kind == "target_kind" and isinstance(given, dict):
        known = keys_at(path)
        if stray := next((name for name in given if name not in known), None):
            return _unknown_key(stray, path)
    if kind in _EXPECTED:
        problem = f'"{key}" must be {_EXPECTED[kind]}, and it is {_shown(given)}.'
        example = _EXAMPLES.get(key) if len(path) == 1 else None
        return f"{problem} Write it as in `{example}`." if example else problem
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if message.startswith("Input should"):
        return f'"{key}" {message.removeprefix("Input ")}, and it is {_shown(given)}.'
    return message if message.endswith("?") else f"{message}."


def _unknown_key(key: str, parent: Keys) -> str:
    known = [name for name in keys_at(parent) if name != "$schema"]
    if key in known:
        return f'the key "{key}" does not go with this kind of target. Remove it.'
    if key in _COMMON_PARAMS and "params" in known:
        hint = f" Put it under `params`, as in `params: {{{key}: ...}}`."
    elif not parent and key in keys_at(("target",)):
        hint = f" Put it under `target`, as in `target: {{{key}: ...}}`."
    else:
        hint = did_you_mean(key, known) or f" The keys here are {', '.join(known)}."
    return f'unknown key "{key}".{hint}'


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a set of keys"
    return "empty" if value is None else f'"{value}"'
