"""Give pending scores the value of their labels, and take it away again when the labels go."""

import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from fairtrial.core.jsontext import to_json
from fairtrial.core.score import Scale, Score, all_pass
from fairtrial.store.record import RunRecord
from fairtrial.store.rows import AT_SLOT, SET_SCORE, Slot, body_of, score_row
from fairtrial.store.run import StoredRun

# A condition on `labels`: this is its labeller's last word on that trace or pair.
NEWEST = """NOT EXISTS (
    SELECT 1 FROM labels later
    WHERE later.trace IN (labels.trace, labels.other) AND later.metric = labels.metric
      AND later.other IS CASE later.trace WHEN labels.trace THEN labels.other ELSE labels.trace END
      AND later.labeller = labels.labeller AND later.id > labels.id)"""

_AWAITS_LABELS = """
    EXISTS (SELECT 1 FROM scores INDEXED BY pending_scores
            WHERE run = runs.key AND metric = :metric AND status = 'pending')
    OR EXISTS (SELECT 1 FROM settled WHERE run = runs.key AND metric = :metric)"""


def consensus(values: Sequence[float], scale: Scale) -> float | None:
    """The labellers' median; `None` if they split evenly between the two ends of the scale."""
    middle = {statistics.median_low(values), statistics.median_high(values)}
    return None if middle == {scale.low, scale.high} else statistics.median(values)


def settle(
    run: StoredRun, labelled: Collection[tuple[int, str]], *, everywhere: bool = True
) -> None:
    """Bring the scores of these traces and metrics up to date, inside the caller's transaction."""
    for metric in {metric for _, metric in labelled}:
        traces = to_json([trace for trace, own in labelled if own == metric])
        for waiting in _runs_awaiting(run, metric):
            if not everywhere and waiting.key != run.key:
                continue
            trials = run.db.execute(
                "SELECT trace, position, variant, repeat FROM trials "
                "WHERE run = ? AND trace IN (SELECT value FROM json_each(?))",
                (waiting.key, traces),
            )
            for trace, *slot in trials.fetchall():
                _settle_score(waiting, Slot(*slot), trace, metric)


def settled_slots(run: StoredRun, metric: str) -> set[Slot]:
    """The trials whose score for the metric is a person's, and not the metric's own."""
    rows = run.db.execute(
        "SELECT position, variant, repeat FROM settled "
        "JOIN scores USING (run, metric, variant, position, repeat, body) "
        "WHERE run = ? AND metric = ?",
        (run.key, metric),
    )
    return set(map(Slot._make, rows))


def _runs_awaiting(beside: StoredRun, metric: str) -> Iterator[StoredRun]:
    """Each run that has or had such a score pending. Only its key and record are its own."""
    rows = beside.db.execute(
        f"SELECT key, record FROM runs WHERE {_AWAITS_LABELS}", {"metric": metric}
    )
    for key, record in rows.fetchall():
        yield replace(beside, key=key, record=RunRecord.from_json(record))


def _settle_score(run: StoredRun, slot: Slot, trace: int, metric: str) -> None:
    db, where = run.db, (run.key, *slot, metric)
    row = db.execute(
        "SELECT CASE status WHEN 'pending' THEN coalesce(pending, body) ELSE pending END "
        "FROM scores LEFT JOIN settled USING (run, metric, variant, position, repeat, body) "
        f"WHERE {AT_SLOT} AND metric = ?",
        where,
    ).fetchone()
    if row is None or row[0] is None:  # The metric gave its own score, which a label never hides.
        return
    pending = Score.from_json(row[0])
    score = _from_labels(run, trace, metric, pending)
    db.execute(
        SET_SCORE,
        score_row(run.key, slot, metric, score),
    )
    db.execute(
        "REPLACE INTO settled (run, position, variant, repeat, metric, pending, body) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*where, row[0], body_of(score)),
    )
    metrics = run.record.metrics
    passed = all_pass(metrics[name].scale.passes(own) for name, own in run.scores(slot).items())
    db.execute(
        f"UPDATE trials SET passed = ? WHERE {AT_SLOT} AND status = 'ok'", (passed, run.key, *slot)
    )


def _from_labels(run: StoredRun, trace: int, metric: str, pending: Score) -> Score:
    scale = run.record.metrics[metric].scale
    rows = run.db.execute(
        "SELECT labeller, value, note FROM labels "
        f"WHERE trace = ? AND metric = ? AND other IS NULL AND {NEWEST} ORDER BY id",
        (trace, metric),
    )
    labels = [row for row in rows if scale.holds(row[1])]
    if not labels:
        return pending
    said = "; ".join(
        f"{labeller} gave {value:g}" + (f" ({note})" if note else "")
        for labeller, value, note in labels
    )
    value = consensus([value for _, value, _ in labels], scale)
    if value is None:
        return pending.model_copy(update={"reason": f"its labellers are split: {said}"})
    return pending.model_copy(
        update={"status": "scored", "value": value, "reason": f"labelled: {said}"}
    )
