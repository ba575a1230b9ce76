"""Metrics of the workspace, as a trace's file changes rebuild it."""

import os
import posixpath
import re
import shutil
from pathlib import Path
from typing import Any

from fairtrial.core.base import Seconds
from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.patterns import search, without_blocking
from fairtrial.core.score import Reading
from fairtrial.core.secrets import redact
from fairtrial.metrics.checks.matching import compiled
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable
from fairtrial.metrics.scenario.tree import Tree, is_at, lay_over, normal, not_recorded, tree_of
from fairtrial.sandbox.folders import new_workspace, remove_workspace
from fairtrial.sandbox.process import without_secrets
from fairtrial.sandbox.protocol import Command, Sandbox
from fairtrial.sandbox.registry import open_sandbox
from fairtrial.sandbox.settings import Arguments, SandboxOption, Word

_NOT_CAPTURED = "the trace did not capture these files"
_OUTPUT_SHOWN = 2000
_NAMES_SHOWN = 10


def _check_path(*, path: str, **_: Any) -> None:
    if normal(path).partition("/")[0] in ("", ".", ".."):
        raise InputError(f'"{path}" is not in the workspace. Write a path such as src/lib.rs.')
    if "*" in path or "?" in path:
        raise InputError(
            f'"{path}" is a pattern, and `path` takes none. Name one file or folder, or test the '
            "pattern with command_succeeds."
        )


@metric(needs=("workspace",), check=_check_path)
async def file_exists(item: Item, ctx: EvalContext, *, path: str) -> float | None:
    """Whether the workspace has a file, or a folder with a file in it.

    Gives no number where files were not captured, and an error for a path that was not recorded.

    Args:
        path: A path relative to the workspace, and not a pattern. Links are followed.

    Example:
        metrics: [{file_exists: {path: src/lib.rs}}]
    """
    _check_path(path=path)
    tree = tree_of(item)
    if tree is None or tree.is_unwatched(path):
        return not_applicable(_NOT_CAPTURED)
    real = tree.resolve(path)
    if tree.has(real):
        return Reading(1, steps=tree.changes_to(path, real))
    return Reading(0, _missing(path, tree), steps=tree.changes_to(path, real))


@metric(needs=("workspace",), check=_check_path)
async def file_absent(item: Item, ctx: EvalContext, *, path: str) -> float | None:
    """Whether the workspace has no such file or link, and none in such a folder.

    Gives no number where files were not captured, and an error inside an unrecorded folder.

    Args:
        path: A path relative to the workspace, and not a pattern.

    Example:
        metrics: [{file_absent: {path: debug.log}}]
    """
    _check_path(path=path)
    tree = tree_of(item)
    if tree is None or tree.is_unwatched(path):
        return not_applicable(_NOT_CAPTURED)
    real = tree.resolve(path, follow_last=False)
    steps = tree.changes_to(path, real)
    if tree.has(real):
        return Reading(0, f"{path} is there", steps=steps)
    if tree.has_folder(real):
        return Reading(1, _missing(path, tree), steps=steps)
    return Reading(1, None if steps else f"no turn left {path} there", steps=steps)


def _check_search(
    *, path: str, text: str | None = None, pattern: str | None = None, **_: Any
) -> None:
    _check_path(path=path)
    if bool(text) == bool(pattern):
        raise InputError("file_contains needs one thing to look for. Give `text` or `pattern`.")
    if pattern:
        compiled(pattern)


@metric(needs=("workspace",), check=_check_search)
async def file_contains(
    item: Item,
    ctx: EvalContext,
    *,
    path: str,
    text: Word | None = None,
    pattern: str | None = None,
    ignore_case: bool = False,
) -> float | None:
    """Whether a file in the workspace holds a text, or matches a regular expression.

    The kind of line ending never matters. Gives no number where files were not captured.

    Args:
        path: A path relative to the workspace. A missing file scores 0.
        text: The text to look for. Give either this or `pattern`.
        pattern: A regular expression, in which `^` and `$` match at each line.
        ignore_case: Treat upper and lower case as the same.

    Example:
        metrics: [{file_contains: {path: app.py, text: def main}}]
    """
    _check_search(path=path, text=text, pattern=pattern)
    tree = tree_of(item)
    if tree is None or tree.is_unwatched(path):
        return not_applicable(_NOT_CAPTURED)
    real = tree.resolve(path)
    if real in tree.unrecorded:
        raise not_recorded(real)
    if (data := tree.files.get(real)) is None:
        return Reading(0, f"{path} is a folder" if tree.has(real) else _missing(path, tree))
    contents = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    sought = pattern or re.escape((text or "").replace("\r\n", "\n"))
    flags = re.MULTILINE | (re.IGNORECASE if ignore_case else 0)
    found = await without_blocking(lambda: search(sought, contents, flags))
    reason = f"{path} does not match {pattern}" if pattern else f'{path} does not hold "{text}"'
    return Reading(bool(found), None if found else reason, steps=tree.changes_to(path, real))


