"""Make a case from a row's values by role, with a scenario's turns, files and metrics."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from fairtrial.core.case import Case, Turn, is_chat
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import content_hash, encodable
from fairtrial.formats.cells import (
    as_data,
    as_label,
    as_written,
    is_blank,
    parsed_cell,
    split_cell,
    written_list,
)
from fairtrial.formats.messages import normalise_messages
from fairtrial.formats.row import Row, plain
from fairtrial.formats.text import (
    MAX_WORKSPACE_BYTES,
    MAX_WORKSPACE_FILES,
    refuse_lfs_pointer,
    unreadable_file,
)
from fairtrial.formats.yaml import NumberText

# In these fields, a cell that holds a JSON array is that list.
_TEXT_LISTS = frozenset({"contexts", "sources", "excerpts", "choices"})
_LISTS = _TEXT_LISTS | {"retrieved", "gold", "citations"}
# These hold ids and patterns, among which YAML's 1.10 is not 1.1.
_SPELLING_COUNTS = _LISTS | {"assertions"}
_OTHER_ROLES = frozenset({"group", "tags", "metadata", "turns", "files", "metrics"})
_TAG_SEPARATOR = re.compile(r"[,;|\n]")
_DEEPEVAL_SOURCE = re.compile(r"\Adeepeval_source=.*?,deepeval_context=")


def other_tools_value(value: Any, column: str) -> Any:
    """Unpack a list that Ragas or DeepEval packed into a column of this name."""
    name = plain(column)
    if name == "ground_truths":
        return written_list(value, column)
    if name not in ("retrieval_context", "retrievalcontext"):
        return value
    # DeepEval joins contexts with bars, in JSONL as well as in CSV.
    contexts = split_cell(written_list(value, column), "|")
    if not isinstance(contexts, list):
        return contexts
    return [_DEEPEVAL_SOURCE.sub("", each) if type(each) is str else each for each in contexts]


def build_case(
    values: dict[str, Any], row: Row, folder: Path, copied: tuple[str, ...] = ()
) -> Case:
    """Build a case. Paths are relative to `folder`, and an `answer` is the stored output."""
    fields: dict[str, Any] = {}
    blobs: dict[str, bytes] = {}
    parts: dict[str, Any] = {"place": row.place, "fields": fields}
    for name, value in values.items():
        if name == "input":
            parts[name] = _input(value, row, folder, blobs)
        elif name == "reference":
            parts[name] = _reference(value)
            if row.from_yaml and isinstance(value, dict | list):
                parts["written_reference"] = _written_reference(value, parts[name])
        elif name == "id":
            parts[name] = as_label(value, name) or ""
        elif name == "answer":
            answer = as_written(value)
            fields[name] = "" if answer is None else answer
        elif name not in _OTHER_ROLES:
            fields[name] = _field(name, value)
        elif name == "turns" and not is_blank(value):
            parts[name] = _turns(value, row)
        elif not is_blank(value):
            parts[name] = _other_role(name, value, folder, blobs)
    if blobs:
        parts["blobs"] = blobs
    if copied:
        parts["copied"] = copied

    if parts.get("input") is None:
        is_answer_by_id = "answer" in fields and "input" not in parts and parts.get("id")
        if not (parts.get("turns") or is_answer_by_id) and all(map(is_blank, fields.values())):
            raise InputError(
                "this case has no input. Fill it in, remove the row, or name its column, "
                "as in `fields: {input: COLUMN}`."
            )
    elif parts.get("turns"):
        raise InputError("this case has both an input and turns. Make the input its first turn.")
    return Case.from_fields(parts)


def _other_role(name: str, value: Any, folder: Path, blobs: dict[str, bytes]) -> Any:
    if name == "group":
        return as_label(value, name)
    if name == "files":
        return _files(value, folder, blobs)
    readers = {"tags": _tags, "metadata": _metadata, "metrics": _metrics}
    return readers[name](value)


def _input(value: Any, row: Row, folder: Path, blobs: dict[str, bytes]) -> Any:
    if type(value) is str:
        return None if row.from_table and not value.strip() else value
    if isinstance(value, tuple):
        value = list(value)
    return as_written(normalise_messages(value, folder, blobs) if is_chat(value) else value)


def _reference(value: Any) -> Any:
    if type(value) is str:
        return value if value.strip() else None
    if isinstance(value, list | tuple):
        return [as_written(answer) for answer in value if not is_blank(answer)] or None
    return None if is_blank(value) else as_written(value)


def _written_reference(value: Any, reference: Any) -> Any:
    """Return a YAML reference with unquoted numbers as text, or `None` if there are no numbers."""
    spelled = _reference(_as_spelled(value))
    return spelled if spelled and spelled != reference else None


def _as_spelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_spelled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_spelled(item) for item in value]
    return str(value) if type(value) in (NumberText, int, float) else value


def _field(name: str, value: Any) -> Any:
    if name in _LISTS:
        value = written_list(value, name)
        if name in _TEXT_LISTS and isinstance(value, list):
            return [as_written(item) for item in value]
    if type(value) is str:
        return value
    # On its own, 1.10 may be a version, and a prompt should show it as it was written.
    return as_data(value, numbers=isinstance(value, dict | list) and name not in _SPELLING_COUNTS)


def _tags(value: Any) -> tuple[str, ...]:
    value = written_list(value, "tags")
    if isinstance(value, str):
        value = _TAG_SEPARATOR.split(value)
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    elif not isinstance(value, list | tuple):
        value = [value]
    return tuple([tag for item in value if (tag := as_label(item, "tag"))])


def _metadata(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = parsed_cell(value, "metadata")
    if not isinstance(value, dict):
        raise InputError(
            '`metadata` must be an object, such as {"topic": "billing"}. To keep the column as '
            "it is, give it another name, as in `fields: {notes: metadata}`."
        )
    return {
        str(key): item if type(item) is str else as_data(item, 1) for key, item in value.items()
    }


def _turns(value: Any, row: Row) -> tuple[Turn, ...]:
    """Read a list of turns, each of which is text or `{say, reference, metrics}`."""
    value = written_list(value, "turns")
    if not isinstance(value, list | tuple):
        raise InputError('`turns` must be a list, as in ["Hello", {"say": "Goodbye"}].')
    return tuple(_turn(turn, number, row) for number, turn in enumerate(value, 1))


def _metrics(value: Any) -> tuple[Any, ...]:
    """Read the metrics of a case or a turn. A single metric needs no list."""
    if is_blank(value):
        return ()
    value = as_data(written_list(value, "metrics"))
    return tuple(value) if isinstance(value, list) else (value,)


def _files(value: Any, folder: Path, blobs: dict[str, bytes]) -> dict[str, str]:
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


def _turn(turn: Any, number: int, row: Row) -> Turn:
    if isinstance(turn, Turn):
        return turn
    if not isinstance(turn, dict):
        turn = {"say": turn}
    for key in turn:
        if key not in Turn.model_fields:
            raise InputError(
                f'turn {number} has the unknown key "{key}".'
                f"{did_you_mean(str(key), Turn.model_fields)} A turn has `say`, `reference` and "
                '`metrics`; put text that holds ": " in quotes.'
            )
    say = as_written(turn.get("say"))
    if not isinstance(say, str):
        raise InputError(f"turn {number} says nothing. Give it `say: TEXT`.")
    given, written = turn.get("reference"), turn.get("written_reference")
    reference = _reference(given)
    if row.from_yaml and isinstance(given, dict | list):
        written = _written_reference(given, reference)
    metrics = _metrics(turn.get("metrics"))
    return Turn(say=say, metrics=metrics, reference=reference, written_reference=written)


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
