"""The base of every noun and every block of settings."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fairtrial.core.jsontext import from_json, to_json


class Frozen(BaseModel):
    """Immutable data that refuses unknown keys. Validators are built on first use."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )

    def to_json(self) -> str:
        """Compact JSON that leaves defaults out, so a stored default must never change."""
        try:
            # What `model_dump_json` calls, without the cost of its dozen other arguments.
            serializer = self.__pydantic_serializer__
            return serializer.to_json(self, exclude_defaults=True, fallback=repr).decode()
        except ValueError:  # A lone surrogate, which only the standard library can write.
            return to_json(self.model_dump(exclude_defaults=True))

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError:  # A lone surrogate or deep nesting, which Rust's parser refuses.
            return cls.model_validate(from_json(text))
