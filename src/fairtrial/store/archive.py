"""Write and read a `.fairtrial` file: a store that holds one run, compressed with gzip.

Being a store, the file is migrated like any other. gzip's checksum tells if it was damaged.
"""

import gzip
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fairtrial.core.errors import InputError, StoreError
from fairtrial.formats.text import refuse_lfs_pointer, unreadable_file
from fairtrial.store.database import HEADER_BYTES, format_in, newest_format
from fairtrial.store.queues import queues_of
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.transfer import copy_run

EXTENSION = ".fairtrial"

_GZIP_FAULTS = (gzip.BadGzipFile, EOFError, zlib.error)
_COLUMNS = """
    SELECT own.name, columns.name FROM sqlite_master own, pragma_table_info(own.name) columns
    WHERE own.type = 'table' AND own.name NOT LIKE 'sqlite%' ORDER BY own.name, columns.cid"""
_HOW = f"`fairtrial export RUN -o FILE{EXTENSION}`"


def write_archive(run: StoredRun, path: Path) -> None:
    """Write a run that is no longer running, with its labels, to a file."""
    if run.state == "running":
        raise InputError(f"run {run.id} is still running. Export it when it has ended.")
    with tempfile.TemporaryDirectory(prefix="fairtrial-") as folder:
        with Store(folder, create=True) as alone:
            copy_run(run, alone)
        with (
            alone.path.open("rb") as store,
            path.open("wb") as file,
            gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed,
        ):
            shutil.copyfileobj(store, packed)


def is_archive(path: Path) -> bool:
    """Return whether a file starts as an archive does."""
    with suppress(OSError, *_GZIP_FAULTS), gzip.open(path) as packed:
        return format_in(packed.read(HEADER_BYTES)) is not None
    return False


@contextmanager
def open_archive(path: Path) -> Iterator[StoredRun]:
    """Yield a file's run from a temporary store, once all of it has been read without a fault."""
    with ExitStack() as stack:
        unpacked = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fairtrial-")))
        _unpack(path, unpacked / "runs.db")
        try:
            run = _checked_run(stack.enter_context(Store(unpacked)))
        except (StoreError, sqlite3.DatabaseError, ValueError, TypeError):
            raise InputError(
                "the run in this file cannot be read. If a newer Fairtrial wrote it, upgrade. "
                "Otherwise export it again.",
                str(path),
            ) from None
        yield run


def _unpack(path: Path, store: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(1024)
    except OSError as error:
        raise unreadable_file(path, error) from None
    refuse_lfs_pointer(start, path)
    foreign = f"this is not a run that {_HOW} wrote."
    if start.startswith(b"PK"):
        raise InputError(f"{foreign} It is a zip file: unzip it first.", str(path))
    if not start.startswith(b"\x1f\x8b"):
        raise InputError(f"{foreign} Check the name, or download it again.", str(path))
    try:
        with gzip.open(path) as packed, store.open("wb") as file:
            header = packed.read(HEADER_BYTES)
            if (version := format_in(header)) is None:
                raise InputError(f"{foreign} Check the name, or download it again.", str(path))
            file.write(header)
            shutil.copyfileobj(packed, file)
    except _GZIP_FAULTS:
        raise InputError(
            "this file is damaged or cut short. Download it or export it again.", str(path)
        ) from None
    if version > newest_format():
        raise InputError(
            f"a newer Fairtrial wrote this file (format {version}; this one reads up to "
            f"{newest_format()}). Upgrade Fairtrial.",
            str(path),
        )


def _checked_run(store: Store) -> StoredRun:
    """Return the store's only run, or raise whatever reading a part of it raises."""
    with Store(store.path.with_name("empty.db"), create=True) as empty:
        if store.db.execute(_COLUMNS).fetchall() != empty.db.execute(_COLUMNS).fetchall():
            raise ValueError("these are not a store's tables")
    (run,) = store.runs()
    if not run.id.isalnum() or store.db.execute("PRAGMA quick_check").fetchone() != ("ok",):
        raise ValueError("the store is damaged")
    for planned in run.plan(extra=True):
        if planned.trace is None:
            run.case(planned.position)
        else:
            run.trial(planned)
    queues_of(run)
    return run
