"""Tell a live run from a dead one.

A run's writer holds an exclusive lock on an empty SQLite file. The operating system lets go of
it however the process ends, so no heartbeat or process id can go stale.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.store.database import explained, is_busy


@contextmanager
def claim(store: Path, run_id: str) -> Iterator[None]:
    """Be the run's one writer until the block ends."""
    path = _lock_file(store, run_id)
    with explained(store):
        lock = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
    with closing(lock):
        with explained(store):
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                raise InputError(
                    f"run {run_id} is still running in another process. Stop that one first."
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def is_claimed(store: Path, run_id: str) -> bool:
    uri = f"{_lock_file(store, run_id).as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=0)) as lock:
            lock.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.OperationalError as error:
        return is_busy(error)
    return False


def _lock_file(store: Path, run_id: str) -> Path:
    store = store.resolve()  # Every link to a store must lead to the same lock.
    return store.with_name(f"{store.name}-{run_id}.lock")
