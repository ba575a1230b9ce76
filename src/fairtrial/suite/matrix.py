"""Expand a suite's `matrix` into variants: one for each combination of the axes' values."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from fairtrial.core.credentials import is_credential
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.secrets import redact
from fairtrial.targets.settings import FunctionSettings, ModelTargetSettings

Settings = ModelTargetSettings | FunctionSettings

MOST_VARIANTS = 256
_TEXT_AXES = ("model", "prompt", "system")
_PLAIN = re.compile(r"[\w./+@-]{1,40}")
_EXAMPLE = "matrix: {model: [a, b], params.temperature: [0, 0.7]}"


class Combination(NamedTuple):
    settings: Settings
    axes: dict[str, str]
    """The name of its value on each axis."""


class AxisError(InputError):
    """A mistake in a matrix, under the key `axis` if it is in one axis."""

    axis: str | None = None


def expand(target: object, matrix: Mapping[str, Any]) -> dict[str, Combination]:
    """Return the variants by name. The first has the first value of every axis."""
    if not isinstance(target, Settings):
        raise AxisError(
            "a matrix varies one `target` that is a model or a function. Give the suite such a "
            "target, or list the variants under `variants` with no matrix."
        )
    axes = {}
    for axis, values in matrix.items():
        try:
            _check_axis(axis, target, matrix)
            axes[axis] = _named_values(axis, values)
            if axis == "model" and isinstance(target, ModelTargetSettings):
                _check_one_provider(target, list(axes[axis].values()))
        except AxisError as error:
            error.axis = axis
            raise
    if (count := math.prod(map(len, axes.values()))) > MOST_VARIANTS:
        raise AxisError(
            f"this matrix gives {count:,} variants, and the most is {MOST_VARIANTS}. "
            "Leave out an axis, or some values."
        )
    variants = {}
    for names in itertools.product(*axes.values()):
        own, settings = dict(zip(axes, names, strict=True)), target
        for axis in sorted(axes):  # So that `params` comes before `params.NAME`.
            settings = _with_value(settings, axis, axes[axis][own[axis]])
        variants[",".join(_part(axis, name, axes) for axis, name in own.items())] = Combination(
            settings, own
        )
    return variants


def _part(axis: str, name: str, axes: Mapping[str, object]) -> str:
    short = axis.removeprefix("params.")
    return name if axis == "model" else f"{axis if short in axes else short}={name}"


def _check_axis(axis: str, target: Settings, matrix: Mapping[str, Any]) -> None:
    head, *keys = axis.split(".")
    if head == "params" and all(keys):
        for other in matrix:
            if keys and other.startswith(f"{axis}."):
                raise AxisError(f'"{other}" is a part of "{axis}". Vary only one of them.')
        return
    if isinstance(target, FunctionSettings):
        raise AxisError(
            f'a function has no "{axis}" to vary. To pass it as an argument, write `params.{axis}`.'
        )
    if axis not in _TEXT_AXES:
        hint = did_you_mean(axis, [*_TEXT_AXES, "params"])
        raise AxisError(
            f'a matrix varies model, prompt, system and params, and not "{axis}".'
            + (hint or f" For a request's parameter, write `params.{keys[-1] if keys else axis}`.")
        )


def _named_values(axis: str, given: Any) -> dict[str, Any]:
    """Return an axis's values by name. A mapping gives the names, and a list has them made."""
    if not isinstance(given, list | tuple | range | dict) or not given:
        raise AxisError(f'"{axis}" needs a list of values, as in `{_EXAMPLE}`.')
    values = list(given.values() if isinstance(given, dict) else given)
    for index, value in enumerate(values):
        _check_value(axis, value, is_named=isinstance(given, dict))
        if any(type(each) is type(value) and each == value for each in values[:index]):
            raise AxisError(f'value {index + 1} of "{axis}" is there twice. Remove one.')
    if isinstance(given, dict):
        names = [as_text(name) for name in given]
        for name in (name for name in names if not _PLAIN.fullmatch(name)):
            raise AxisError(f'"{name}" cannot name a value of "{axis}". Use one short word.')
    else:
        made = [_name_of(axis, value) for value in values]
        counts = Counter(made)
        names = [
            name if name and counts[name] == 1 else f"#{number}"
            for number, name in enumerate(made, start=1)
        ]
    return dict(zip(names, values, strict=True))


def _check_value(axis: str, value: Any, *, is_named: bool) -> None:
    if axis == "params" and not isinstance(value, dict):
        fix = "write `params.NAME: [...]`" if is_named else "write `[{temperature: 0}, {top_p: 1}]`"
        raise AxisError(f'each value of "params" is a set of parameters. To vary them, {fix}.')
    is_text = isinstance(value, str) and value.strip()
    if axis in _TEXT_AXES and not (is_text or (value is None and axis != "model")):
        raise AxisError(f'each value of "{axis}" is text, and one is {to_json(value)}. Quote it.')


def _name_of(axis: str, value: Any) -> str | None:
    """Return a short name that holds no secret, or `None` if the value needs a number."""
    if value is None:
        return "none"
    if axis == "model":
        return str(value)
    if axis == "params":
        names = {key: _name_of(f"params.{key}", each) for key, each in value.items()}
        joined = "+".join(f"{key}={name}" for key, name in names.items()) or "none"
        return joined if all(names.values()) and len(joined) <= 60 else None
    if axis in _TEXT_AXES:
        # An edit to a prompt's text keeps its number, so the variant still pairs with its base.
        is_file = re.fullmatch(r"\S+\.md", value, re.IGNORECASE)
        return re.split(r"[/\\]", value)[-1][: -len(".md")] if is_file else None
    text = getattr(value, "__name__", None) or as_text(value)
    is_secret = is_credential(axis.rpartition(".")[2], text) or redact(text) != text
    return text if _PLAIN.fullmatch(text) and not is_secret else None


def _check_one_provider(target: ModelTargetSettings, models: list[str]) -> None:
    """Refuse to send one provider's key, or its requests, to another's address."""
    if not (shared := [key for key in ("base_url", "api_key_env") if getattr(target, key)]):
        return
    from fairtrial.clients.providers import split_name

    each = (target.model_copy(update={"model": model}) for model in (target.model, *models))
    if len(providers := dict.fromkeys(split_name(one)[0].name for one in each)) > 1:
        raise AxisError(
            f"these models are of {' and '.join(providers)}, and the target's `{shared[0]}` would "
            "go to all of them. For one OpenAI-compatible server, write each as openai/MODEL; "
            "otherwise list them under `variants`."
        )


def _with_value(settings: Settings, axis: str, value: Any) -> Settings:
    head, *keys = axis.split(".")
    if head != "params":
        changes = {axis: value}
        if axis == "model" and value != getattr(settings, "model", None):
            changes["price"] = None  # It is the price of the target's own model.
        return settings.model_copy(update=changes)
    params = settings.params
    for path, each in [(keys, value)] if keys else (([key], value[key]) for key in value):
        params = _put(params, path, each, drops_null=isinstance(settings, ModelTargetSettings))
    return settings.model_copy(update={"params": params})


def _put(params: Any, path: list[str], value: Any, *, drops_null: bool) -> dict[str, Any]:
    """Return a copy with the value at a path. For a model, a null leaves the parameter out."""
    key, *rest = path
    changed = dict(params) if isinstance(params, dict) else {}
    changed[key] = _put(changed.get(key), rest, value, drops_null=drops_null) if rest else value
    if drops_null and (changed[key] is None or (rest and not changed[key])):
        del changed[key]
    return changed
