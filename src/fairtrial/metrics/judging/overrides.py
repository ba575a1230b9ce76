"""Check a user's folder of prompts, so that no file in it goes unused without a word."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fairtrial.core.errors import InputError, nearest
from fairtrial.formats.prompts import Prompt, read_prompt
from fairtrial.metrics.option_files import read_once

BUILT_IN = Path(__file__).resolve().parents[1]

_RUBRIC = "rivals/default_rubric.md"
_NOT_PROMPTS = ("readme", "thumbs.db", "desktop.ini")


def check_overrides(folder: Path) -> None:
    """Raise `InputError` unless every file in the folder can take a built-in prompt's place."""
    if not folder.is_dir():
        raise InputError(f"there is no folder of prompts at {folder}. Correct its path.")
    for name in _files_in(folder):
        if name not in _built_in_names():
            raise InputError(
                f'"{name}" in {folder} is not the name of a built-in prompt, so it would never '
                f"be used. {_fix(name)}"
            )
        own = read_once(read_prompt, (folder / name).absolute())
        built_in = _built_in(name)
        own.refuse_single_braces(built_in.variables | built_in.optional_variables)
        if unseen := _always_shown(name) - own.variables - own.optional_variables:
            raise InputError(
                f"this prompt never shows {{{{ {min(unseen)} }}}}, so the judge would decide "
                "without it. Add that.",
                str(folder / name),
            )


def _files_in(folder: Path) -> Iterator[str]:
    """Their relative names, less what editors, systems and people leave beside prompts."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not (name.lower().startswith((".", "#", *_NOT_PROMPTS)) or name.endswith("~")):
                yield Path(parent, name).relative_to(folder).as_posix()


@functools.cache
def _built_in_names() -> tuple[str, ...]:
    names = {path.relative_to(BUILT_IN).as_posix() for path in BUILT_IN.rglob("*.md")}
    return tuple(sorted(names - {_RUBRIC}))


@functools.cache
def _built_in(name: str) -> Prompt:
    return read_prompt(BUILT_IN / name)


def _always_shown(name: str) -> frozenset[str]:
    """The values that a built-in prompt shows under no condition."""
    prompt = _built_in(name)
    return prompt.variables - set(re.findall(r"{% if (\w+)", prompt.text))


def _fix(name: str) -> str:
    if name == _RUBRIC:
        return "Move it elsewhere, and name it in the option `rubric` of comparative."
    file_name = PurePosixPath(name).name
    meant = [known for known in _built_in_names() if known.endswith(f"/{file_name}")]
    if ("/" in name or not meant) and (near := nearest(name, meant or _built_in_names())):
        meant = [near]
    if meant:
        return "Did you mean " + " or ".join(f'"{known}"' for known in meant) + "?"
    return f"Move it elsewhere, or name it after a .md file under {BUILT_IN}."