def _check_command(*, command: Arguments, sandbox: SandboxOption | None = None, **_: Any) -> None:
    if "/" not in command[0] and shutil.which(command[0]) is None:
        raise InputError(f'there is no program "{command[0]}" on the PATH. Install it.')
    open_sandbox(sandbox, Path.cwd())


@metric(needs=("workspace",), check=_check_command, version=2)
async def command_succeeds(
    item: Item,
    ctx: EvalContext,
    *,
    command: Arguments,
    add: Path | None = None,
    timeout: Seconds = 120,
    sandbox: SandboxOption | None = None,
) -> float | None:
    """Whether a command, such as a test suite, exits with 0 in a fresh copy of the workspace.

    This runs code that the agent wrote, with your rights unless you set `sandbox`. Variables that
    hold secrets are withheld either way. Gives no number where files were not captured.

    The copy lacks links that lead out of it, and folders such as `.git` and `node_modules`; the
    reason says so. If the command fails and names one of them, or `git`, the score is an error.

    Args:
        command: A list of arguments, run with no shell.
        add: A file or folder to lay over the copy, such as tests that the agent must not see.
        timeout: The most seconds that the command may take. Running longer scores 0.
        sandbox: `bubblewrap`, or its settings. Paths in `read` and `write` should be absolute.

    Example:
        metrics: [{command_succeeds: {command: [sh, test.sh], timeout: 60}}]
    """
    if (tree := tree_of(item)) is None:
        return not_applicable(_NOT_CAPTURED)
    workspace = new_workspace()
    try:
        lacking = tree.rebuild(workspace)
        if add is not None:
            lay_over(workspace, add)
        problem = _why_not_runnable(command[0], workspace, tree) or await _run(
            command, open_sandbox(sandbox, Path.cwd())(workspace), timeout
        )
    finally:
        remove_workspace(workspace)
    if problem and (needed := _named_in(command, lacking)):
        raise CallFailed(
            f"the command needs {needed}, which was not recorded. Without it, {problem}"
        )
    note = f"the copy lacks {', '.join(lacking[:_NAMES_SHOWN])}" if lacking else None
    return Reading(problem is None, "; ".join(filter(None, (note, problem))) or None)


def _why_not_runnable(program: str, workspace: Path, tree: Tree) -> str | None:
    if "/" not in program:
        return None
    if not (workspace / program).is_file():
        return _missing(program, tree)
    return None if os.access(workspace / program, os.X_OK) else f"{program} is not executable"


async def _run(arguments: Arguments, sandbox: Sandbox, timeout: float) -> str | None:
    """Run the command in a new sandbox, and return why it failed, or `None` if it succeeded."""
    found = None if "/" in arguments[0] else shutil.which(arguments[0])
    program = (Path(found), Path(found).resolve()) if found else ()
    command = Command(arguments, without_secrets(), program)
    try:
        await sandbox.start()
        finished = await sandbox.exec(command, timeout=timeout)
    finally:
        await sandbox.close()
    if finished.stopped is None and finished.exit_code == 0:
        return None
    printed = redact(f"{finished.stdout}\n{finished.stderr}".strip())[-_OUTPUT_SHOWN:]
    if finished.sandbox_failed:
        raise CallFailed(f"the command could not start in the sandbox: {printed}")
    problem = finished.stopped or f"the command exited with {finished.exit_code}"
    return f"{problem}: {printed}".removesuffix(": ")


def _named_in(command: Arguments, paths: list[str]) -> str | None:
    """Return the first of the paths that the command names, even inside a shell's line."""
    words = [normal(word) for argument in command for word in re.findall(r"[\w./@+-]+", argument)]
    for path in paths:
        is_for_git = posixpath.basename(path) == ".git" and "git" in map(posixpath.basename, words)
        if is_for_git or any(is_at(word, path) for word in words):
            return path
    return None


def _missing(path: str, tree: Tree) -> str:
    if normal(path) in tree.links:
        return f"{path} is a link that leads to no file"
    if tree.has_folder(normal(path)):
        return f"{path} is a folder with no file in it"
    name = posixpath.basename(normal(path)).lower()
    named = (file for file in tree.files if posixpath.basename(file).lower() == name)
    misplaced = next(named, None)
    return f"there is no {path}" + (f", but there is {misplaced}" if misplaced else "")
