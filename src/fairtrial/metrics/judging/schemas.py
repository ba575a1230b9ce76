"""The shape of a reply: as providers are told it, and as we hold the reply to it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ValidationError, create_model, model_validator

from fairtrial.clients.judge_json import find_object
from fairtrial.core.errors import InputError, JudgeError
from fairtrial.core.jsontext import to_json

M = TypeVar("M", bound=BaseModel)
Schema = dict[str, Any]

_ITEM = "item_"
_MOST_QUOTED = 80


@dataclass(frozen=True, slots=True)
class Shape:
    sent: Schema
    """What every provider accepts: closed objects, all keys required, no bounds or references."""
    shown: str
    """The same for the prompt, where references keep it short."""
    keys: frozenset[str]


@functools.lru_cache(maxsize=256)
def shape_of(model: type[BaseModel]) -> Shape:
    full = model.model_json_schema()
    definitions = full.get("$defs", {})
    try:
        sent = _portable(full, definitions)
    except RecursionError:
        raise InputError(
            f"{model.__name__} holds itself, which judges refuse. Flatten it."
        ) from None
    if not sent.get("properties"):
        raise InputError(f"{model.__name__} has no fields for a judge to fill. Give it some.")
    shown = _portable(full, None)
    if definitions:
        shown["$defs"] = {name: _portable(part, None) for name, part in definitions.items()}
    return Shape(sent, to_json(shown), frozenset(sent["properties"]))


def _portable(node: Schema, definitions: Schema | None) -> Schema:
    """The node in the subset that all providers take; with `definitions`, inlined."""
    if "$ref" in node:
        if definitions is None:
            return {"$ref": node["$ref"]}
        return _portable(definitions[node["$ref"].rpartition("/")[2]], definitions)
    kept: Schema = {key: node[key] for key in ("type", "enum", "description") if key in node}
    if "const" in node:
        kept["enum"] = [node["const"]]
    if choices := node.get("anyOf") or node.get("oneOf"):
        kept["anyOf"] = [_portable(choice, definitions) for choice in choices]
    if "items" in node:
        kept["items"] = _portable(node["items"], definitions)
    if bounds := [f"{key} {node[key]}" for key in node if key.startswith(("min", "max", "excl"))]:
        kept["description"] = f"{node.get('description', '')} ({', '.join(bounds)})".strip()
    if node.get("type") == "object":
        if "properties" not in node:
            raise InputError(
                f'"{node.get("title", "a field")}" is a dict, and providers need every key of a '
                "reply named. Use a model with fields, or a list of them."
            )
        parts = {name: _portable(part, definitions) for name, part in node["properties"].items()}
        kept |= {"properties": parts, "required": list(parts), "additionalProperties": False}
    return kept


class _Counted(BaseModel):
    count: ClassVar[int]

    @model_validator(mode="before")
    @classmethod
    def _has_one_for_each(cls, given: Any) -> Any:
        values = list(given.values())
        if len(values) == 1 and isinstance(values[0], list):
            given = {item_name(index): value for index, value in enumerate(values[0])}
        marked = sum(key.startswith(_ITEM) for key in given)
        if marked != cls.count:
            raise ValueError(f"it has {marked} verdicts for {cls.count} items")
        return given


def item_name(index: int) -> str:
    return f"{_ITEM}{index + 1}"


@functools.lru_cache(maxsize=256)
def counted(model: type[BaseModel], count: int) -> type[BaseModel]:
    """A reply with one key for each item. Unlike a list's length, every provider enforces that."""
    fields: dict[str, Any] = {item_name(index): (model, ...) for index in range(count)}
    created: type[_Counted] = create_model("Verdicts", __base__=_Counted, **fields)
    created.count = count
    return created


def read_reply(reply: str, model: type[M], judged: Sequence[str] = ()) -> M:
    """The reply as the model. Raises `JudgeError`, saying what is wrong with "it"."""
    shape = shape_of(model)
    found = find_object(reply, shape.keys, judged)
    try:
        return model.model_validate(_with_labels_as_spelt(found, shape.sent))
    except ValidationError as error:
        problems = [_worded(problem) for problem in error.errors(include_url=False)[:3]]
        raise JudgeError("; ".join(problems), reply) from None


def _with_labels_as_spelt(value: Any, node: Schema) -> Any:
    """Some providers return a label in another letter case, even under a schema."""
    if "enum" in node and value not in node["enum"]:
        written = str(value).strip().casefold()
        matches = [label for label in node["enum"] if str(label).casefold() == written]
        return matches[0] if len(matches) == 1 else value
    for choice in node.get("anyOf", ()):
        value = _with_labels_as_spelt(value, choice)
    if isinstance(value, list) and "items" in node:
        return [_with_labels_as_spelt(part, node["items"]) for part in value]
    if isinstance(value, dict) and (parts := node.get("properties")):
        return {key: _with_labels_as_spelt(part, parts.get(key, {})) for key, part in value.items()}
    return value


def _worded(problem: Any) -> str:
    place = ".".join(map(str, problem["loc"]))
    message: str = problem["msg"].removeprefix("Value error, ")
    if not place:
        return message
    if problem["type"] == "missing":
        return f'"{place}" is missing'
    given = to_json(problem["input"])
    if len(given) > _MOST_QUOTED:
        given = given[:_MOST_QUOTED] + "…"
    return f'"{place}" is {given}, but {message.replace("Input should", "should")}'
