"""Build values from YAML's events, so that text stays text and every value has a line."""

import io
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import yaml

from fairtrial.core.errors import InputError
from fairtrial.formats.jsonstream import duplicate_key
from fairtrial.formats.text import (
    CODE_FENCE,
    MAX_ALIASED_VALUES,
    MAX_DEPTH,
    MAX_ROW_CHARACTERS,
    read_text,
    too_deep,
    too_large,
)

Keys = tuple[str | int, ...]

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = frozenset({"true", "True", "TRUE", "false", "False", "FALSE"})
_NUMBER = re.compile(r"[-+]?(\.[0-9]{1,400}|[0-9]{1,400}(\.[0-9]{0,400})?)([eE][-+]?[0-9]{1,3})?")
# Nobody writes a quantity this way: these are postcodes, ids and telephone numbers.
_CODE = re.compile(r"[-+]?0[0-9].*|\+[0-9]{7,}")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_CORE_TAG = "tag:yaml.org,2002:"
_TAGS = frozenset({"!", "str", "int", "float", "bool", "null", "seq", "map", "timestamp"})
_QUOTE_IT = "If this is text, put it in quotes."
# Text that is copied from a web page has these, and YAML takes them for letters.
_MISPLACED_NO_BREAK_SPACE = re.compile(r"([\w-]+:|-)?\xa0")
_NO_BREAK_SPACE = "this line has a no-break space where YAML needs an ordinary one. Retype it."


class NumberText(str):
    """An unquoted number whose spelling may be what is meant: `1.10`, `0.80`, `1e3`."""

    __slots__ = ()

    def number(self) -> int | float:
        return int(self) if self.lstrip("+-").isdigit() else float(self)


class BooleanText(str):
    """An unquoted `True` or `FALSE` in a case, where it may be a reference's exact words."""

    __slots__ = ()


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


class YamlStream:
    """A cursor in YAML text. `lines`, if given, is filled with the line of every value."""

    def __init__(
        self, file: TextIO, name: str, first_line: int = 1, lines: dict[Keys, int] | None = None
    ) -> None:
        self.name = name
        self._first_line = first_line
        self._lines = lines
        self._source = _Source(file, name, first_line)
        self._events = yaml.parse(self._source, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._aliased = self._characters = self._deepest = 0
        self._event: Any = None
        self._advance()

    @property
    def line(self) -> int:
        return int(self._event.start_mark.line) + self._first_line

    @property
    def place(self) -> str:
        return f"{self.name}:{self.line}"

    def at_list(self) -> bool:
        """Return whether a list can be streamed from here. A list with an anchor cannot."""
        return isinstance(self._event, yaml.SequenceStartEvent) and not self._event.anchor

    def at_mapping(self) -> bool:
        return isinstance(self._event, yaml.MappingStartEvent)

    def documents(self) -> Iterator[None]:
        """Yield at the start of each document. Read each value before the next document."""
        self._advance()
        while not isinstance(self._event, yaml.StreamEndEvent):
            self._advance()
            yield
            self._advance()

    def elements(self, keys: Keys = ()) -> Iterator[tuple[int, Any]]:
        """Yield `(line, value)` for each item of the list at the cursor."""
        self._advance()
        while not isinstance(self._event, yaml.SequenceEndEvent):
            yield self.line, self.value((*keys, 0))
        self._advance()

    def keys(self) -> Iterator[str]:
        """Yield each key of the mapping at the cursor. Read each value before the next key."""
        seen: set[str] = set()
        self._advance()
        while not isinstance(self._event, yaml.MappingEndEvent):
            yield self._key(seen)
        self._advance()

    def value(self, keys: Keys = ()) -> Any:
        """Read the whole value at the cursor, within the size limits. `keys` is the path there."""
        self._aliased = self._characters = self._source.unclaimed = 0
        return self._node(keys)

    def skip(self) -> None:
        """Skip the value at the cursor. A list is skipped in bounded memory."""
        if self.at_list():
            deque(self.elements(), maxlen=0)
        else:
            self.value()

    def _node(self, keys: Keys) -> Any:
        event, depth = self._event, len(keys)
        if self._lines is not None:
            self._lines.setdefault(keys, self.line)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(depth)
        if depth > MAX_DEPTH:
            raise too_deep(self.place)
        if event.tag and event.tag.removeprefix(_CORE_TAG) not in _TAGS:
            tag = event.tag.replace(_CORE_TAG, "!!")
            raise InputError(f"the YAML tag {tag} is not supported. {_QUOTE_IT}", self.place)

        values, characters, deepest = self._values, self._characters, self._deepest
        self._values += 1
        self._deepest = depth
        if isinstance(event, yaml.ScalarEvent):
            self._count_characters(len(event.value))
            value = _scalar(event, in_case=keys[:1] == ("cases",))
            self._advance()
        else:
            value = self._mapping(keys) if self.at_mapping() else self._list(keys)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, self._values - values, self._characters - characters, self._deepest - depth
            )
        self._deepest = max(self._deepest, deepest)
        return value

    def _list(self, keys: Keys) -> list[Any]:
        items: list[Any] = []
        self._advance()
        while not isinstance(self._event, yaml.SequenceEndEvent):
            items.append(self._node((*keys, len(items))))
        self._advance()
        return items

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        seen: set[str] = set()
        self._advance()
        while not isinstance(self._event, yaml.MappingEndEvent):
            line, unquoted = self.line, not getattr(self._event, "style", None)
            key = self._key(seen)
            if self._lines is not None:
                self._lines[(*keys, key)] = line
            value = self._node((*keys, key))
            if key != "<<" or not unquoted:
                own[key] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    problem = "`<<` merges mappings only. Give it an alias of one, as `<<: *name`."
                    raise InputError(problem, f"{self.name}:{line}")
                merged = base | merged
        self._advance()
        return merged | own if merged else own

    def _key(self, seen: set[str]) -> str:
        if not isinstance(self._event, yaml.ScalarEvent):
            problem = "a key must be text. If this is text that starts with { or [, quote it."
            raise InputError(problem, self.place)
        key: str = self._event.value
        if key in seen:
            raise duplicate_key(key, self.place)
        seen.add(key)
        self._advance()
        return key

    def _alias(self, depth: int) -> Any:
        name = self._event.anchor
        if name not in self._anchors:
            problem = f"*{name} is an alias, but no &{name} ends before it. {_QUOTE_IT}"
            raise InputError(problem, self.place)
        anchored = self._anchors[name]
        self._values += anchored.values
        self._aliased += anchored.values
        self._deepest = max(self._deepest, depth + anchored.height)
        if self._aliased > MAX_ALIASED_VALUES:
            raise InputError(
                f"aliases expand to more than {MAX_ALIASED_VALUES:,} values. Use fewer of them.",
                self.place,
            )
        if depth + anchored.height > MAX_DEPTH:
            raise too_deep(self.place)
        self._count_characters(anchored.characters)
        self._advance()
        return anchored.value

    def _count_characters(self, count: int) -> None:
        self._characters += count
        if self._characters > MAX_ROW_CHARACTERS:
            raise too_large(self.place)

    def _advance(self) -> None:
        try:
            event = self._event = next(self._events)
        except yaml.MarkedYAMLError as error:
            raise self._explain(error) from None
        unquoted = event.value if isinstance(event, yaml.ScalarEvent) and not event.style else ""
        if "\xa0" in unquoted and _MISPLACED_NO_BREAK_SPACE.match(unquoted):
            raise InputError(_NO_BREAK_SPACE, self.place)

    def _explain(self, error: yaml.MarkedYAMLError) -> InputError:
        problem = error.problem or "it cannot be parsed"
        unclosed = "end of stream" in problem or "expected ':'" in problem
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        line = self._first_line + (mark.line if mark else 0)
        if "nesting depth" in problem:
            return too_deep(f"{self.name}:{line}")
        text = self._source.recent_line(line)
        indent = text[: len(text) - len(text.lstrip())]
        if "\t" in indent or "tab character" in problem or text.lstrip().startswith("-\t"):
            problem, fix = "this line is indented with a tab", "Use spaces instead."
        elif "\xa0" in indent or ":\xa0" in text:
            return InputError(_NO_BREAK_SPACE, f"{self.name}:{line}")
        elif text.startswith("```"):
            fix = CODE_FENCE
        elif "mapping values" in problem:
            fix = 'Put text that holds ": " in quotes, and check the indentation.'
        elif "escape" in problem or "hexdecimal" in problem:
            fix = "Put text that holds a backslash in single quotes."
        elif "end of stream" in problem:
            fix = "Close the quote that opens here."
        else:
            fix = "Check the indentation and the brackets, and quote text that starts with a sign."
        return InputError(f"not valid YAML: {problem}. {fix}", f"{self.name}:{line}")


