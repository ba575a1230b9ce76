"""Check a metric's signature, and its options against it, before any call is paid for."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.yamltext import as_numbers

RESERVED = ("as", "pass_at")

_Parameter = inspect.Parameter

# What other libraries hand a scorer. Given the item or `ctx` in their place, it would not raise.
_PARTS_OF_AN_ITEM = {
    *("answer", "output", "outputs", "response", "completion", "prediction", "actual", "text"),
    *("reference", "expected", "expected_output", "target", "gold", "ground_truth", "label"),
    *("input", "inputs", "question", "contexts", "trace"),
}


def takes_context(function: Callable[..., Any]) -> bool:
    """Whether it is called as `(item, ctx)`, and not as `(item)`."""
    parameters = list(inspect.signature(function).parameters.values())
    if any(parameter.kind is _Parameter.VAR_POSITIONAL for parameter in parameters):
        return True
    if len(parameters) < 2 or parameters[1].kind > _Parameter.POSITIONAL_OR_KEYWORD:
        return False
    return parameters[1].default is _Parameter.empty or parameters[1].name in ("ctx", "context")


def check_parameters(name: str, function: Callable[..., Any]) -> None:
    """Refuse a function that is not written to take the item, and perhaps `ctx`."""
    parameters = list(inspect.signature(function).parameters.values())
    if not any(parameter.kind <= _Parameter.VAR_POSITIONAL for parameter in parameters):
        raise InputError(f"{name} takes no argument. Write it as (item) or (item, ctx).")
    item, *ctx = parameters[: 1 + takes_context(function)]
    mistaken = [item] if item.name in _PARTS_OF_AN_ITEM or item.annotation in (str, "str") else []
    for parameter in (*mistaken, *(each for each in ctx if not _may_be_context(each))):
        raise InputError(
            f'{name} takes "{parameter.name}", but a metric is called with (item) or (item, ctx). '
            'Read item["answer"], item["reference"] and so on, and put options after a `*`.'
        )


def _may_be_context(parameter: inspect.Parameter) -> bool:
    return (
        parameter.kind > _Parameter.POSITIONAL_OR_KEYWORD
        or re.fullmatch(r"_.*|c|.*(ctx|context)", parameter.name) is not None
        or "EvalContext" in str(parameter.annotation)
    )


def options_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters after `item` and `ctx`."""
    parameters = list(inspect.signature(function).parameters.values())
    return {
        parameter.name: parameter
        for parameter in parameters[1 + takes_context(function) :]
        if parameter.kind in (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
    }


def check_options(
    name: str, function: Callable[..., Any], given: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """The options as their annotations would have them, with paths found from `folder`."""
    parameters = inspect.signature(function).parameters.values()
    known = options_of(function)
    if not any(parameter.kind is _Parameter.VAR_KEYWORD for parameter in parameters):
        for option in given.keys() - known.keys():
            choices = [*known, *RESERVED]
            hint = did_you_mean(option, choices) or f" Its options are {', '.join(choices)}."
            raise InputError(f'{name} has no option "{option}".{hint}')
    for option, parameter in known.items():
        if parameter.default is _Parameter.empty and option not in given:
            raise InputError(
                f'{name} needs the option "{option}". Write {{{name}: {{{option}: ...}}}}.'
            )
    hints = _annotations(function) if given else {}
    return {
        option: _located(_converted(name, option, value, hints.get(option, Any)), folder)
        for option, value in given.items()
    }


def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(getattr(function, "func", function), include_extras=True)
    except (NameError, TypeError):  # Annotations that only a type checker can resolve.
        return {}


def _converted(name: str, option: str, value: Any, annotation: Any) -> Any:
    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:  # A class of the user's own.
        return value
    if _may_hold_anything(annotation):
        value = as_numbers(value)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
    try:  # YAML reads the 42 of `text: 42` as a number.
        return adapter.validate_python(_numbers_as_text(value))
    except ValidationError:
        raise InputError(f'the option "{option}" of {name} is wrong: {problem}.') from None


def _may_hold_anything(annotation: Any) -> bool:
    return annotation in (Any, dict) or any(map(_may_hold_anything, typing.get_args(annotation)))


def _numbers_as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_numbers_as_text(item) for item in value]
    return str(value) if type(value) in (int, float) else value


def _located(value: Any, folder: Path) -> Any:
    if not isinstance(value, Path):
        return value
    if not (folder / value).exists():
        raise InputError(f'there is no file "{value}" in {folder}. Correct the path.')
    return folder / value
