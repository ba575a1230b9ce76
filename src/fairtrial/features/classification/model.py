"""The report on a metric that is `classification`."""

from fairtrial.analysis.evidence import Interval
from fairtrial.core.base import Frozen
from fairtrial.store.stored_run import StoredRun


class ClassScores(Frozen):
    """One class's figures. Each is `None` if no case gives it a denominator."""

    cases: int
    """The scored cases whose reference is this class."""
    precision: Interval | None
    recall: Interval | None
    f1: float | None


class Classifier(Frozen):
    """One variant's figures, in which each case counts once, however often it is repeated."""

    accuracy: Interval | None
    macro_f1: Interval | None
    classes: dict[str, ClassScores]
    confusion: dict[str, dict[str, int]]
    """Counts of trials, by the reference's class and then the answer's. Zeros are left out."""
    no_class: dict[str, int]
    """By the reference's class, the trials whose answer names no class, or that gave no answer."""
    strays: dict[str, int]
    """The commonest answers that name no class, with their counts."""
    unknown: int
    """The trials that are errors or missing, which every figure leaves out."""


class Classification(Frozen):
    variants: dict[str, Classifier]
    shown: tuple[str, ...]
    """The variants whose tables are drawn: all of them, or the best of a matrix."""


def is_classified(run: StoredRun) -> bool:
    """Return whether a metric of the run is `classification`."""
    return any(each.classes is not None for each in run.record.metrics.values())
