"""Read skill-eval fixture folders: `<skill>/<step>/fixtures/<case>/expected.json`."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError
from fairtrial.formats.fixture_files import (
    STRUCTURAL_PREFIXES,
    CaseMeta,
    read_as,
    read_assertions,
    read_json,
    read_prose_fields,
)
from fairtrial.formats.fixture_prompts import STEP_CONFIG, SYSTEM_PROMPT, system_text, user_text

NO_CASES = "there are no cases here. Each is a folder with report.md and expected.json."


def is_fixture_folder(path: str | Path) -> bool:
    """Whether the path is a fixture's case, a `fixtures` folder, or anything above one."""
    return any(_case_folders(Path(path).resolve()))


def read_fixtures(path: str | Path) -> Iterator[Case]:
    """Each case under the path, in order of name, ready for the metric `fields`.

    Its input is the whole prompt and its reference is `expected.json`. Where they apply, its
    fields are `prose_fields`, `assertions` and `manual`.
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
    """A folder with half a case is one too if it is among cases, so that it is not lost."""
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
    """`<step>/<case>`, with as many folders in front as it takes to tell two apart."""
    ids: dict[Path, str] = {}
    for depth in range(1, max(len(case.parts) for case in cases)):
        names = {case: "/".join((*case.parts[-2 - depth : -2], case.name)) for case in cases}
        counts = Counter(names.values())
        ids = {case: name for case, name in names.items() if counts[name] == 1} | ids
    return {case: ids.get(case, case.as_posix()) for case in cases}
