"""A trial's own folder, and the record of how its files change."""

import difflib
import os
from pathlib import Path

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.case import Case
from fairtrial.core.errors import CallFailed
from fairtrial.core.threads import in_thread
from fairtrial.targets.folders import new_workspace, remove_workspace, write_files

MAX_FILE_BYTES = 16 * 2**20
MAX_TOTAL_BYTES = 256 * 2**20
MAX_FILES = 20_000
# A diff takes quadratic time at worst, and nobody reads a longer one.
_MAX_DIFFED_BYTES = 200_000
# Tools fill these as a side effect, with far more than the work itself.
SKIPPED_FOLDERS = frozenset({".git", "__pycache__", "node_modules"})
_SKIPPED_IF_HOLDING = frozenset({"CACHEDIR.TAG", "pyvenv.cfg"})

Files = dict[str, bytes]


class Workspace:
    """A fresh folder whose files are compared, after each turn, with what they were before."""

    def __init__(self, trace: TraceBuilder) -> None:
        self.folder = new_workspace()
        self._trace = trace
        self._files: Files = {}
        self._kept_bytes = 0
        self._given_folders: set[Path] = set()
        trace.captured.add("file_change")

    def fill(self, case: Case) -> None:
        """Write the case's starting files, as turn 0."""
        self._files = {path: case.blobs[blob] for path, blob in case.files.items()}
        write_files(self.folder, self._files)
        for path, blob in case.files.items():
            self._given_folders.update((self.folder / path).parents)
            self._trace.blobs[blob] = case.blobs[blob]
            self._trace.file_change(path, change="created", after=blob, turn=0)

    async def record_changes(self) -> None:
        """Add a step for each file that differs. Raises `CallFailed` past a limit on size."""
        files, diffs = await in_thread(self._compare)
        for path, diff in diffs.items():
            before, after = self._files.get(path), files.get(path)
            self._trace.file_change(
                path,
                change="created" if before is None else "deleted" if after is None else "edited",
                before=None if before is None else self._trace.keep(before),
                after=None if after is None else self._trace.keep(after),
                diff=diff,
            )
        self._files = files

    def remove(self) -> None:
        remove_workspace(self.folder)

    def _compare(self) -> tuple[Files, dict[str, str | None]]:
        files = self._read()
        changed = sorted(
            path for path in {*files, *self._files} if files.get(path) != self._files.get(path)
        )
        return files, {
            path: _diff(path, self._files.get(path), files.get(path)) for path in changed
        }

    def _read(self) -> Files:
        files: Files = {}
        for file in walk_files(self.folder, self._given_folders):
            name = os.fsencode(file.relative_to(self.folder).as_posix())
            path = name.decode(errors="backslashreplace")
            before = self._files.get(path)
            try:
                with file.open("rb") as opened:
                    data = opened.read(max(MAX_FILE_BYTES, len(before or b"")) + 1)
            except FileNotFoundError:  # An agent that lives on between turns has just removed it.
                continue
            if data == before:
                files[path] = before
                continue
            files[path] = data
            self._kept_bytes += len(data)
            if len(data) > MAX_FILE_BYTES:
                raise _too_much(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB")
            if self._kept_bytes > MAX_TOTAL_BYTES:
                raise _too_much(f"over {MAX_TOTAL_BYTES // 2**20} MiB of files were written")
            if len(files) > MAX_FILES:
                raise _too_much(f"it has over {MAX_FILES:,} files")
        return files


def walk_files(workspace: Path, never_skipped: set[Path] | None = None) -> list[Path]:
    """Its regular files, and links to them, in order. Tools' caches are left out."""
    if workspace.is_symlink():
        raise CallFailed("the workspace was replaced by a link")
    found: list[Path] = []
    for parent, folders, names in os.walk(workspace):
        folder = Path(parent)
        is_cache = folder.name in SKIPPED_FOLDERS or not _SKIPPED_IF_HOLDING.isdisjoint(names)
        if is_cache and folder != workspace and folder not in (never_skipped or ()):
            folders.clear()
        else:
            found += (folder / name for name in names if _is_own_file(folder / name, workspace))
    return sorted(found)


def _is_own_file(file: Path, workspace: Path) -> bool:
    if file.is_symlink() and not Path(os.path.realpath(file)).is_relative_to(workspace):
        return False
    return file.is_file()


def _too_much(problem: str) -> CallFailed:
    return CallFailed(f"the workspace is too large to record: {problem}")


def _diff(path: str, before: bytes | None, after: bytes | None) -> str | None:
    """A unified diff; `None` for a large or binary file."""
    sides = (before or b"", after or b"")
    if any(len(side) > _MAX_DIFFED_BYTES or b"\0" in side for side in sides):
        return None
    old, new = (
        [line.decode(errors="replace") for line in side.splitlines(keepends=True)] for side in sides
    )
    lines = difflib.unified_diff(
        old,
        new,
        "/dev/null" if before is None else f"a/{path}",
        "/dev/null" if after is None else f"b/{path}",
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
