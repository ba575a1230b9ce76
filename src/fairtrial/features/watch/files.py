"""Keep the files that a run used, and tell the user's edits from what the run itself wrote."""

import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import fairtrial
from fairtrial.core.jsontext import content_hash, fingerprint

ARGUMENTS = "arguments.pickle"
LOG = "log.jsonl"

Use = Literal["refused", "run", "written", "read", "library", "hashed"]
"""`read` is by the user's code or for the suite, `library` is by a package, and `hashed` is a file
that something unseen may read and write. A line for `run` holds the run's id, and one for
`refused` the flag that kept it from beginning."""

Stamp = str | None
"""What `stat` says of a file, or `None` if the file is absent."""

_CODE = (".py", ".js", ".mjs", ".ts", ".sh", ".rb", ".go")
_NEVER = {".git", "__pycache__", "site-packages", "dist-packages", "node_modules"}
_MAX_HASHED_BYTES = 16 * 2**20


def stamp_of(path: str) -> Stamp:
    try:
        facts = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ino}"


class Used(NamedTuple):
    """What one run's log says."""

    run: str | None
    files: dict[str, tuple[Use, Stamp]]
    """How each was read, and its stamp when it was first read."""
    written: set[str]
    refused_cap: bool = False
    """The run did not begin, since it could not keep to `--max-cost`."""

    @classmethod
    def from_log(cls, log: Path) -> "Used":
        run, files, written = None, dict[str, tuple[Use, Stamp]](), set()
        refused_cap = False
        for line in log.read_bytes().split(b"\n")[:-1] if log.exists() else ():
            use, name, stamp = json.loads(line)
            if use == "run":
                run = name
            elif use == "refused":
                refused_cap = True
            elif use == "written":
                written.add(name)
            elif name not in files:
                files[name] = use, stamp
            elif use == "read" or files[name][0] == "hashed":
                files[name] = use, files[name][1]
        return cls(run, files, written, refused_cap)


class Watched:
    """The files to watch, each as it was when the last run ended."""

    def __init__(self, suite: Path, store: Path) -> None:
        self._suite = os.path.abspath(suite)  # noqa: PTH100
        self._folder = Path(self._suite) if suite.is_dir() else Path(self._suite).parent
        around = (self._folder, *self._folder.parents)
        self._root = next((each for each in around if (each / ".git").exists()), self._folder)
        self._store = store.absolute()
        self._written: set[str] = set()
        self._states: dict[str, tuple[Stamp, str | None]] = {}
        self._changed_during: set[str] = set()

    def __len__(self) -> int:
        return sum(os.path.isfile(path) for path in self._states)  # noqa: PTH113

    def update(self, used: Used) -> tuple[list[str], list[str]]:
        """Watch what a run used, and sort the files that changed while it ran.

        Returns:
            The files that were edited, which call for another run, and those that may be the
            run's own output, which do not. No file is taken as edited in two runs in a row.
        """
        self._written |= used.written
        files = {path: how for path, how in used.files.items() if self._counts(path, how[0])}
        paths = {*files, self._suite} - self._written
        if used.run is None:
            # It broke before it had read everything, and the cure may be a file that is missing.
            modules = (os.path.dirname(path) for path in files if path.endswith(".py"))  # noqa: PTH120
            paths |= {*self._states, *modules, str(self._folder)} - self._written
        self._states = {path: (stamp_of(path), self._content(path)) for path in paths}

        during = {
            path
            for path, (_, stamp) in files.items()
            if path in paths and stamp != self._states[path][0] and os.path.isfile(path)  # noqa: PTH113
        }
        edited = {path for path in during if files[path][0] != "hashed" or path.endswith(_CODE)}
        edited -= self._changed_during
        doubtful = during - edited
        self._changed_during = during
        return sorted(edited), sorted(doubtful)

    def stamps(self) -> list[Stamp]:
        return list(map(stamp_of, self._states))

    def take_changes(self) -> list[str]:
        """Return the files whose contents changed since the last call. A bare save is no change."""
        changed = []
        for path, (stamp, content) in self._states.items():
            if (now := stamp_of(path)) != stamp:
                self._states[path] = now, self._content(path)
                if self._states[path][1] != content:
                    changed.append(path)
        return sorted(changed, key=lambda path: (os.path.isdir(path), path))  # noqa: PTH112

    def _counts(self, path: str, use: Use) -> bool:
        file = Path(path)
        if not _NEVER.isdisjoint(file.parts) or self._is_store(path):
            return False
        if file.is_relative_to(Path(fairtrial.__file__).parent) or _is_our_stream(path):
            return False
        if self._store.parent.name == ".fairtrial" and file.is_relative_to(self._store.parent):
            return False
        if self._folder.is_relative_to(file) and path != self._suite:
            return False  # Reports and all sorts of other files land beside the suite.
        if file.is_relative_to(self._root):
            return True
        # A system's files, and other programs' scratch files, change for reasons of their own.
        foreign = ("/dev", "/proc", "/sys", "/etc", sys.prefix, sys.base_prefix)
        is_scratch = file.is_relative_to(tempfile.gettempdir()) and not path.endswith(".py")
        is_scratch &= not self._root.is_relative_to(tempfile.gettempdir())
        return use == "read" and not is_scratch and not any(map(file.is_relative_to, foreign))

    def _content(self, path: str) -> str | None:
        file = Path(path)
        try:
            if file.is_dir():
                own = (each for each in file.iterdir() if str(each) not in self._written)
                return fingerprint(sorted(each.name for each in own if self._is_listed(each)))
            if not file.is_file() or file.stat().st_size > _MAX_HASHED_BYTES:
                return stamp_of(path)
            return content_hash(file.read_bytes())
        except (OSError, ValueError):
            return None

    def _is_store(self, path: str) -> bool:
        """Return whether a file is the store, or its log or one of its locks."""
        return f"{path}-".startswith(f"{self._store}-")

    def _is_listed(self, file: Path) -> bool:
        """Return whether a folder's entry is more than an editor's backup, a cache or the store."""
        is_hidden = file.name.startswith((".", "#", "__pycache__")) and file.name != ".env"
        return not (is_hidden or file.name.endswith("~") or self._is_store(str(file)))


def forget_bytecode(paths: Iterable[str]) -> None:
    """Delete modules' cached bytecode, which Python trusts after a quick edit of equal length."""
    for path in paths:
        if path.endswith(".py"):
            with suppress(OSError, NotImplementedError):
                Path(importlib.util.cache_from_source(path)).unlink()


def _is_our_stream(path: str) -> bool:
    with suppress(OSError, ValueError):
        return any(os.path.samestat(Path(path).stat(), os.fstat(stream)) for stream in (1, 2))
    return False
