"""Read and check the small JSON files of a fixture folder."""

import functools
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from fairtrial.core.errors import InputError
from fairtrial.core.frozen import Frozen
from fairtrial.formats.limits import is_too_deep, too_deep
from fairtrial.formats.text import read_text

T = TypeVar("T")

STRUCTURAL_PREFIXES = ("has_", "mention_")
"""An expected key that starts so describes a property of the reply, and is not a key of it."""

_REQUIRED = {
    "regex": "pattern",
    "contains": "substring",
    "contains_all": "substrings",
    "judge": "rubric",
}


class Assertion(Frozen):
    """A property that a reply has or lacks. `field` is a dotted path into the reply."""

    type: Literal["regex", "contains", "contains_all", "empty", "non_empty", "field_true", "judge"]
    field: str = ""
    pattern: str = ""
    flags: str = Field(default="", pattern="^[ism]*$")
    substring: str = ""
    substrings: tuple[str, ...] = ()
    rubric: str = ""
    negate: bool = False
    description: str = ""

    @property
    def regex_flags(self) -> int:
        return sum(re.RegexFlag[letter.upper()] for letter in set(self.flags))

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (required := _REQUIRED.get(self.type)) and not getattr(self, required):
            raise ValueError(f'the type {self.type} needs "{required}"')
        if self.type != "judge" and not self.field:
            raise ValueError(f'the type {self.type} needs "field"')
        if self.type == "judge" and self.negate:
            raise ValueError("a judged assertion cannot be negated; reword its rubric")
        try:
            re.compile(self.pattern, self.regex_flags)
        except (re.error, OverflowError) as error:
            raise ValueError(f"the pattern is not a regular expression ({error})") from None
        return self


class _Open(BaseModel):
    """A file that other tools read too, and may keep more keys in."""

    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)


class _GradingSchema(_Open):
    prose_fields: list[str]


class StepConfig(_Open):
    skill_md: str
    step_heading: str


class CaseMeta(_Open):
    tags: tuple[str, ...] = ()


class CorpusEntry(_Open):
    number: str
    title: str
    body: str


def read_json(path: Path) -> Any:
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        problem = f"this is not JSON: {error.msg}, at column {error.colno}. Correct it."
        raise InputError(problem, f"{path}:{error.lineno}") from None
    except RecursionError:
        raise too_deep(str(path)) from None
    if is_too_deep(value):
        raise too_deep(str(path))
    return value


def read_prose_fields(path: Path) -> list[str]:
    return read_as(_GradingSchema, path).prose_fields


def read_assertions(path: Path) -> dict[str, Assertion]:
    return read_as(dict[str, Assertion], path)


def read_as(shape: type[T], path: Path) -> T:
    return checked(shape, read_json(path), str(path))


def checked(shape: type[T], value: Any, place: str) -> T:
    """The value in that shape, or an `InputError` that names the first key at fault."""
    try:
        valid: T = _adapter(shape).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f'at "{".".join(map(str, fault["loc"]))}", ' if fault["loc"] else ""
        problem = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}{problem[0].lower()}{problem[1:]}. Correct it.", place) from None
    return valid


_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)
