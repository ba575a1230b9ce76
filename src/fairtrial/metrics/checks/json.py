"""Read the JSON in an answer, and tell whether two JSON values are equal."""

import functools
import json
import re
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from fairtrial.core.errors import InputError, errors_at
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.patterns import search, without_blocking
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.score import Reading
from fairtrial.core.secrets import redact
from fairtrial.formats.yaml import as_numbers, read_yaml
from fairtrial.metrics.binding import read_once
from fairtrial.metrics.definition import EvalContext, Item, metric

_FENCED = re.compile(r"```[\w-]*[ \t]*\r?\n(.*?)```", re.DOTALL)
_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:["\[\]{\d-]|true|false|null)')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_CITATION = re.compile(r"\[\s*(?:\d{1,3}(?:\s*,\s*\d{1,3})?\s*)?\]")
_INTRODUCED = re.compile(
    r"(?:[:=`>]|\b(?:is|are|be|list|array|json|answer|result|output))[\s*$]*\Z", re.IGNORECASE
)
_SOURCES = re.compile(r"\b(?:sources?|references?|citations?|see)\W*\Z", re.IGNORECASE)
_NEARBY = 30


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_STRICT = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_json(text: str) -> Any:
    """Parse a whole text as standard JSON, which has no NaN, or raise `ValueError`."""
    try:
        return _STRICT.decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def find_json(text: str) -> Any:
    """Parse the whole text, else the first fenced JSON, else the longest object or list.

    Raises `ValueError` if it has none. A draft in a thinking block is not the answer, and
    neither is a citation such as `[1]`, nor a whole part of a value that is broken or cut off.
    """
    try:
        return parse_json(text)
    except ValueError as error:
        problem = error
    text = split_reasoning(text)[1]
    for part in (*_FENCED.findall(text), *sorted(_bracketed(text), key=len, reverse=True)):
        try:
            return parse_json(part)
        except ValueError:
            continue
    raise problem


def _bracketed(text: str) -> list[str]:
    """Return each outermost balanced stretch of text that opens as JSON does."""
    stretches = []
    position = 0
    while opening := _OPENING.search(text, position):
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            position = token.end()
            if depth == 0:
                if not is_citation(text, opening.start(), position):
                    stretches.append(text[opening.start() : position])
                break
    return stretches


def is_citation(text: str, start: int, end: int) -> bool:
    """Return whether these brackets belong to the prose, as in `[1]`, `[1, 2]`, `[ ]` or `a[0]`.

    They are a value if the text introduces them as one, or if they have a line to themselves.
    """
    if not _CITATION.fullmatch(text, start, end):
        return False
    before, after = text[max(0, start - _NEARBY) : start], text[end : end + _NEARBY]
    if _SOURCES.search(before) or before[-1:].isalnum():
        return True
    beside = before.rpartition("\n")[2] + after.partition("\n")[0]
    return not _INTRODUCED.search(before) and bool(beside.strip(" \t\r.*$"))


def same_json(one: Any, other: Any, form: Callable[[str], str] = str) -> bool:
    """Return whether JSON values are equal: `1` is `1.0` but not `true`. `form` normalises text."""
    if isinstance(one, str) and isinstance(other, str):
        return one == other or form(one) == form(other)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[k], other[k], form) for k in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(same_json(a, b, form) for a, b in pairs)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


