"""Read one YAML document, such as a suite, and remember the line of every value."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.formats.text import Notice, ignore, read_text
from fairtrial.formats.yamlvalues import BooleanText, Keys, NumberText, YamlStream

__all__ = ["Document", "NumberText", "as_numbers", "parse_yaml", "read_yaml"]


@dataclass(frozen=True)
class Document:
    """A YAML file's value: `None` if it is empty. Every key is text."""

    value: Any
    name: str
    lines: dict[Keys, int] = field(default_factory=dict, repr=False)

    def place(self, *keys: str | int) -> str:
        """`file:line` of the value under these keys and indexes, or of its nearest parent."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.name}:{self.lines.get(keys, 1)}"


def read_yaml(path: Path | str, *, notice: Notice = ignore) -> Document:
    """The document in a file, in any encoding that `open_text` reads."""
    return parse_yaml(read_text(Path(path), notice=notice), str(path))


def parse_yaml(text: str, name: str, first_line: int = 1) -> Document:
    """The document in `text`, which starts at `first_line` of the file called `name`."""
    lines: dict[Keys, int] = {}
    stream = YamlStream(io.StringIO(text, newline=None), name, first_line, lines)
    value = None
    for _ in stream.documents():
        place, found = stream.place, stream.value()
        if value is None:
            value = found
        elif found is not None:
            raise InputError("a second YAML document starts here. Remove the `---` line.", place)
    return Document(value, name, lines)


def as_numbers(value: Any) -> Any:
    """The value with each `NumberText` turned into its number, at any depth."""
    if isinstance(value, NumberText):
        return value.number()
    if isinstance(value, BooleanText):
        return value.lower() == "true"
    if isinstance(value, dict):
        return {key: as_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_numbers(item) for item in value]
    return value
