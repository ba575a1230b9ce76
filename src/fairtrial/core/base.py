"""Base types for stored data and settings: the `Frozen` model, and durations in `Seconds`."""

import math
import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema

from fairtrial.core.jsontext import from_json, to_json


class Frozen(BaseModel):
    """A pydantic model that is immutable and refuses unknown keys. Validators are built lazily."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )

    def to_json(self) -> str:
        """Return compact JSON without default values. A stored default must thus never change."""
        try:
            # What `model_dump_json` calls, without the cost of its dozen other arguments.
            serializer = self.__pydantic_serializer__
            return serializer.to_json(self, exclude_defaults=True, fallback=repr).decode()
        except ValueError:  # A lone surrogate, which only the standard library can write.
            return to_json(self.model_dump(exclude_defaults=True))

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """Return `cls(**fields)` at two thirds of the cost, for a model that every trial makes."""
        made: Self = cls.__pydantic_validator__.validate_python(fields)
        return made

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            made: Self = cls.__pydantic_validator__.validate_json(text)
            return made
        except ValidationError:  # A lone surrogate or deep nesting, which Rust's parser refuses.
            return cls.model_validate(from_json(text))


_WRITTEN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|min|h|d)?\s*")
_SECONDS_IN = {"ms": 0.001, "s": 1, None: 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def seconds(written: Any) -> float:
    """Parse a positive duration: `90s`, `500ms`, `2m`, `1h`, `7d` or a number of seconds."""
    if isinstance(written, int | float) and not isinstance(written, bool):
        length = float(written)
    elif isinstance(written, str) and (match := _WRITTEN.fullmatch(written)):
        length = float(match[1]) * _SECONDS_IN[match[2]]
    else:
        length = math.nan
    if not 0 < length < math.inf:
        raise ValueError(f"{written!r} is not a length of time. Write one such as 90s or 2m")
    return length


Seconds = Annotated[
    float,
    BeforeValidator(seconds),
    WithJsonSchema({"type": ["string", "number"], "examples": ["90s", "2m"]}),
]
