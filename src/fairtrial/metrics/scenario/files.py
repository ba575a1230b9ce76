"""Metrics of the workspace, as a trace's file changes rebuild it."""

import posixpath
import re
import shutil
from pathlib import Path
from typing import Any

from fairtrial.core.duration import Seconds
from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.process import run_command
from fairtrial.core.score import Reading
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable
from fairtrial.targets.environment import without_secrets
from fairtrial.targets.folders import new_workspace, remove_workspace, write_files
from fairtrial.targets.sandbox import Bubblewrap
from fairtrial.targets.settings import Arguments, Sandbox, Word
from fairtrial.targets.workspace import SKIPPED_FOLDERS

_NOT_CAPTURED = "the trace did not capture these files"
_OUTPUT_SHOWN = 2000


def _check_path(*, path: str, **_: Any) -> None:
    if _normal(path).partition("/")[0] in ("", ".", ".."):
        raise InputError(f'"{path}" is not in the workspace. Write a path such as src/lib.rs.')


@metric(needs=("workspace",), check=_check_path)
async def file_exists(item: Item, ctx: EvalContext, *, path: str) -> float | None:
    """Whether the workspace has a file, or a folder with a file in it.

    `path` is relative to the workspace. Gives no number where files were not captured.
    """
    files = _files_of(item)
    if files is None or _is_unwatched(path, item):
        return not_applicable(_NOT_CAPTURED)
    if _exists(path, files):
        return Reading(1, steps=_changes_to(path, item))
    return Reading(0, _missing(path, files), steps=_changes_to(path, item))


@metric(needs=("workspace",), check=_check_path)
async def file_absent(item: Item, ctx: EvalContext, *, path: str) -> float | None:
    """Whether the workspace has no such file, and no file in such a folder.

    `path` is relative to the workspace. Gives no number where files were not captured.
    """
    files = _files_of(item)
    if files is None or _is_unwatched(path, item):
        return not_applicable(_NOT_CAPTURED)
    steps = _changes_to(path, item)
    if _exists(path, files):
        return Reading(0, f"{path} is there", steps=steps)
    return Reading(1, None if steps else f"{path} was never there", steps=steps)


def _check_search(
    *, path: str, text: str | None = None, pattern: str | None = None, **_: Any
) -> None:
    _check_path(path=path)
    if bool(text) == bool(pattern):
        raise InputError("file_contains needs one thing to look for. Give `text` or `pattern`.")
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise InputError(f"the pattern is not a regular expression: {error}. Fix it.") from None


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

    `path` is relative to the workspace; a missing file scores 0. Give `text`, or `pattern`, in
    which `^` and `$` match at each line. Letter case counts unless `ignore_case` is set; the kind
    of line ending never does. Gives no number where files were not captured.
    """
    _check_search(path=path, text=text, pattern=pattern)
    files = _files_of(item)
    if files is None or _is_unwatched(path, item):
        return not_applicable(_NOT_CAPTURED)
    if (data := files.get(_normal(path))) is None:
        return Reading(0, _missing(path, files))
    contents = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    sought = pattern or re.escape((text or "").replace("\r\n", "\n"))
    found = re.search(sought, contents, re.MULTILINE | (re.IGNORECASE if ignore_case else 0))
    reason = f"{path} does not match {pattern}" if pattern else f'{path} does not hold "{text}"'
    return Reading(bool(found), None if found else reason, steps=_changes_to(path, item))


def _check_command(*, command: Arguments, sandbox: Sandbox | None = None, **_: Any) -> None:
    if "/" not in command[0] and shutil.which(command[0]) is None:
        raise InputError(f'there is no program "{command[0]}" on the PATH. Install it.')
    if sandbox is not None:
        Bubblewrap(sandbox, Path.cwd())


@metric(needs=("workspace",), check=_check_command)
async def command_succeeds(
    item: Item,
    ctx: EvalContext,
    *,
    command: Arguments,
    add: Path | None = None,
    timeout: Seconds = 120,
    sandbox: Sandbox | None = None,
) -> float | None:
    """Whether a command, such as a test suite, exits with 0 in a fresh copy of the workspace.

    `command` is a list of arguments, run with no shell. `add` is a file or folder that is laid
    over the copy first, such as tests that the agent must not see or change. Running past
    `timeout` scores 0. This runs code that the agent wrote, with your rights unless you set
    `sandbox: bubblewrap`; variables named like secrets are withheld either way. Paths in the
    sandbox's `read` and `write` should be absolute. Gives no number where files were not captured.
    """
    files = _files_of(item)
    if files is None:
        return not_applicable(_NOT_CAPTURED)
    workspace = new_workspace()
    try:
        write_files(workspace, files | _files_in(add))
        arguments = list(command)
        if "/" in command[0] and not (workspace / command[0]).is_file():
            return Reading(0, _missing(command[0], files))
        if sandbox is not None:
            program = Path(shutil.which(command[0]) or "") if "/" not in command[0] else None
            arguments = Bubblewrap(sandbox, Path.cwd(), program=program).around(command, workspace)
        finished = await run_command(
            arguments, timeout=timeout, cwd=workspace, env=without_secrets()
        )
    finally:
        remove_workspace(workspace)
    if finished.stopped is None and finished.exit_code == 0:
        return Reading(1)
    printed = f"{finished.stdout}\n{finished.stderr}".strip()[-_OUTPUT_SHOWN:]
    if sandbox is not None and finished.stderr.startswith("bwrap:"):
        raise CallFailed(f"the command could not start in the sandbox: {printed}")
    problem = finished.stopped or f"the command exited with {finished.exit_code}"
    return Reading(0, f"{problem}: {printed}".removesuffix(": "))


def _files_of(item: Item) -> dict[str, bytes] | None:
    """From the trace; outside a run, `workspace` may map paths to contents."""
    if (trace := item.get("trace")) is not None:
        return trace.workspace() if "file_change" in trace.captured else None
    if (given := item.get("workspace")) is None:
        return None
    return {
        _normal(path): data.encode() if isinstance(data, str) else data
        for path, data in given.items()
    }


def _is_unwatched(path: str, item: Item) -> bool:
    """Whether it lies in a folder such as node_modules, of which the trace knows nothing."""
    parts = _normal(path).split("/")
    skipped = (
        "/".join(parts[:end]) for end, part in enumerate(parts, 1) if part in SKIPPED_FOLDERS
    )
    return item.get("trace") is not None and not all(
        _changes_to(folder, item) for folder in skipped
    )


def _files_in(added: Path | None) -> dict[str, bytes]:
    if added is None:
        return {}
    if added.is_file():
        return {added.name: added.read_bytes()}
    found = (file for file in added.rglob("*") if file.is_file())
    return {file.relative_to(added).as_posix(): file.read_bytes() for file in found}


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def _is_at(file: str, path: str) -> bool:
    return f"{file}/".startswith(f"{path}/")


def _exists(path: str, files: dict[str, bytes]) -> bool:
    path = _normal(path)
    return any(_is_at(file, path) for file in files)


def _missing(path: str, files: dict[str, bytes]) -> str:
    name = posixpath.basename(_normal(path)).lower()
    misplaced = next((file for file in files if posixpath.basename(file).lower() == name), None)
    return f"there is no {path}" + (f", but there is {misplaced}" if misplaced else "")


def _changes_to(path: str, item: Item) -> list[str]:
    steps = item["trace"].steps if item.get("trace") is not None else ()
    path = _normal(path)
    return [step.id for step in steps if step.kind == "file_change" and _is_at(step.path, path)]
