"""The steps behind a metric's value."""

from collections import Counter

from fairtrial.core.frozen import Frozen
from fairtrial.core.score import Score
from fairtrial.store.rows import Slot
from fairtrial.store.run import StoredRun

_NUMERATOR = "coalesce(numerator, value)"


class Hit(Frozen):
    """A trial in which a metric counted something."""

    case: str
    position: int
    variant: str
    repeat: int
    steps: tuple[str, ...]
    reason: str | None

    @property
    def slot(self) -> Slot:
        return Slot(self.position, self.variant, self.repeat)


def hits_of(
    run: StoredRun, metric: str, *, faults: bool = False, after: Slot | None = None, limit: int = 50
) -> list[Hit]:
    """A page of the trials with events in the numerator. `after` is the last page's last slot.

    With `faults`, the events that went wrong: where higher is better, those that are not hits.
    """
    scale = run.record.metrics[metric].scale
    misses = faults and scale.higher_is_better
    position, variant, repeat = after or Slot(-1, "", 0)
    rows = run.db.execute(
        f"""
        SELECT c.id, s.position, variant, repeat, s.body
        FROM scores s CROSS JOIN cases c ON c.run = s.run AND c.position = s.position
        WHERE s.run = ? AND metric = ? AND (variant, s.position, repeat) > (?, ?, ?)
          AND {"value < ?" if misses else f"{_NUMERATOR} > ?"}
        ORDER BY variant, s.position, repeat LIMIT ?
        """,
        (run.key, metric, variant, position, repeat, scale.high if misses else 0, max(limit, 0)),
    )
    return [_hit(case, Slot(*slot), Score.from_json(body), misses) for case, *slot, body in rows]


def numerator_of(score: Score) -> float:
    """A metric that counts no events has one, the trace, and its value is the numerator."""
    return (score.value or 0) if score.numerator is None else score.numerator


def _hit(case: str, slot: Slot, score: Score, misses: bool) -> Hit:
    # One step may hold several events, as a message holds several claims.
    steps = Counter(score.events) - Counter(score.hits) if misses else Counter(score.hits)
    return Hit(case=case, **slot._asdict(), steps=tuple(steps) or score.steps, reason=score.reason)
