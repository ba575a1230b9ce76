"""Keep records on disk until all that belong to one trace have been seen."""

import pickle
import sqlite3
from collections.abc import Iterator
from itertools import groupby

from fairtrial.core.jsontext import encodable
from fairtrial.logs.records import Record


class Grouper:
    """Groups records by key in a temporary database, so memory does not grow with their number."""

    def __init__(self) -> None:
        # An empty name makes a private file that SQLite deletes itself, even after a crash.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE records (kind TEXT, key TEXT, record BLOB);
            CREATE INDEX records_by_key ON records (kind, key);
            CREATE TABLE marks (name TEXT, value TEXT);
            CREATE INDEX marks_by_name ON marks (name);
            """
        )

    def add(self, kind: str, key: str, record: Record) -> None:
        row = (kind, encodable(key), pickle.dumps(record))
        self._db.execute("INSERT INTO records VALUES (?, ?, ?)", row)

    def records(self, kind: str) -> Iterator[tuple[str, Record]]:
        """Yield each key and record, by key and then in the order they were added."""
        query = "SELECT key, record FROM records WHERE kind = ? ORDER BY key, rowid"
        for key, record in self._db.execute(query, (kind,)):
            yield key, pickle.loads(record)

    def groups(self, kind: str) -> Iterator[list[Record]]:
        for _, rows in groupby(self.records(kind), lambda row: row[0]):
            yield [record for _, record in rows]

    def mark(self, name: str, value: str) -> None:
        """Leave a value for `take`. A name may hold several."""
        self._db.execute("INSERT INTO marks VALUES (?, ?)", (name, value))

    def has_mark(self, name: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM marks WHERE name = ?", (name,)).fetchone())

    def take(self, name: str) -> str | None:
        """Remove and return the oldest value left under a name."""
        query = "SELECT rowid, value FROM marks WHERE name = ? ORDER BY rowid LIMIT 1"
        for rowid, value in self._db.execute(query, (name,)).fetchall():
            self._db.execute("DELETE FROM marks WHERE rowid = ?", (rowid,))
            return str(value)
        return None

    def close(self) -> None:
        self._db.close()
