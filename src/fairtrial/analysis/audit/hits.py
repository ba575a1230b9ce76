"""The steps behind a metric's value."""

from collections import Counter

from fairtrial.core.frozen import Frozen
from fairtrial.core.score import Score
from fairtrial.store.browsing import find_scores
from fairtrial.store.rows import Slot
from fairtrial.store.run import StoredRun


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
    misses = faults and run.record.metrics[metric].scale.higher_is_better
    found = find_scores(run, metric, short_of_high=misses, after=after, most=max(limit, 0))
    return [_hit(*each, misses) for each in found]


def numerator_of(score: Score) -> float:
    """A metric that counts no events has one, the trace, and its value is the numerator."""
    return (score.value or 0) if score.numerator is None else score.numerator


def _hit(case: str, slot: Slot, score: Score, misses: bool) -> Hit:
    # One step may hold several events, as a message holds several claims.
    steps = Counter(score.events) - Counter(score.hits) if misses else Counter(score.hits)
    return Hit(case=case, **slot._asdict(), steps=tuple(steps) or score.steps, reason=score.reason)
