"""How a suite writes a command line and a sandbox."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fairtrial.core.base import Frozen


def _as_text(value: Any) -> Any:
    """Return a scalar as text, since YAML reads the 5 of `[sleep, 5]` as a number."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _as_arguments(value: Any) -> Any:
    if isinstance(value, str):
        if len(value.split()) > 1:
            raise ValueError("no shell splits a command. Write a list, such as [python, app.py]")
        return [value]
    return value


def _as_sandbox(value: Any) -> Any:
    if isinstance(value, str):
        if value != "bubblewrap":
            raise ValueError(f'"{value}" is not a sandbox. Write bubblewrap')
        return {}
    return value


Word = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | int | float | bool)]


Arguments = Annotated[
    tuple[Word, ...],
    Field(min_length=1),
    BeforeValidator(_as_arguments, json_schema_input_type=list[Word] | str),
]


class SandboxSettings(Frozen):
    """Bubblewrap. Inside it the workspace can be written, and the system's programs read."""

    network: bool = False
    read: tuple[str, ...] = ()
    """More files and folders that can be read."""
    write: tuple[str, ...] = ()
    """More files and folders that can be written."""


SandboxOption = Annotated[
    SandboxSettings,
    BeforeValidator(_as_sandbox, json_schema_input_type=Literal["bubblewrap"] | SandboxSettings),
]
