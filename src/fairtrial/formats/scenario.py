"""Read the parts of a case that make it a scenario: its turns, files and metrics."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from fairtrial.core.case import Turn
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import content_hash, encodable
from fairtrial.formats.cells import as_data, as_written, is_blank, parsed_cell, written_list
from fairtrial.formats.text import (
    MAX_WORKSPACE_BYTES,
    MAX_WORKSPACE_FILES,
    refuse_lfs_pointer,
    unreadable_file,
)


def read_turns(value: Any) -> tuple[Turn, ...]:
    """Read a list of turns, each of which is text or `{say, metrics}`."""
    value = written_list(value, "turns")
    if not isinstance(value, list | tuple):
        raise InputError('`turns` must be a list, as in ["Hello", {"say": "Goodbye"}].')
    return tuple(_turn(turn, number) for number, turn in enumerate(value, 1))


def read_metrics(value: Any) -> tuple[Any, ...]:
    """Read the metrics of a case or a turn. A single metric needs no list."""
    if is_blank(value):
        return ()
    value = as_data(written_list(value, "metrics"))
    return tuple(value) if isinstance(value, list) else (value,)


def read_files(value: Any, folder: Path, blobs: dict[str, bytes]) -> dict[str, str]:
    """Return the content hash of each starting file, by path, and add the contents to `blobs`."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parsed_cell(value, "files")
    if isinstance(value, str | Path):
        contents = _copied(folder / str(value).strip().replace("\\", "/"))
    elif isinstance(value, dict):
        contents = ((_inside(str(path)), _bytes(text, path)) for path, text in value.items())
    else:
        raise InputError("`files` must map each path to its text, or name a folder to copy.")

    files: dict[str, str] = {}
    size = 0
    for path, data in contents:
        size += len(data)
        if size > MAX_WORKSPACE_BYTES or len(files) >= MAX_WORKSPACE_FILES:
            raise InputError(
                f"`files` holds more than {MAX_WORKSPACE_FILES:,} files or "
                f"{MAX_WORKSPACE_BYTES:,} bytes. Keep only what the scenario needs."
            )
        if path in files:
            raise InputError(f'`files` names "{path}" twice. Remove one.')
        files[path] = content_hash(data)
        blobs[files[path]] = data
    for path in files:
        for parent in map(str, PurePosixPath(path).parents):
            if parent in files:
                raise InputError(f'in `files`, "{parent}" is a file and a folder. Rename one.')
    return files


def _turn(turn: Any, number: int) -> Turn:
    if isinstance(turn, Turn):
        return turn
    if not isinstance(turn, dict):
        turn = {"say": turn}
    for key in turn:
        if key not in Turn.model_fields:
            raise InputError(
                f'turn {number} has the unknown key "{key}".'
                f"{did_you_mean(str(key), Turn.model_fields)} A turn has `say` and `metrics`; "
                'put text that holds ": " in quotes.'
            )
    say = as_written(turn.get("say"))
    if not isinstance(say, str):
        raise InputError(f"turn {number} says nothing. Give it `say: TEXT`.")
    return Turn(say=say, metrics=read_metrics(turn.get("metrics")))


def _inside(given: str) -> str:
    path = posixpath.normpath(given.replace("\\", "/"))
    if PureWindowsPath(path).anchor or path.split("/")[0] in ("..", ".") or "\0" in path:
        raise InputError(
            f'in `files`, "{given}" is not inside the workspace. Give a path such as src/app.py.'
        )
    if given.endswith(("/", "\\")):
        raise InputError(f'in `files`, "{given}" is a folder. Name a file inside it.')
    return path


def _bytes(contents: Any, path: str) -> bytes:
    if isinstance(contents, bytes):
        return contents
    text = "" if contents is None else as_written(contents)
    if not isinstance(text, str):
        raise InputError(f'in `files`, the contents of "{path}" must be text. Put them in quotes.')
    return encodable(text).encode()


def _copied(folder: Path) -> Iterator[tuple[str, bytes]]:
    if not os.path.isdir(folder):  # noqa: PTH112 (`Path.is_dir` raises on an overlong name)
        raise InputError(f"`files` names {folder}, which is not a folder. Check the path.")
    try:
        for path in _files_under(folder, folder.resolve()):
            with path.open("rb") as file:
                data = file.read(MAX_WORKSPACE_BYTES + 1)
            refuse_lfs_pointer(data, path)
            yield path.relative_to(folder).as_posix(), data
    except OSError as error:
        raise InputError(str(unreadable_file(Path(error.filename or folder), error))) from None


def _files_under(folder: Path, root: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name == ".git":
            continue
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root)):
            raise InputError(f"{path} is a link, but not to a file in its folder. Copy it in.")
        if path.is_dir():
            yield from _files_under(path, root)
        elif path.is_file():
            yield path
