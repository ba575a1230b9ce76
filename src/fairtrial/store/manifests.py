"""Store what each target and user's metric depends on, beside the runs that used it."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from fairtrial.core.jsontext import encodable
from fairtrial.store.stored_run import StoredRun

_CANDIDATES = 20


class Owner(NamedTuple):
    """The variant, metric or judge that a manifest belongs to."""

    kind: Literal["variant", "metric", "judge"]
    name: str = ""

    def __str__(self) -> str:
        """Return the key under which the store keeps the owner's manifest."""
        return self.kind if self.kind == "judge" else f"{self.kind} {self.name}"


JUDGE = Owner("judge")


class Dependency(NamedTuple):
    name: str
    """A path from the suite's folder, or `$NAME` for an environment variable."""
    hash: str | None
    """`None` for a file that the system itself writes."""
    firm: bool
    """A change stops a resume. Any change empties the cache."""


def dependencies_of(run: StoredRun, owner: Owner) -> list[Dependency]:
    """Return the dependencies that a run recorded for a variant, a metric or the judge."""
    query = "SELECT id FROM manifests WHERE run = ? AND owner = ?"
    row = run.db.execute(query, (run.key, encodable(str(owner)))).fetchone()
    return _listed_in(run.db, row[0]) if row else []


def choose_manifest(
    run: StoredRun, owner: Owner, fingerprint: str, fits: Callable[[list[Dependency]], bool]
) -> str:
    """Give the run the latest manifest of this system that still fits, or else a new one."""
    candidates = run.db.execute(
        "SELECT id FROM manifests WHERE fingerprint = ? GROUP BY id ORDER BY max(run) DESC LIMIT ?",
        (fingerprint, _CANDIDATES),
    ).fetchall()
    fitting = (each for (each,) in candidates if fits(_listed_in(run.db, each)))
    chosen: str = next(fitting, None) or secrets.token_hex(8)
    run.db.execute(
        "REPLACE INTO manifests VALUES (?, ?, ?, ?)",
        (run.key, encodable(str(owner)), fingerprint, chosen),
    )
    return chosen


def add_dependencies(db: sqlite3.Connection, added: Iterable[tuple[str, Dependency]]) -> None:
    """Add dependencies to manifests. A file seen in two states never matches again."""
    db.executemany(
        "INSERT INTO dependencies VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "hash = CASE WHEN hash = excluded.hash THEN hash WHEN hash != excluded.hash THEN '' END, "
        "firm = max(firm, excluded.firm)",
        [(manifest, encodable(each.name), each.hash, each.firm) for manifest, each in added],
    )


def _listed_in(db: sqlite3.Connection, manifest: str) -> list[Dependency]:
    rows = db.execute("SELECT name, hash, firm FROM dependencies WHERE manifest = ?", (manifest,))
    return [Dependency(*row) for row in rows]