_LONGEST_MESSAGE = 200
_TIME = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII | re.IGNORECASE)
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[!#-;=?-\[\]_a-z~]*")
_IS_OUR_SCHEMA: ContextVar[bool] = ContextVar("fairtrial_schema", default=False)


@metric(needs=("answer",), version=2)
async def json_valid(item: Item, ctx: EvalContext, *, extract: bool = False) -> float:
    """Whether the answer is JSON, which has no NaN, comments or trailing commas.

    Args:
        extract: Accept JSON inside a code fence or among prose. A citation such as `[1]` is prose.

    Example:
        metrics: [{json_valid: {extract: true}}]
    """
    try:
        _value(item.get("answer"), extract)
    except ValueError as error:
        return Reading(0, f"the answer is not JSON: {error}")
    return 1.0


def _check(*, schema: dict[str, Any] | Path, **_: Any) -> None:
    _validator(schema)


@metric(needs=("answer",), check=_check, version=2)
async def json_schema(
    item: Item, ctx: EvalContext, *, schema: dict[str, Any] | Path, extract: bool = False
) -> float:
    """Whether the answer is JSON that fits a JSON Schema.

    Args:
        schema: The schema, or its JSON or YAML file. It is draft 2020-12 unless `$schema` says
            otherwise. A `$ref` must point within it: nothing is fetched. The formats `date`,
            `time`, `date-time`, `email`, `uri`, `uuid`, `ipv4` and `ipv6` are checked.
        extract: Accept JSON inside a code fence or among prose.

    Example:
        metrics: [{json_schema: {schema: {type: object, required: [name]}}}]
    """
    validator = _validator(schema)
    try:
        value = _value(item.get("answer"), extract)
    except ValueError as error:
        return Reading(0, f"the answer is not JSON: {error}")
    fault = await without_blocking(lambda: _fault_in(value, validator))
    if fault is None:
        return 1.0
    message = redact(fault.message)
    if len(message) > _LONGEST_MESSAGE:  # It starts with the value, and ends with the rule.
        message = f"{message[: _LONGEST_MESSAGE // 2]}…{message[-_LONGEST_MESSAGE // 2 :]}"
    return Reading(0, f"{fault.json_path}: {message}")


def _fault_in(value: Any, validator: Any) -> Any:
    from jsonschema.exceptions import best_match

    _limit_patterns()
    token = _IS_OUR_SCHEMA.set(True)
    try:
        return best_match(validator.iter_errors(value))
    finally:
        _IS_OUR_SCHEMA.reset(token)


@functools.cache
def _limit_patterns() -> None:
    """Put jsonschema's searches under the time limit, while it validates for this module.

    It has no setting for this. Overriding `pattern` would miss `additionalProperties`,
    `unevaluatedProperties`, and any part of a schema that names its own `$schema`.
    """
    from jsonschema import _keywords, _legacy_keywords, _utils

    def limited(pattern: str, text: str) -> Any:
        return (search if _IS_OUR_SCHEMA.get() else re.search)(pattern, text)

    for module in (_keywords, _legacy_keywords, _utils):
        vars(module)["re"] = SimpleNamespace(**vars(re) | {"search": limited})


def _formats() -> Any:
    """Return a checker of the common formats that does not depend on optional packages."""
    from jsonschema import FormatChecker

    checker = FormatChecker(("date", "email", "ipv4", "ipv6", "uuid"))
    ours: dict[str, Callable[[str], object]] = {
        "date-time": _is_date_time,
        "time": lambda text: _is_date_time(f"2000-01-01T{text}"),
        "uri": _URI.fullmatch,
    }
    for name, fits in ours.items():
        checker.checks(name, raises=ValueError)(functools.partial(_if_text, fits))
    return checker


def _if_text(fits: Callable[[str], object], value: object) -> bool:
    return not isinstance(value, str) or bool(fits(value))


def _is_date_time(text: str) -> bool:
    day, _, time = text.upper().partition("T")
    return bool(
        day.count("-") == 2 and _TIME.fullmatch(time) and datetime.fromisoformat(text.upper())
    )


def _value(answer: Any, extract: bool) -> Any:
    text = answer if isinstance(answer, str) else "" if answer is None else to_json(answer)
    if not text.strip():
        raise ValueError("it is empty")
    if not extract and text.lstrip().startswith("```"):
        raise ValueError("it is in a code fence, which only `extract: true` accepts")
    return find_json(text) if extract else parse_json(text)


def _validator(schema: dict[str, Any] | Path) -> Any:
    if isinstance(schema, dict):
        return _built(to_json(schema))
    return read_once(_from_file, Path(schema))


def _from_file(path: Path) -> Any:
    with errors_at(str(path)):
        return _built(to_json(as_numbers(read_yaml(path).value)))


@functools.lru_cache(maxsize=64)
def _built(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    schema = from_json(schema_text)
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise InputError('this is not a JSON Schema. Write an object such as {"type": "object"}.')
    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise InputError(
            f"the schema is wrong at {error.json_path}: {error.message}. Correct it."
        ) from None
    root = DRAFT202012.detect(schema).create_resource(schema)
    _check_references(root, Registry().resolver_with_root(root))
    return draft(schema, registry=Registry(), format_checker=_formats())


def _check_references(resource: Any, resolver: Any) -> None:
    """Raise for a broken `$ref` now, and not at the first answer that would follow the `$ref`."""
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        try:
            resolver.lookup(resource.contents["$ref"])
        except Unresolvable:
            raise InputError(
                f'the schema\'s $ref "{resource.contents["$ref"]}" is not within it, and nothing '
                'is fetched. Copy that part under "$defs".'
            ) from None
    for inner in resource.subresources():
        _check_references(inner, resolver.in_subresource(inner))
