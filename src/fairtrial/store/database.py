"""Open the store's file, keep its format current, and word its failures."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fairtrial.core.errors import InputError, StoreError

DEFAULT_PATH = Path(".fairtrial") / "runs.db"
LOCK_WAIT_SECONDS = 20.0

_APPLICATION_ID = int.from_bytes(b"FTrl")
_MIGRATIONS = Path(__file__).parent / "migrations"
_SAFE = "What was already stored is safe."


def store_path(given: str | os.PathLike[str] | None = None) -> Path:
    """The path given, else `FAIRTRIAL_STORE`, else the default. A folder holds `runs.db`."""
    path = Path(given or os.environ.get("FAIRTRIAL_STORE") or DEFAULT_PATH).expanduser()
    return (path / DEFAULT_PATH.name if path.is_dir() else path).absolute()


def connect(path: Path, *, create: bool) -> sqlite3.Connection:
    """A connection in autocommit mode to a store of the current format."""
    if not create and not path.exists():
        raise InputError(
            f"there is no store at {path}. Start a run with `fairtrial run`, "
            "or name another store with --store."
        )
    with explained(path):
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
    """All of it is committed, or none. The write lock is taken at the start."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


@contextmanager
def snapshot(connection: sqlite3.Connection) -> Iterator[None]:
    """Every read in the block sees the store at one moment, though a run is being written."""
    connection.execute("SAVEPOINT snapshot")
    try:
        yield
    finally:
        connection.execute("RELEASE snapshot")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure of SQLite or the disk into a `StoreError` that says what to do."""
    try:
        yield
    except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
        raise  # Our own fault, and not the user's to fix.
    except (sqlite3.DatabaseError, OSError) as error:
        raise explain(error, path) from error


def explain(error: Exception, path: Path) -> StoreError:
    code = getattr(error, "sqlite_errorname", "")
    if is_busy(error):
        problem = f"another program holds the store's lock. Close it and try again. {_SAFE}"
    elif code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        problem = f"the disk is full or failing ({error}). Free some space and try again. {_SAFE}"
    elif code.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
        problem = f"this is not a store, or it is damaged ({error}). Name another with --store."
    else:
        problem = f"the store cannot be used ({error}). Fix that, or name another with --store."
    return StoreError(f"{path}: {problem}")


def is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def make_folder(folder: Path) -> None:
    """Make it if need be. Our own folder has git ignore all that is in it."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if folder.name == DEFAULT_PATH.parent.name and not ignore.exists():
        ignore.write_text("*\n", encoding="utf-8")


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    migrations = sorted(_MIGRATIONS.glob("*.sql"))
    if _version(connection, path, len(migrations)) == len(migrations):
        return
    _use_write_ahead_log(connection)
    with transaction(connection):
        # Read again under the lock, since another process may have just done this.
        for migration in migrations[_version(connection, path, len(migrations)) :]:
            for statement in _statements(migration.read_text(encoding="utf-8")):
                connection.execute(statement)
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
    """SQLite does not wait for the lock that this needs, so processes that race must."""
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
    """One at a time, because `executescript` would commit the open transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