def _scalar(event: Any, *, in_case: bool) -> Any:
    text: str = event.value
    if event.tag in ("!", f"{_CORE_TAG}str") or (event.style and not event.tag):
        return text
    if text in _NULLS:
        return None
    if text in _BOOLEANS:
        return BooleanText(text) if in_case and not text.islower() else text.lower() == "true"
    if not _NUMBER.fullmatch(text):
        return text
    number = NumberText(text).number()
    if event.tag or repr(number) == text:
        return number
    return text if _CODE.fullmatch(text) or abs(number) == math.inf else NumberText(text)


class _Source:
    """Feeds the parser, and keeps enough of what it fed to explain an error."""

    def __init__(self, file: TextIO, name: str, first_line: int) -> None:
        self.unclaimed = 0
        self._file = file
        self._name = name
        self._line = first_line
        self._recent: deque[str] = deque(maxlen=8)

    def read(self, size: int = -1) -> str:
        text = self._file.read(size)
        if found := _UNPRINTABLE.search(text):
            line = self._line + text.count("\n", 0, found.start())
            problem = f"YAML cannot hold the control character {found[0]!r}. Remove it."
            raise InputError(problem, f"{self._name}:{line}")
        self._line += text.count("\n")
        self._recent.append(text)
        self.unclaimed += len(text)
        if self.unclaimed > 2 * MAX_ROW_CHARACTERS:  # One scalar that would fill the memory.
            raise too_large(f"{self._name}:{self._line}")
        return text

    def recent_line(self, line: int) -> str:
        lines = "".join(self._recent).split("\n")
        back = self._line - line
        return lines[-1 - back] if 0 <= back < len(lines) else ""


@dataclass(frozen=True)
class Document:
    """A YAML file's value: `None` if it is empty. Every key is text."""

    value: Any
    name: str
    lines: dict[Keys, int] = field(default_factory=dict, repr=False)

    def place(self, *keys: str | int) -> str:
        """Return the `file:line` of the value under these keys, or of the nearest parent."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.name}:{self.lines.get(keys, 1)}"


def read_yaml(path: Path | str) -> Document:
    """Read the document in a file, in any encoding that `open_text` reads."""
    return parse_yaml(read_text(Path(path)), str(path))


def parse_yaml(text: str, name: str, first_line: int = 1) -> Document:
    """Parse the document in `text`, which starts at `first_line` of the file called `name`."""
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
    """Return the value with each `NumberText` converted to a number, at any depth."""
    if isinstance(value, NumberText):
        return value.number()
    if isinstance(value, BooleanText):
        return value.lower() == "true"
    if isinstance(value, dict):
        return {key: as_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_numbers(item) for item in value]
    return value
