"""Keep, as JSON, the last explanation that a judge gave of a run's failures."""

from fairtrial.store.stored_run import StoredRun


def save_explanation(run: StoredRun, body: str) -> None:
    """Replace the run's explanation, unless the run has been deleted. `body` must be redacted."""
    with run.writing():
        run.db.execute(
            "REPLACE INTO explanations SELECT key, ? FROM runs WHERE key = ?", (body, run.key)
        )


def stored_explanation(run: StoredRun) -> str | None:
    """Return the run's explanation, if a judge has given one."""
    row = run.db.execute("SELECT body FROM explanations WHERE run = ?", (run.key,)).fetchone()
    return row[0] if row else None
