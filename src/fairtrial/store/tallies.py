"""Count a run's trials and scores inside SQLite, for the reports to read."""

from collections.abc import Iterator
from typing import NamedTuple

from fairtrial.store.run import StoredRun
from fairtrial.store.spending import Spending


class TrialTally(NamedTuple):
    """One variant's trials."""

    total: int
    ok: int
    failed: int
    timeout: int
    unavailable: int
    not_run: int
    scored: int
    passed: int
    did_not_pass: int
    refused: int
    cut_off: int


class CaseTally(NamedTuple):
    """One metric's scores over one variant's repeats of one case."""

    position: int
    id: str
    fingerprint: str
    group: str | None
    scored: int
    total: float
    """The sum of the values."""
    numerator: float
    denominator: float
    graded: int
    """How many values are neither 0 nor 1."""
    not_applicable: int
    errors: int
    pending: int
    missing: int
    """Trials that are unavailable, or not yet played or scored."""
    unreachable: int

    @property
    def unknown(self) -> int:
        """Trials that should have a value, and may yet get one."""
        return self.errors + self.pending + self.missing


def tally_trials(run: StoredRun, variant: str) -> TrialTally:
    row = run.db.execute(
        """
        SELECT count(*), total(status = 'ok'), total(status = 'failed'), total(status = 'timeout'),
               total(status = 'unavailable'), total(status IS NULL), total(scored),
               total(passed = 1), total(passed = 0 OR status IN ('failed', 'timeout')),
               total(flag = 'refused'), total(flag = 'cut_off')
        FROM trials WHERE run = ? AND variant = ?
        """,
        (run.key, variant),
    ).fetchone()
    return TrialTally._make(map(int, row))


def tally_usage(run: StoredRun, variant: str) -> Spending:
    """What a variant's traces cost when they were made. A "call" here is a trace."""
    calls, tokens_in, tokens_out, cost, unknown_tokens, unknown_cost = run.db.execute(
        """
        SELECT count(*), total(input_tokens), total(output_tokens), total(cost_usd),
               total(input_tokens IS NULL OR output_tokens IS NULL), total(cost_usd IS NULL)
        FROM trials WHERE run = ? AND variant = ? AND trace IS NOT NULL
        """,
        (run.key, variant),
    ).fetchone()
    return Spending(
        calls, int(tokens_in), int(tokens_out), cost, int(unknown_tokens), int(unknown_cost)
    )


def tally_cases(run: StoredRun, variant: str, metric: str) -> Iterator[CaseTally]:
    """A row for each case that has, or is still owed, a score for the metric; in plan order."""
    rows = run.db.execute(
        """
        SELECT t.position, c.id, c.fingerprint, c."group",
               count(s.value), total(s.value),
               total(coalesce(s.numerator, s.value)),
               total(coalesce(s.denominator, s.value IS NOT NULL)),
               count(CASE WHEN s.value NOT IN (0, 1) THEN 1 END),
               sum(s.status IS 'not_applicable'), sum(s.status IS 'error'),
               sum(s.status IS 'pending'), sum(s.status IS NULL), sum(s.unreachable IS 1)
        FROM trials t
        CROSS JOIN cases c ON c.run = t.run AND c.position = t.position
        LEFT JOIN scores s ON s.run = t.run AND s.metric = :metric AND s.variant = t.variant
                          AND s.position = t.position AND s.repeat = t.repeat
        WHERE t.run = :run AND t.variant = :variant
          AND (s.status IS NOT NULL OR NOT t.scored AND
               (NOT :per_case OR :metric IN (SELECT value FROM json_each(c.metrics))))
        GROUP BY t.position ORDER BY t.position
        """,
        {
            "run": run.key,
            "variant": variant,
            "metric": metric,
            "per_case": run.record.metrics[metric].per_case,
        },
    )
    return map(CaseTally._make, rows)
