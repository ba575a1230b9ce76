"""The built-in tools that work in a trial's workspace. Their docstrings are sent to the model."""

import contextlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import CallFailed, missing_extra
from fairtrial.sandbox import process
from fairtrial.sandbox.folders import inside
from fairtrial.sandbox.protocol import Command, Sandbox
from fairtrial.targets.tools import matcher
from fairtrial.targets.tools.diffs import apply_hunks, parse_diff
from fairtrial.targets.workspace import MAX_FILE_BYTES, walk_files


def read_file(workspace: Path, path: str, first_line: int = 1) -> str:
    """Read a text file, from `first_line` on. Paths are relative to the workspace."""
    return "\n".join(read_text(workspace, path).split("\n")[max(first_line, 1) - 1 :])


def write_file(workspace: Path, path: str, content: str) -> str:
    """Create a file, with any folders that it needs, or replace all that a file holds."""
    file = inside(workspace, path)
    with _translate_errors(path):
        if file.exists() and not file.is_file():
            raise CallFailed(f"{path} is not a file")
        data = content.encode()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return f"Wrote {path}."


def edit_file(workspace: Path, path: str, old: str, new: str) -> str:
    """Replace the text `old`, which must occur exactly once in the file, with `new`."""
    text = read_text(workspace, path)
    if "\r\n" in text and "\r" not in old + new:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if (count := text.count(old)) != 1:
        raise CallFailed(f"`old` occurs {count} times in {path}, and must occur exactly once")
    write_file(workspace, path, text.replace(old, new))
    return f"Edited {path}."


def delete_file(workspace: Path, path: str) -> str:
    """Delete a file."""
    # A link is itself deleted, and not what it points to.
    file = inside(workspace, str(Path(path).parent)) / Path(path).name
    with _translate_errors(path):
        file.unlink()
    return f"Deleted {path}."


def apply_diff(workspace: Path, diff: str) -> str:
    """Apply a unified diff, with `---` and `+++` lines, to one or more files.

    A diff from /dev/null creates a file, and one to /dev/null deletes it. Each hunk is placed by
    its context lines. If any hunk does not fit, nothing is changed.
    """
    planned: dict[str, str | None] = {}
    for patch in parse_diff(diff):
        if patch.new is not None:
            is_taken = planned.get(patch.new) is not None or (
                patch.new not in planned and inside(workspace, patch.new).exists()
            )
            if is_taken and patch.new != patch.old:
                raise CallFailed(f"{patch.new} exists already, so this diff cannot create it")
        text = ""
        if patch.old is not None:
            earlier = planned.get(patch.old)
            text = read_text(workspace, patch.old) if earlier is None else earlier
            planned[patch.old] = None
        text = apply_hunks(text, patch)
        if patch.new is not None:
            planned[patch.new] = text
        elif text and patch.hunks:
            raise CallFailed(f"the diff deletes {patch.old}, but does not remove all of its lines")
    return " ".join(
        delete_file(workspace, path) if content is None else write_file(workspace, path, content)
        for path, content in planned.items()
    )


def read_text(workspace: Path, path: str) -> str:
    """Return a file's text, with its own line endings."""
    file = inside(workspace, path)
    with _translate_errors(path):
        if not file.is_file():  # Opening a named pipe would wait for ever.
            raise CallFailed(f"{path} is not a file" if file.exists() else f"there is no {path}")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise CallFailed(f"{path} is too large to read")
        return file.read_bytes().decode()


@contextlib.contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    """Raise `CallFailed` for a file error, without the workspace's path, which differs by trial."""
    try:
        yield
    except OSError as error:
        raise CallFailed(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise CallFailed(f"{path} is not UTF-8 text") from None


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
    finished = await process.run_command(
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


async def run_command(sandbox: Sandbox, command: str, timeout: float) -> str:
    """Run a shell command in the workspace, and get what it printed."""
    shell = Command(["/bin/sh", "-c", command], process.without_secrets())
    finished = await sandbox.exec(shell, timeout=timeout)
    printed = (finished.stdout + finished.stderr).strip()
    if finished.stopped or finished.exit_code:
        problem = finished.stopped or f"the command exited with {finished.exit_code}"
        raise CallFailed(f"{problem}\n{printed}".strip())
    return printed or "(it printed nothing)"
