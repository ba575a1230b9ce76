"""Copy a suite's folder to a worker that does not share our disk."""

import importlib
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.suite.model import Suite

MOST_BYTES = 50 * 10**6
MOST_FILES = 10_000

_NOT_SHIPPED = {"__pycache__", "node_modules"}
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_OF_OTHER_TOOLS = re.compile(r"\.(git\w*|fairtrial|\w*venv|\w+_cache|idea|vscode|DS_Store)")
WHAT_IS_SENT = (
    "A cluster's workers get only the suite's folder, without its hidden files. "
    "Move what the code needs into that folder, or put it on every worker."
)
_NO_SUCH_FILE = re.compile(r"No such file or directory: '([^']+)'")


class ShippedFile(NamedTuple):
    path: str
    content: bytes
    executable: bool


def pack(folder: Path, store: Path, read_here: Collection[Path] = ()) -> list[ShippedFile]:
    """Return the folder's files, except hidden files, environments and the store.

    `read_here` are cases and logs, which are included only if they fit.
    """
    folder = folder.resolve()
    try:
        sizes = _sizes(folder, store.resolve(), ())
        if not _fits(sizes):
            sizes = _sizes(folder, store.resolve(), [path.resolve() for path in read_here])
        if not _fits(sizes):
            largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
            raise InputError(
                f"this folder is too large to send to a cluster, which takes {MOST_FILES:,} files "
                f"and {MOST_BYTES // 10**6} MB. Its largest file is {largest}. Move the suite and "
                "its code to a folder of their own, and put large data on the workers.",
                str(folder),
            )
        return [
            ShippedFile(
                path.relative_to(folder).as_posix(), path.read_bytes(), os.access(path, os.X_OK)
            )
            for path in sizes
        ]
    except OSError as error:
        raise InputError(
            f"this cannot be sent to the cluster ({error.strerror}). Move it out of the folder.",
            str(error.filename),
        ) from None


def unsent(suite: Suite) -> tuple[str, ...]:
    """Return a notice of the hidden files that workers lack, which the suite's code might read."""
    folder, hidden = suite.folder.resolve(), list[str]()
    with suppress(OSError):  # `pack` says what cannot be read.
        for here, folders, files in islice(_walk(folder, ()), MOST_FILES):
            hidden += (
                (here / name).relative_to(folder).as_posix()
                for name in (*folders, *files)
                if name.startswith(".") and not _OF_OTHER_TOOLS.fullmatch(name)
            )
    more = f" and {len(hidden) - 5:,} more" if hidden[5:] else ""
    return (f"The cluster's workers do not get {', '.join(hidden[:5])}{more}.",) if hidden else ()


def unsent_file(error: str, there: Path, here: Path) -> Path | None:
    """Return the file that a worker's error says is missing, if this machine does have it.

    `there` is the worker's copy of the suite's folder, which is `here`.
    """
    if not (found := _NO_SUCH_FILE.search(error)):
        return None
    named = there / found[1]
    with suppress(OSError, ValueError):
        for path in (named, here / os.path.relpath(named, there)):
            if path.exists() and not path.is_relative_to(there):
                return path.resolve()
    return None


@contextmanager
def unpacked(files: list[ShippedFile], name: str) -> Iterator[Path]:
    """Work in a temporary copy of the folder, and unload its modules afterwards."""
    with tempfile.TemporaryDirectory(prefix="fairtrial-", ignore_cleanup_errors=True) as made:
        folder = Path(made).resolve() / (name or "suite")
        folder.mkdir()
        for file in files:
            path = folder / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(0o755 if file.executable else 0o644)
        sys.path.insert(0, str(folder))
        try:
            with chdir(folder):
                yield folder
        finally:
            _unload_modules(str(folder))


def _sizes(folder: Path, store: Path, left_out: Collection[Path]) -> dict[Path, int]:
    """Return each file's size. Stop once there are too many, since a link may lead anywhere."""
    sizes: dict[Path, int] = {}
    for here, _, files in _walk(folder, left_out):
        for path in (here / name for name in files):
            is_store = here == store.parent and f"{path.name}-".startswith(f"{store.name}-")
            if _is_wanted(path, left_out) and not is_store and path.is_file():
                sizes[path] = path.stat().st_size
        if len(sizes) > MOST_FILES:
            break
    return sizes


def _walk(folder: Path, left_out: Collection[Path]) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield each folder that is sent, with the names of all its folders and files."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        yield here, sorted(folders), sorted(files)
        folders[:] = [
            name
            for name in sorted(folders)
            if _is_wanted(here / name, left_out)
            and not any((here / name / mark).exists() for mark in _MARKS_OF_AN_ENVIRONMENT)
            and not here.resolve().is_relative_to((here / name).resolve())
        ]


def _is_wanted(path: Path, left_out: Collection[Path]) -> bool:
    return not (path.name.startswith(".") or path.name in _NOT_SHIPPED or path in left_out)


def _fits(sizes: dict[Path, int]) -> bool:
    return len(sizes) <= MOST_FILES and sum(sizes.values()) <= MOST_BYTES


def _unload_modules(folder: str) -> None:
    shipped = []
    for name, module in list(sys.modules.items()):
        # Read past `__getattr__`, with which lazy modules would import things.
        own = getattr(module, "__dict__", {})
        if folder in f"{own.get('__file__')} {own.get('__path__')}":
            shipped.append(name)
    for name in shipped:
        sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(folder)]
    importlib.invalidate_caches()
