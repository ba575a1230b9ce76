"""Read skill-eval fixture folders: `<skill>/<step>/fixtures/<case>/expected.json`."""

import functools
import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from fairtrial.core.base import Frozen
from fairtrial.core.case import Case
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.text import is_too_deep, read_text, too_deep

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
    """Validate a value as `shape`, or raise an `InputError` that names the first wrong key."""
    try:
        valid: T = _adapter(shape).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f'at "{".".join(map(str, fault["loc"]))}", ' if fault["loc"] else ""
        problem = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}{problem[0].lower()}{problem[1:]}. Correct it.", place) from None
    return valid


_adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


STEP_CONFIG = "step-config.json"
SYSTEM_PROMPT = "system-prompt.md"

_HEADING = re.compile(r"(#{1,6})(?:\s|$)")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


def system_text(fixtures: Path) -> str:
    """Return the step's section of the skill plus the output spec, or else `system-prompt.md`."""
    config_file = fixtures / STEP_CONFIG
    if not config_file.is_file():
        if not (fixtures / SYSTEM_PROMPT).is_file():
            problem = f"there is no {STEP_CONFIG} or {SYSTEM_PROMPT} beside these cases. Add one."
            raise InputError(problem, str(fixtures))
        return read_text(fixtures / SYSTEM_PROMPT)

    config = read_as(StepConfig, config_file)
    candidates = (folder / config.skill_md for folder in (fixtures, *fixtures.parents))
    skill = next((path for path in candidates if path.is_file()), None)
    if skill is None:
        problem = f'"{config.skill_md}" is not in this folder or any above it. Correct skill_md.'
        raise InputError(problem, str(config_file))
    section = _section(skill, config.step_heading.strip(), config_file)
    spec = fixtures / "output-spec.md"
    return f"{section}\n\n{read_text(spec)}" if spec.is_file() else section


def user_text(case: Path) -> str:
    """Return the step's filled template, or else the corpus, the roster and the report."""
    report, corpus, roster = read_text(case / "report.md"), _corpus(case), _roster(case)
    template = case.parent / "user-prompt-template.md"
    if not template.is_file():
        return "\n\n".join(part for part in (corpus.rstrip(), roster, report) if part)
    text = read_text(template)
    try:
        return text.format(report=report, corpus=corpus, roster=roster or "(none)")
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"this template cannot be filled ({error}). Its slots are {{report}}, {{corpus}} and "
            "{roster}; write any other brace twice.",
            str(template),
        ) from None


def _section(skill: Path, heading: str, config_file: Path) -> str:
    """Return the text from a heading up to the next heading of the same or a higher level."""
    lines = read_text(skill).split("\n")
    levels = _heading_levels(lines)
    start = next((index for index in levels if lines[index].rstrip() == heading), None)
    if start is None:
        nearest = did_you_mean(heading, (lines[index] for index in levels))
        problem = f'{skill} has no heading "{heading}".{nearest or " Correct step_heading."}'
        raise InputError(problem, str(config_file))
    ends = (index for index, level in levels.items() if index > start and level <= levels[start])
    return "\n".join(lines[start : next(ends, None)]).rstrip()


def _heading_levels(lines: list[str]) -> dict[int, int]:
    """Return the level of each heading by line, ignoring lines inside code fences."""
    levels = {}
    fence = ""
    for index, line in enumerate(lines):
        marks = _FENCE.match(line)
        if fence:
            if marks and marks[1].startswith(fence) and line.strip() == marks[1]:
                fence = ""
        elif marks:
            fence = marks[1]
        elif heading := _HEADING.match(line):
            levels[index] = len(heading[1])
    return levels


def _corpus(case: Path) -> str:
    path = _own_or_shared(case, "corpus.json")
    entries = read_as(list[CorpusEntry], path) if path else []
    return "\n".join(f"#{entry.number} | {entry.title!r}\n{entry.body}\n" for entry in entries)


def _roster(case: Path) -> str:
    path = _own_or_shared(case, "reporter-roster.json")
    roster = read_as(dict[str, str], path) if path else {}
    return "\n".join(f"#{number}: {address}" for number, address in roster.items())


