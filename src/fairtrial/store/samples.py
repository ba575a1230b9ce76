"""Stream the trials that a sample can draw. SQLite does the sorting, so memory does not grow."""

from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.core.jsontext import fingerprint
from fairtrial.store.rows import Slot
from fairtrial.store.run import StoredRun

_CANDIDATES = """
    SELECT t.position, t.repeat, t.trace, t.status = 'ok',
           coalesce('group ' || c."group", 'case ' || c.id) AS unit, s.status, s.value
    FROM trials t
    CROSS JOIN cases c ON c.run = t.run AND c.position = t.position
    LEFT JOIN scores s ON s.run = t.run AND s.metric = :metric AND s.variant = t.variant
                      AND s.position = t.position AND s.repeat = t.repeat
    WHERE t.run = :run AND t.variant = :variant AND t.status != 'unavailable'
      AND (:metric IS NULL OR s.status != 'not_applicable')
"""
_TURN = "row_number() OVER (PARTITION BY unit ORDER BY lot(:seed, trace), position, repeat)"


class Candidate(NamedTuple):
    """A trial that a sample can draw, with its score for the metric if it has one."""

    slot: Slot
    trace: int
    ok: bool
    unit: str
    """Its group, or else its case."""
    status: str | None
    value: float | None


def in_plan_order(run: StoredRun, metric: str | None, variant: str) -> Iterator[Candidate]:
    """The variant's played trials, but for those to which the metric does not apply."""
    return _candidates(run, metric, variant, "position, repeat")


def in_unit_order(run: StoredRun, metric: str | None, variant: str) -> Iterator[Candidate]:
    """The same trials, with those of each case or group together."""
    return _candidates(run, metric, variant, "unit, position, repeat")


def in_random_order(
    run: StoredRun, metric: str | None, variant: str, seed: int
) -> Iterator[Candidate]:
    """The same trials in a seeded order: one of each case or group, then a second of each.

    A trial's place comes from hashes, so any run that shares the traces finds the same order,
    and can tell whether its labels are an unbroken start of it.
    """
    # SQLite will not define a function again while any query is open.
    if not run.db.execute("SELECT 1 FROM pragma_function_list WHERE name = 'lot'").fetchall():
        run.db.create_function("lot", 2, lambda *drawn: fingerprint(list(drawn)))
    return _candidates(run, metric, variant, f"{_TURN}, lot(:seed, unit)", seed)


def _candidates(
    run: StoredRun, metric: str | None, variant: str, order: str, seed: int = 0
) -> Iterator[Candidate]:
    rows = run.db.execute(
        f"SELECT * FROM ({_CANDIDATES}) ORDER BY {order}",
        {
            "run": run.key,
            "variant": variant,
            "metric": metric if metric in run.record.metrics else None,
            "seed": seed,
        },
    )
    return (Candidate(Slot(position, variant, repeat), *rest) for position, repeat, *rest in rows)
