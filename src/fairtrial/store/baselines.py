"""Baselines in the store: copies of a run's per-case values, and the names that lead to them."""

import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from fairtrial.core.jsontext import encodable, to_json
from fairtrial.store.database import explained, transaction
from fairtrial.store.record import BaselineRecord
from fairtrial.store.rows import body_of
from fairtrial.store.run import StoredRun
from fairtrial.store.tallies import CaseTally, tally_cases

_COLUMNS = ", ".join(f'"{name}"' for name in CaseTally._fields)
_ADD_CASE = (
    f"INSERT INTO baseline_cases (baseline, variant, metric, {_COLUMNS}) "
    f"VALUES (?, ?, ?{', ?' * len(CaseTally._fields)})"
)


class Baseline(Protocol):
    """Per-case values to compare with, wherever they are kept."""

    @property
    def id(self) -> str: ...

    @property
    def record(self) -> BaselineRecord: ...

    def cases(
        self, variant: str, metric: str, ids: Sequence[str] | None = None
    ) -> Iterator[CaseTally]:
        """All of the cases, or those of these that it has, in the order of their ids."""


@dataclass(frozen=True, slots=True)
class StoredBaseline:
    db: sqlite3.Connection
    key: int
    id: str
    record: BaselineRecord

    def cases(
        self, variant: str, metric: str, ids: Sequence[str] | None = None
    ) -> Iterator[CaseTally]:
        chosen = "" if ids is None else "AND id IN (SELECT value FROM json_each(:ids))"
        rows = self.db.execute(
            f"SELECT {_COLUMNS} FROM baseline_cases "
            f"WHERE baseline = :key AND variant = :variant AND metric = :metric {chosen} "
            "ORDER BY id",
            {"key": self.key, "variant": variant, "metric": metric, "ids": to_json(ids)},
        )
        return map(CaseTally._make, rows)


def record_of(run: StoredRun, variants: Sequence[str]) -> BaselineRecord:
    record = run.record
    return BaselineRecord(
        suite=record.suite,
        run=run.id,
        git_commit=record.git_commit,
        variants=tuple(variants),
        metrics=record.metrics,
    )


def promote(run: StoredRun, variants: Sequence[str], name: str) -> None:
    """Copy these variants' values, and give the copy the name."""
    db, baseline_id = run.db, secrets.token_hex(8)
    with explained(run.store_path), transaction(db):
        _copy(db, baseline_id, record_of(run, variants), partial(tally_cases, run, by_id=True))
        db.execute(
            "REPLACE INTO baseline_names VALUES (?, ?, ?)",
            (encodable(name), baseline_id, time.time()),
        )


def keep(db: sqlite3.Connection, baseline: Baseline) -> None:
    """Copy a baseline into the store, unless it is there already."""
    with transaction(db):
        if not with_id(db, baseline.id):
            _copy(db, baseline.id, baseline.record, baseline.cases)


def with_id(db: sqlite3.Connection, baseline_id: str) -> StoredBaseline | None:
    row = db.execute("SELECT key, record FROM baselines WHERE id = ?", (baseline_id,)).fetchone()
    return row and StoredBaseline(db, row[0], baseline_id, BaselineRecord.from_json(row[1]))


def named_baselines(db: sqlite3.Connection) -> dict[str, StoredBaseline]:
    """Each name with the baseline that was last promoted to it."""
    rows = db.execute(
        "SELECT name, key, id, record FROM baseline_names JOIN baselines ON baseline = id "
        "ORDER BY name"
    )
    return {
        name: StoredBaseline(db, key, baseline_id, BaselineRecord.from_json(record))
        for name, key, baseline_id, record in rows
    }


def _copy(
    db: sqlite3.Connection,
    baseline_id: str,
    record: BaselineRecord,
    cases: Callable[[str, str], Iterator[CaseTally]],
) -> None:
    added = db.execute("INSERT INTO baselines VALUES (NULL, ?, ?)", (baseline_id, body_of(record)))
    for variant in record.variants:
        for metric in record.metrics:
            rows = ((added.lastrowid, variant, metric, *case) for case in cases(variant, metric))
            db.executemany(_ADD_CASE, rows)