def _own_or_shared(case: Path, name: str) -> Path | None:
    return next((path for path in (case / name, case.parent / name) if path.is_file()), None)


NO_CASES = "there are no cases here. Each is a folder with report.md and expected.json."


def is_fixture_folder(path: str | Path) -> bool:
    """Return whether a path is a fixture's case, a `fixtures` folder, or a folder above."""
    return any(_case_folders(Path(path).resolve()))


def read_fixtures(path: str | Path) -> Iterator[Case]:
    """Yield each fixture under a path as a case for the metric `fields`, in order of name.

    A case's input is the whole prompt, and its reference is `expected.json`. Where they apply, its
    fields are `prose_fields`, `assertions` and `manual`.

    Args:
        path: A case's folder, a `fixtures` folder, or any folder above one.

    Example:
        >>> Path("triage/fixtures/crash").mkdir(parents=True)
        >>> for name in ("system-prompt.md", "crash/report.md", "crash/expected.json"):
        ...     _ = Path("triage/fixtures", name).write_text("{}")
        >>> [case.id for case in read_fixtures("triage")]
        ['triage/crash']
    """
    folders = list(_case_folders(Path(path).resolve()))
    if not folders:
        raise InputError(NO_CASES, str(path))
    ids = _ids(folders)
    for fixtures, cases in itertools.groupby(folders, key=lambda case: case.parent):
        system, grading = system_text(fixtures), _grading(fixtures)
        for case in cases:
            yield _case(case, ids[case], system, grading)


def _case(folder: Path, case_id: str, system: str, grading: dict[str, Any]) -> Case:
    expected_file, meta = folder / "expected.json", folder / "case-meta.json"
    expected = read_json(expected_file)
    if not isinstance(expected, dict | list):
        raise InputError("this is a single value. Write an object or a list.", str(expected_file))
    is_structural = isinstance(expected, dict) and any(
        key.startswith(STRUCTURAL_PREFIXES) for key in expected
    )
    is_manual = is_structural and not grading.get("assertions")
    return Case(
        id=case_id,
        input=f"{system}\n\n{user_text(folder)}",
        reference=expected,
        tags=read_as(CaseMeta, meta).tags if meta.is_file() else (),
        fields=grading | {"manual": True} if is_manual else grading,
        place=str(expected_file),
    )


def _grading(fixtures: Path) -> dict[str, Any]:
    grading: dict[str, Any] = {}
    if (schema := fixtures / "grading-schema.json").is_file():
        grading["prose_fields"] = read_prose_fields(schema)
    if (assertions := fixtures / "assertions.json").is_file():
        grading["assertions"] = {
            key: assertion.model_dump(mode="json", exclude_defaults=True)
            for key, assertion in read_assertions(assertions).items()
        }
    return grading


def _case_folders(root: Path) -> Iterator[Path]:
    """Yield the case folders, including incomplete folders among cases, so that none is lost."""
    for name, children, files in os.walk(root):
        folder = Path(name)
        halves = ("report.md" in files) + ("expected.json" in files)
        if halves == 2 or (halves == 1 and _holds_cases(folder.parent)):
            children.clear()
            yield folder
        else:
            children[:] = sorted(c for c in children if c[0] != "." and c != "node_modules")


def _holds_cases(folder: Path) -> bool:
    return (folder / STEP_CONFIG).is_file() or (folder / SYSTEM_PROMPT).is_file()


def _ids(cases: list[Path]) -> dict[Path, str]:
    """Return each case's id, `<step>/<case>`, with enough parent folders to be unique."""
    ids: dict[Path, str] = {}
    for depth in range(1, max(len(case.parts) for case in cases)):
        names = {case: "/".join((*case.parts[-2 - depth : -2], case.name)) for case in cases}
        counts = Counter(names.values())
        ids = {case: name for case, name in names.items() if counts[name] == 1} | ids
    return {case: ids.get(case, case.as_posix()) for case in cases}
