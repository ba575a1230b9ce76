"""Make one run for `--watch`, in a process of its own, and log the files that the run touches.

The log is written as things happen, so it is whole even if the user's code ends the process.
"""

import json
import os
import pickle
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import click

import fairtrial
from fairtrial.cli.commands.run import command
from fairtrial.cli.main import main
from fairtrial.cli.session import RUN_BEGAN
from fairtrial.core import reads
from fairtrial.core.errors import InputError
from fairtrial.features.watch.files import ARGUMENTS, LOG, Use, stamp_of

_OURS = str(Path(fairtrial.__file__).parent) + os.sep
_READERS = tuple(_OURS + name + os.sep for name in ("formats", "logs", "suite"))
_HASHERS = (reads.__file__, str(Path(_OURS, "runner", "project.py")))
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_CAP = "--max-cost"
_WRITING = os.O_WRONLY | os.O_RDWR
_EVENTS = {"exec", "open", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect", RUN_BEGAN}


class _Log:
    """An audit hook that appends a line of JSON for each first use of a file."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._seen: set[tuple[str, str]] = set()
        reads.is_users("")  # Its first call opens files, which must not come back to the hook.

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            # An error here would be raised from the user's own call.
            with suppress(OSError, ValueError, TypeError, AttributeError):
                self._note(event, arguments, sys._getframe(1))

    def note_refusal(self, error: InputError) -> None:
        if _CAP in str(error):
            self._add("refused", _CAP)

    def _note(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        if event == RUN_BEGAN:
            self._add("run", arguments[0])
            return
        name = arguments[0].co_filename if event == "exec" else arguments[event == "os.rename"]
        path = os.path.abspath(os.fsdecode(name or "."))  # noqa: PTH100
        if event == "os.rename" or (event == "open" and arguments[2] & _WRITING):
            self._add("written", path)
        elif use := _use_of(event, path, frame):
            self._add(use, path)

    def _add(self, use: Use, path: str) -> None:
        if (use, path) not in self._seen:
            self._seen.add((use, path))
            os.write(self._file, f"{json.dumps([use, path, stamp_of(path)])}\n".encode())


def _use_of(event: str, path: str, frame: FrameType | None) -> Use | None:
    """Return how a file is being read, or `None` if the run does not depend on the file."""
    if event == "exec" or (frame and frame.f_code.co_filename.startswith("<frozen importlib")):
        return "read" if reads.is_users(path) else None
    while frame and _is_stdlib(frame.f_code.co_filename):
        frame = frame.f_back
    reader = frame.f_code.co_filename if frame else ""
    if reader in _HASHERS:  # It stands for a file that a command or a compiled library may read.
        return "hashed" if event == "open" else None
    if event == "sqlite3.connect":
        return "hashed"
    return "read" if reads.is_users(reader) or reader.startswith(_READERS) else "library"


def _is_stdlib(file: str) -> bool:
    return file.startswith("<frozen") or (file.startswith(_STDLIB) and "-packages" not in file)


def _run(folder: Path) -> None:
    arguments = pickle.loads((folder / ARGUMENTS).read_bytes())

    def take_arguments(ctx: click.Context, _: list[str]) -> list[str]:
        ctx.params = arguments
        return []

    def invoke(ctx: click.Context) -> Any:
        try:
            return type(command).invoke(command, ctx)
        except InputError as error:
            log.note_refusal(error)
            raise

    log = _Log(folder / LOG)
    # They were parsed once already, and the command line could not be written out again safely.
    command.parse_args = take_arguments  # type: ignore[method-assign, assignment]
    command.invoke = invoke  # type: ignore[method-assign]
    sys.addaudithook(log)
    main(["run"])


if __name__ == "__main__":
    _run(Path(sys.argv[1]))
