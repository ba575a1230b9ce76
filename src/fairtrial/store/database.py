"""Open the store's file, migrate its format, and turn SQLite's errors into `StoreError`."""

import atexit
import functools
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fairtrial.core.errors import InputError, StoreError
from fairtrial.formats.text import refuse_lfs_pointer

DEFAULT_PATH = Path(".fairtrial") / "runs.db"
LOCK_WAIT_SECONDS = 20.0

_APPLICATION_ID = int.from_bytes(b"FTrl")
_MIGRATIONS = Path(__file__).parent / "migrations"
_SAFE = "What was already stored is safe."
_READ_ONLY = (
    "the store is read-only. Make it and its folder writable, or name another with --store."
)
# Redaction could damage the rows of an older format.
_FIRST_SOUND_FORMAT = 7
_SMALLEST_STORE = 512

HEADER_BYTES = 72
"""The start of an SQLite file, up to its `user_version` and `application_id`."""


def newest_format() -> int:
    """Return the number of the format that this release writes."""
    return len(list(_MIGRATIONS.glob("*.sql")))


def format_in(header: bytes) -> int | None:
    """Return the format of the store that starts with these bytes, or `None` if none does."""
    is_ours = header.startswith(b"SQLite") and int.from_bytes(header[68:72]) == _APPLICATION_ID
    return int.from_bytes(header[60:64]) if is_ours else None


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    """Return the given path, `FAIRTRIAL_STORE` or the default. A folder means its `runs.db`."""
    path = Path(given or os.environ.get("FAIRTRIAL_STORE") or DEFAULT_PATH).expanduser()
    return (path / DEFAULT_PATH.name if path.is_dir() else path).absolute()


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    """Return a connection in autocommit mode to a store of the current format.

    A read-only store is left exactly as it is, and `create`, which means to write, refuses one.
    """
    if not create and not path.exists():
        raise InputError(
            f"there is no store at {path}. Start a run with `fairtrial run`, "
            "or name another store with --store."
        )
    with translate_store_errors(path):
        if path.is_file():
            real = path.resolve()
            # A pointer is smaller than any store. Closing a store's file would drop SQLite's locks.
            if 0 < real.stat().st_size < _SMALLEST_STORE:
                refuse_lfs_pointer(real.read_bytes(), path)
            if not (os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)):
                if create:
                    raise StoreError(f"{path}: {_READ_ONLY}")
                return _connect_read_only(real)
            _refuse_second_name(real)
        make_folder(path.parent)
        connection = sqlite3.connect(
            path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            # With a write-ahead log, NORMAL loses nothing to a killed process. A power cut can
            # lose the last commits, and cannot corrupt the file.
            connection.execute("PRAGMA synchronous = NORMAL")
            _migrate(connection, path)
        except BaseException:
            connection.close()
            raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Commit the block's writes together or not at all. The write lock is taken at once."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


@contextmanager
def snapshot(connection: sqlite3.Connection) -> Iterator[None]:
    """Make every read in the block see the store at one moment, even while a run is written."""
    connection.execute("SAVEPOINT snapshot")
    try:
        yield
    finally:
        connection.execute("RELEASE snapshot")


@contextmanager
def translate_store_errors(path: Path) -> Iterator[None]:
    """Turn a failure of SQLite or the disk into a `StoreError` that says what to do."""
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
        raise  # Our own fault, and not the user's to fix.
    except (sqlite3.DatabaseError, OSError) as error:
        raise store_error(error, path) from error


def store_error(error: Exception, path: Path) -> StoreError:
    code = getattr(error, "sqlite_errorname", "")
    if is_busy(error):
        problem = f"another program holds the store's lock. Close it and try again. {_SAFE}"
    elif code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        problem = f"the disk is full or failing ({error}). Free some space and try again. {_SAFE}"
    elif code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        problem = f"this is not a store, or it is damaged ({error}). Name another with --store."
    elif code.startswith("SQLITE_READONLY"):
        problem = _READ_ONLY
    else:
        problem = f"the store cannot be used ({error}). Fix that, or name another with --store."
    return StoreError(f"{path}: {problem}")


def take_lock(path: Path) -> sqlite3.Connection:
    """Lock a file until the connection is closed, or this process ends in any way."""
    lock = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        lock.close()
        raise
    return lock


def is_locked(path: Path) -> bool:
    """Return whether a live process holds the lock of `take_lock` on this file."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as lock:
            lock.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.OperationalError as error:
        return is_busy(error)
    return False


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def make_folder(folder: Path) -> None:
    """Create a folder if it is missing. A `.fairtrial` folder also gets a `.gitignore`."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if folder.name == DEFAULT_PATH.parent.name and not ignore.exists():
        ignore.write_text("*\n", encoding="utf-8")


def _connect_read_only(path: Path) -> sqlite3.Connection:
    log, index = _beside(path, "wal"), _beside(path, "shm")
    if not log.exists() or index.exists():
        # With no log nobody has it open, and `immutable` keeps SQLite from starting one.
        connection = _open_to_read(path, "mode=ro" if log.exists() else "immutable=1")
        newest = newest_format()
        try:
            is_current = _version(connection, path, newest) == newest
        except BaseException:
            connection.close()
            raise
        if is_current:
            return connection
        connection.close()
    files = [each for each in (path, log) if each.exists()]
    folder = _current_copy(path, tuple(each.stat().st_mtime_ns for each in files))
    return _open_to_read(Path(folder.name) / path.name, "immutable=1")


@functools.lru_cache(maxsize=4)
def _current_copy(path: Path, modified: tuple[int, ...]) -> "tempfile.TemporaryDirectory[str]":
    """Return a migrated copy of a store, cached because the viewer opens it for every page."""
    folder = tempfile.TemporaryDirectory(prefix="fairtrial-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    for each in filter(Path.exists, (path, _beside(path, "wal"))):
        shutil.copyfile(each, Path(folder.name) / each.name)
    with closing(sqlite3.connect(Path(folder.name) / path.name, isolation_level=None)) as copy:
        _migrate(copy, path)
    return folder


def _open_to_read(path: Path, how: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?{how}",
        uri=True,
        timeout=LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def _refuse_second_name(path: Path) -> None:
    """Refuse a hard link to a store in use: two write-ahead logs would corrupt the file."""
    log = _beside(path, "wal")
    if path.stat().st_nlink < 2 or log.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=0.2)) as probe:
            probe.execute("PRAGMA locking_mode = EXCLUSIVE")
            probe.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.OperationalError as error:
        if not is_busy(error):
            raise
        if not log.exists():  # Else another process has just opened it by this name.
            raise InputError(
                "this is a hard link to a store that another process is using. "
                "Stop that one first, or give --store the name that it uses.",
                str(path),
            ) from None


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f"{path.name}-{ending}")


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    migrations = sorted(_MIGRATIONS.glob("*.sql"))
    if _version(connection, path, len(migrations)) == len(migrations):
        return
    _use_write_ahead_log(connection)
    with transaction(connection):
        # Read again under the lock, since another process may have just done this.
        version = _version(connection, path, len(migrations))
        for migration in migrations[version:]:
            for statement in _statements(migration.read_text(encoding="utf-8")):
                connection.execute(statement)
        if 0 < version < _FIRST_SOUND_FORMAT <= len(migrations):
            from fairtrial.store.repair import repair_store

            repair_store(connection)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(migrations)}")


def _version(connection: sqlite3.Connection, path: Path, newest: int) -> int:
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise StoreError(f"{path}: this is another program's database. Name another with --store.")
    if version > newest:
        raise StoreError(
            f"{path}: a newer Fairtrial wrote this store (format {version}; this one reads up to "
            f"{newest}). Upgrade Fairtrial, or name another store with --store."
        )
    return int(version)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Turn on the write-ahead log, with retries, since SQLite does not wait for this lock."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            # Only a file with no tables yet can take this, which lets deleted runs' space go back.
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
        else:
            return


def _statements(script: str) -> Iterator[str]:
    """Yield a script's statements, since `executescript` would commit the open transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
