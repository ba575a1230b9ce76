"""Prompts: templates given in place, or Markdown files with optional front matter."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.formats.text import read_text
from fairtrial.formats.yaml import as_numbers, parse_yaml

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*(\n|\Z)", re.MULTILINE)
_FILE_NAME = re.compile(r"[^\n{}]*\.(md|markdown)|[^\s{}]+\.(txt|j2|jinja2?)", re.IGNORECASE)


@dataclass(frozen=True)
class Prompt:
    """A checked template. `hash` changes with its text and its params."""

    text: str
    name: str | None = None
    version: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    front_matter: dict[str, Any] = field(default_factory=dict)
    """The front matter's keys other than name, version and params."""
    path: Path | None = None
    first_line: int = field(default=1, repr=False)
    hash: str = field(init=False)
    variables: frozenset[str] = field(init=False)
    """What every case must supply."""
    optional_variables: frozenset[str] = field(init=False)
    """What the template uses only under `default` or `is defined`."""
    _template: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        from fairtrial.formats.templates import Template  # Jinja2 is slow to import.

        template = Template(self.text, str(self.path) if self.path else None, self.first_line)
        object.__setattr__(self, "_template", template)
        object.__setattr__(self, "hash", fingerprint([self.text, self.params]))
        object.__setattr__(self, "variables", template.required)
        object.__setattr__(self, "optional_variables", template.optional)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the source only, since a compiled template cannot be pickled."""
        given = (self.text, self.name, self.version, self.params, self.front_matter, self.path)
        return Prompt, (*given, self.first_line)

    def render(self, values: Mapping[str, Any]) -> str:
        """Return the text for a case, or raise `InputError`. Values are never rendered again."""
        text: str = self._template.render(values)
        return text

    def refuse_single_braces(self, fields: Collection[str]) -> None:
        """Raise `InputError` if the text has `{name}` for any of these fields."""
        self._template.refuse_single_braces(fields)

    def comment_notice(self) -> str | None:
        """Return a notice that shows the text in the template's comments, if there are any."""
        notice: str | None = self._template.comment_notice()
        return notice


def load_prompt(given: str, folder: Path) -> Prompt:
    """Load the prompt that a suite gives: the name of a file under `folder`, or else a template."""
    if _FILE_NAME.fullmatch(given.strip()):
        path = folder / given.strip().replace("\\", "/")
        if " " in given.strip() and not os.path.exists(path):  # noqa: PTH110 (it may be overlong)
            problem = (
                "there is no such file. If this is the prompt itself, end it with a full stop."
            )
            raise InputError(problem, str(path))
        return read_prompt(path)
    return Prompt(given)


def read_prompt(path: Path | str) -> Prompt:
    """Read a prompt file, trimming blank lines. The prompt's name defaults to the file's."""
    path = Path(path)
    whole = read_text(path)
    settings, body = _split_front_matter(whole, path)
    body = re.sub(r"\A\s*\n", "", body)
    if not body.strip():
        raise InputError("this prompt is empty. Write its text.", str(path))
    name, version = settings.pop("name", None), settings.pop("version", None)
    return Prompt(
        text=body.rstrip("\n"),
        name=path.stem if name is None else str(name),
        version=None if version is None else str(version),
        params=as_numbers(settings.pop("params", None) or {}),
        front_matter=settings,
        path=path,
        first_line=1 + whole.count("\n") - body.count("\n"),
    )


def _split_front_matter(text: str, path: Path) -> tuple[dict[str, Any], str]:
    opening = _OPENING.match(text)
    if not opening:
        return {}, text
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise InputError("the front matter is never closed. End it with a `---` line.", f"{path}:1")
    first_line = 1 + opening[0].count("\n")
    document = parse_yaml(text[opening.end() : closing.start()], str(path), first_line)
    settings = {} if document.value is None else document.value
    if not isinstance(settings, dict):
        problem = "front matter holds `key: value` lines. If this is text, remove the first `---`."
        raise InputError(problem, document.place())
    if not isinstance(settings.get("params") or {}, dict):
        problem = "`params` must be a mapping, as in `params: {temperature: 0}`."
        raise InputError(problem, document.place("params"))
    for key in ("name", "version"):
        if isinstance(settings.get(key), dict | list):
            raise InputError(f"`{key}` must be text. Put it in quotes.", document.place(key))
    return settings, text[closing.end() :]
