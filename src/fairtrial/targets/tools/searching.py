"""The workspace tools that look through many files. Their docstrings are what a model reads."""

import importlib.util
import json
import os
import re
import sys
from pathlib import Path

from fairtrial.core.errors import CallFailed, missing_extra
from fairtrial.core.process import run_command
from fairtrial.core.threads import in_thread
from fairtrial.targets.folders import inside
from fairtrial.targets.tools import matcher
from fairtrial.targets.workspace import MAX_FILE_BYTES, walk_files

_MAX_LINES = 500
_LINE_WIDTH = 300
_GREP_SECONDS = 600  # The tool's own timeout comes first, and ends the process.
# ast-grep panics on a language that it lacks, so only these are ever named to it.
_LANGUAGES = {
    ending: language
    for language, endings in {
        "bash": "sh bash",
        "c": "c h",
        "cpp": "cc cpp cxx hpp",
        "csharp": "cs",
        "css": "css",
        "go": "go",
        "html": "html",
        "java": "java",
        "javascript": "js jsx mjs cjs",
        "json": "json",
        "kotlin": "kt kts",
        "lua": "lua",
        "php": "php",
        "python": "py pyi",
        "ruby": "rb",
        "rust": "rs",
        "scala": "scala",
        "swift": "swift",
        "tsx": "tsx",
        "typescript": "ts",
        "yaml": "yaml yml",
    }.items()
    for ending in endings.split()
}


def list_files(workspace: Path, path: str = ".") -> str:
    """List the files in a folder of the workspace, and in all folders under it."""
    return _listed(_files_under(workspace, path), "There are no files.")


async def grep(workspace: Path, pattern: str, path: str = ".", ignore_case: bool = False) -> str:
    """Find the lines that match a regular expression, in a file or under a folder."""
    try:
        re.compile(pattern)
    except re.error as error:
        raise CallFailed(f"the pattern is not a regular expression: {error}") from None
    asked = {
        "pattern": pattern,
        "ignore_case": ignore_case,
        "files": await in_thread(lambda: _searchable(workspace, path)),
        "limit": _MAX_LINES,
        "width": _LINE_WIDTH,
    }
    finished = await run_command(
        [sys.executable, "-I", "-S", matcher.__file__],
        timeout=_GREP_SECONDS,
        stdin=json.dumps(asked),
        cwd=workspace,
    )
    finished.check()
    return _listed(json.loads(finished.stdout), "Nothing matches.")


def ast_grep(workspace: Path, pattern: str, language: str, path: str = ".") -> str:
    """Find code by its structure with ast-grep, in a file or under a folder.

    The pattern is code, in which $NAME stands for any one node and $$$ for any number of them,
    such as `print($$$)`. The language is a name such as python, rust, go or typescript.
    """
    from ast_grep_py import SgRoot

    language = _LANGUAGES.get(language.lower(), language.lower())
    if language not in _LANGUAGES.values():
        raise CallFailed(f"the language must be one of {', '.join(sorted({*_LANGUAGES.values()}))}")
    found: list[str] = []
    for name in _searchable(workspace, path):
        if _LANGUAGES.get(name.rpartition(".")[2]) != language:
            continue
        root = SgRoot((workspace / name).read_bytes().decode(errors="replace"), language).root()
        try:
            nodes = root.find_all(pattern=pattern)
        except RuntimeError as error:
            reason = " ".join(str(error).partition("Stack backtrace")[0].split())
            raise CallFailed(f"the pattern cannot be used: {reason}") from None
        found += (f"{name}:{n.range().start.line + 1}: {n.text()[:_LINE_WIDTH]}" for n in nodes)
    return _listed(found, "Nothing matches.")


def check_ast_grep() -> None:
    if importlib.util.find_spec("ast_grep_py") is None:
        raise missing_extra("The ast_grep tool, which is part of `workspace`,", "ast-grep")


def _files_under(workspace: Path, path: str) -> list[str]:
    place = inside(workspace, path)
    if not os.path.exists(place):  # noqa: PTH110 (it never raises)
        raise CallFailed(f"there is no {path}")
    files = [place] if place.is_file() else walk_files(workspace, {place, *place.parents})
    return [file.relative_to(workspace).as_posix() for file in files if file.is_relative_to(place)]


def _searchable(workspace: Path, path: str) -> list[str]:
    names = _files_under(workspace, path)
    return [name for name in names if (workspace / name).stat().st_size <= MAX_FILE_BYTES]


def _listed(lines: list[str], if_none: str) -> str:
    more = ["(There are more. Narrow the search.)"] if len(lines) > _MAX_LINES else []
    return "\n".join([*lines[:_MAX_LINES], *more]) or if_none
