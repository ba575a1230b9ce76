"""The workspace tools that read and change one file. Their docstrings are what a model reads."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fairtrial.core.errors import CallFailed
from fairtrial.targets.folders import inside
from fairtrial.targets.tools.diffs import apply_hunks, parse_diff
from fairtrial.targets.workspace import MAX_FILE_BYTES


def read_file(workspace: Path, path: str, first_line: int = 1) -> str:
    """Read a text file, from `first_line` on. Paths are relative to the workspace."""
    return "\n".join(read_text(workspace, path).split("\n")[max(first_line, 1) - 1 :])


def write_file(workspace: Path, path: str, content: str) -> str:
    """Create a file, with any folders that it needs, or replace all that a file holds."""
    file = inside(workspace, path)
    with _worded(path):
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
    with _worded(path):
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
    """A file's text, with its own line endings."""
    file = inside(workspace, path)
    with _worded(path):
        if not file.is_file():  # Opening a named pipe would wait for ever.
            raise CallFailed(f"{path} is not a file" if file.exists() else f"there is no {path}")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise CallFailed(f"{path} is too large to read")
        return file.read_bytes().decode()


@contextlib.contextmanager
def _worded(path: str) -> Iterator[None]:
    """The system's own wording holds the workspace's place, which differs in every trial."""
    try:
        yield
    except OSError as error:
        raise CallFailed(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise CallFailed(f"{path} is not UTF-8 text") from None
