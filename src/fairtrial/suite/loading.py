"""Read a suite from a file, or make one from its keys."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats import evals_registry
from fairtrial.formats.evals_samples import holds_responses
from fairtrial.formats.yamltext import Document, as_numbers, read_yaml
from fairtrial.suite.faults import first_fault
from fairtrial.suite.model import Suite

# Under these keys any JSON may stand, so no schema says that 0.70 is meant as a number.
_FREE_FORM = ("params", "body")


def load_suite(path: str | os.PathLike[str]) -> Suite:
    """The suite in a YAML file or a folder's `suite.yaml`, a prompt's, or an OpenAI Evals file's.

    `FILE:NAME` picks one of the evals in a registry's file.
    """
    file, eval_name = _split_name(Path(path))
    if file.is_dir():
        file /= "suite.yaml"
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
        problem, path = first_fault(keys, failure)
    raise InputError(problem, document.place(*path) if document else None)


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
