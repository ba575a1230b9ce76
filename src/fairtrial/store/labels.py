"""People's labels. They belong to traces, so every run that shares a trace shares its labels."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import to_json
from fairtrial.core.score import Scale, Score, all_pass
from fairtrial.store.database import transaction, translate_store_errors
from fairtrial.store.record import RunRecord
from fairtrial.store.rows import AT_SLOT, SET_SCORE, Slot, body_of, score_row, text_column
from fairtrial.store.stored_run import StoredRun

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


def resolve_pending_scores(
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


_COLUMNS = "trace, metric, value, labeller, note, other, queue, seed, given, id"
_OF_RUN = "(SELECT trace FROM trials WHERE run = :run)"


class Label(NamedTuple):
    """What one person made of one trace, or of two side by side."""

    trace: int
    metric: str
    value: float
    """On the metric's own scale. For a pair, `trace`'s share of the win: 1, 0.5 or 0."""
    labeller: str
    note: str | None = None
    other: int | None = None
    """The second trace of a pair."""
    queue: int | None = None
    seed: int | None = None
    """Of the random order that it was drawn in; `None` if a person chose the trace."""
    given: float = 0.0
    """Seconds since the epoch. The store sets it, and the id."""
    id: int = 0


def scale_of(run: StoredRun, metric: str) -> Scale:
    """The scale of a metric's labels. One that the run does not have goes from 0 to 1."""
    record = run.record.metrics.get(metric)
    return record.scale if record else Scale(pass_at=1.0)


def add_labels(run: StoredRun, labels: Iterable[Label]) -> list[Label]:
    """Store all of these labels of the run's traces, or none, and settle pending scores."""
    checked = [check_label(run, label) for label in labels]
    stored = []
    with translate_store_errors(run.store_path), transaction(run.db):
        for label in checked:
            known = "SELECT count(*) FROM traces WHERE id IN (?, ?)"
            pair = (label.trace, label.other)
            if run.db.execute(known, pair).fetchone()[0] < len(set(pair) - {None}):
                raise InputError(
                    "the trace to be labelled is not in the store. Open the run again."
                )
            row = run.db.execute(
                f"INSERT INTO labels ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                label[:-1],
            )
            stored.append(label._replace(id=row.lastrowid or 0))
        resolve_pending_scores(run, {(label.trace, label.metric) for label in stored})
    return stored


def check_label(run: StoredRun, label: Label) -> Label:
    """The label as it would be stored, or an `InputError`."""
    labeller, metric = text_column(label.labeller.strip()), text_column(label.metric)
    if not labeller or not metric:
        raise InputError("a label needs the names of its labeller and its metric. Give both.")
    scale = scale_of(run, label.metric)
    if label.other is not None and label.value not in (0, 0.5, 1):
        raise InputError(f"an A/B label is {label.value:g}. Give 1 for A, 0 for B, 0.5 for a tie.")
    if label.other is None and not (math.isfinite(label.value) and scale.holds(label.value)):
        raise InputError(
            f"the label {label.value:g} is outside the range of {metric}. Give {scale.range_text}."
        )
    return label._replace(
        metric=metric,
        value=float(label.value),
        labeller=labeller,
        note=text_column(label.note or None),
        given=time.time(),
    )


def undo_label(run: StoredRun, labeller: str, queue: int | None = None) -> Label | None:
    """Take back the labeller's last label in this run, or in that queue; `None` if there is none.

    Their earlier label of the trace counts again, or else a score it settled is pending again.
    """
    with translate_store_errors(run.store_path), transaction(run.db):
        row = run.db.execute(
            f"SELECT {_COLUMNS} FROM labels WHERE labeller = :labeller AND "
            f"{f'trace IN {_OF_RUN}' if queue is None else 'queue = :queue'} "
            "ORDER BY id DESC LIMIT 1",
            {"labeller": text_column(labeller.strip()), "run": run.key, "queue": queue},
        ).fetchone()
        if row is None:
            return None
        label = Label._make(row)
        run.db.execute("DELETE FROM labels WHERE id = ?", (label.id,))
        resolve_pending_scores(run, {(label.trace, label.metric)})
    return label


def labels_of(run: StoredRun, metric: str | None = None) -> list[Label]:
    """Each labeller's newest labels of the run's traces, oldest first; pairs among them."""
    if not run.store_has_labels:
        return []
    rows = run.db.execute(
        f"SELECT {_COLUMNS} FROM labels WHERE (:metric IS NULL OR metric = :metric) "
        f"AND +trace IN {_OF_RUN} AND {NEWEST} ORDER BY id",
        {"run": run.key, "metric": text_column(metric)},
    )
    return list(map(Label._make, rows))


def labels_of_trace(run: StoredRun, trace: int) -> list[Label]:
    """Each labeller's newest labels of one trace, alone or on either side of a pair."""
    rows = run.db.execute(
        f"SELECT {_COLUMNS} FROM labels WHERE (trace = :trace OR other = :trace) AND {NEWEST} "
        "ORDER BY id",
        {"trace": trace},
    )
    return list(map(Label._make, rows))


def values_by_trace(labels: Iterable[Label]) -> dict[int, list[float]]:
    """What one metric's labellers gave each trace, leaving pairs out."""
    values = defaultdict(list)
    for label in labels:
        if label.other is None:
            values[label.trace].append(label.value)
    return dict(values)


def drawn_traces(run: StoredRun, metric: str) -> dict[int, set[int]]:
    """By seed, the traces that were labelled because a random order had come to them."""
    drawn = defaultdict(set)
    for seed, trace in run.db.execute(
        "SELECT seed, trace FROM labels WHERE metric = ? AND seed IS NOT NULL AND other IS NULL",
        (text_column(metric),),
    ):
        drawn[seed].add(trace)
    return dict(drawn)


def labels_revision(run: StoredRun) -> tuple[int, int | None]:
    """Changes whenever a label of the store is given or taken back."""
    count, newest = run.db.execute("SELECT count(*), max(id) FROM labels").fetchone()
    return count, newest


def was_settled(run: StoredRun) -> bool:
    """Whether labels have ever given one of the run's pending scores a value."""
    return bool(run.db.execute("SELECT 1 FROM settled WHERE run = ?", (run.key,)).fetchone())


def apply_labels(run: StoredRun) -> None:
    """Settle the run's pending scores with the labels that its traces already have."""
    if not run.db.execute("SELECT 1 FROM labels LIMIT 1").fetchone():
        return
    with translate_store_errors(run.store_path), transaction(run.db):
        labelled = {(label.trace, label.metric) for label in labels_of(run)}
        resolve_pending_scores(run, labelled, everywhere=False)
