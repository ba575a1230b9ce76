"""What labels add to a run's report."""

from fairtrial.analysis.evidence import Interval
from fairtrial.core.base import Frozen
from fairtrial.store.stored_run import StoredRun


class Correction(Frozen):
    """One variant's figure for one metric, as its judge and as people would have it."""

    metric: str
    variant: str
    raw: float
    """The mean of the metric's own scores."""
    corrected: Interval | None
    """What the mean label would be if every trial that the metric scored had one."""
    labels: int
    """How many of those trials have a label."""
    random_labels: int
    refused: str | None
    """Why there is no corrected figure."""


def has_labels(run: StoredRun) -> bool:
    """Return whether any trace in the run's store has a label."""
    return run.store_has_labels
