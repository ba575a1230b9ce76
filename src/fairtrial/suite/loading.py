"""Read a suite, and word its faults with their place and their fix."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats import evals_registry
from fairtrial.formats.evals_samples import holds_responses
from fairtrial.formats.yamltext import Document, as_numbers, read_yaml
from fairtrial.suite.model import Suite

DEFAULT_SUITE = "suite.yaml"

Keys = tuple[str | int, ...]

# Under these keys any JSON may stand, so no schema says that 0.70 is meant as a number.
_FREE_FORM = ("params", "body")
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


def load_suite(path: str | os.PathLike[str]) -> Suite:
    """The suite in a YAML file or a folder's `suite.yaml`, a prompt's, or an OpenAI Evals file's.

    `FILE:NAME` picks one of the evals in a registry's file.
    """
    file, eval_name = _split_name(Path(path))
    if file.is_dir():
        file /= DEFAULT_SUITE
    if not file.exists():
        nearby = did_you_mean(file.name, (other.name for other in file.parent.glob("*.y*ml")))
        fix = nearby or " Name a suite file, or write a starter with `fairtrial init`."
        raise InputError(f"there is no such file.{fix}", str(file))
    if file.suffix.lower() == ".md":
        from fairtrial.suite.prompt_suite import suite_for_prompt

        return suite_for_prompt(file)
    if file.suffix.lower() == ".jsonl" and holds_responses(file):
        return _eval_suite(file, None)
    document = read_yaml(file)
    if evals_registry.is_registry(document.value):
        return _eval_suite(file, evals_registry.registry_eval(document, file, eval_name))
    if eval_name is not None:
        raise InputError(f'this is not a file of evals. Leave ":{eval_name}" out.', str(file))
    if evals_registry.is_config(document.value):
        return _eval_suite(file, evals_registry.config_eval(document, file))
    if not isinstance(document.value, dict):
        raise InputError(
            "a suite is a set of keys, such as cases, target and metrics. "
            "If this file holds cases, name it in a suite: `fairtrial init` writes one.",
            document.place(),
        )
    keys = {
        key: value if key == "cases" else _with_numbers(value)
        for key, value in document.value.items()
        if value is not None and key != "$schema"
    }
    suite = make_suite(keys, document)
    suite._path, suite._document = file, document
    return suite


def make_suite(keys: Mapping[str, Any], document: Document | None = None) -> Suite:
    """The suite with these keys, or an `InputError` for its first fault."""
    try:
        return Suite.model_validate(keys)
    except ValidationError as failure:
        errors = failure.errors()
    # A misspelt key also makes the right one look absent, and the slip is the better message.
    error = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    path = _written_path(keys, error)
    raise InputError(_problem(error, path), document.place(*path) if document else None)


def suite_schema() -> dict[str, Any]:
    """The JSON Schema of suite files."""
    schema = Suite.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def schema_text() -> str:
    return json.dumps(suite_schema(), indent=2) + "\n"


def _split_name(path: Path) -> tuple[Path, str | None]:
    named = re.fullmatch(r"(.+\.ya?ml):(.+)", path.name, re.IGNORECASE)
    return (path.with_name(named[1]), named[2]) if named and not path.exists() else (path, None)


def _eval_suite(file: Path, given: evals_registry.Eval | None) -> Suite:
    """With no eval, the file itself holds samples with their responses."""
    from fairtrial.suite.openai_evals import samples_eval, suite_keys

    given = given or samples_eval(file)
    try:
        suite = make_suite(suite_keys(given))
    except InputError as error:
        raise error.at(given.place) from None
    suite._path = file
    return suite


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: as_numbers(item) if key in _FREE_FORM else _with_numbers(item)
            for key, item in value.items()
        }
    return [_with_numbers(item) for item in value] if isinstance(value, list) else value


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
        known = _keys_at(path)
        if stray := next((name for name in given if name not in known), None):
            return _unknown_key(stray, path)
    if kind in _EXPECTED:
        return f'"{key}" must be {_EXPECTED[kind]}, and it is {_shown(given)}.'
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if message.startswith("Input should"):
        return f'"{key}" {message.removeprefix("Input ")}, and it is {_shown(given)}.'
    return message if message.endswith("?") else f"{message}."


def _unknown_key(key: str, parent: Keys) -> str:
    known = [name for name in _keys_at(parent) if name != "$schema"]
    if key in known:
        return f'the key "{key}" does not go with this kind of target. Remove it.'
    hint = did_you_mean(key, known) or f" The keys here are {', '.join(known)}."
    return f'unknown key "{key}".{hint}'


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a set of keys"
    return "empty" if value is None else f'"{value}"'


def _keys_at(path: Keys) -> list[str]:
    """Every key that the schema allows under this path."""
    schema = suite_schema()

    def alternatives(node: Any) -> Iterator[dict[str, Any]]:
        if not isinstance(node, dict):
            return
        if "$ref" in node:
            yield from alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]])
        for choice in (*node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from alternatives(choice)
        yield node

    def child(node: dict[str, Any], step: str | int) -> Any:
        if isinstance(step, int):
            return node.get("items")
        return node.get("properties", {}).get(step) or node.get("additionalProperties")

    nodes = list(alternatives(schema))
    for step in path:
        nodes = [inner for node in nodes for inner in alternatives(child(node, step))]
    return list(dict.fromkeys(key for node in nodes for key in node.get("properties", ())))
