"""The report on a run whose variants come from a `matrix`."""

from fairtrial.analysis.comparison import Comparison
from fairtrial.core.base import Frozen
from fairtrial.core.score import Scale
from fairtrial.store.stored_run import StoredRun


class Measure(Frozen):
    """A variant's value on one metric, with its 95% interval."""

    value: float | None
    low: float | None
    high: float | None
    approximate: bool = False
    unknown: int = 0
    """The trials that are errors, pending or missing, which the value leaves out."""


class Standing(Frozen):
    """A row of the ranked table."""

    rank: int | None
    """Equal values share a rank. A variant with no value has none."""
    variant: str
    axes: dict[str, str]
    metrics: dict[str, Measure]
    cost_usd: float | None
    against_first: Comparison | None
    """The variant minus the one at the top of the table, on the metric that ranks."""
    against_baseline: Comparison | None
    """The same against the variant's base, or the promoted baseline of a gate."""


class Effect(Frozen):
    """What one value of an axis does, against its first value, with the other axes held alike."""

    axis: str
    combinations: int
    """The combinations of the other axes that were played with both values."""
    comparison: Comparison
    """Its `baseline` and `variant` are the axis's two values."""


class Matrix(Frozen):
    metric: str | None
    """The metric that ranks the variants."""
    axes: dict[str, tuple[str, ...]]
    ranking: tuple[Standing, ...]
    effects: tuple[Effect, ...]
    texts: dict[str, dict[str, str]]
    """By axis and value, each prompt that has only a number for its name."""
    scales: dict[str, Scale]


def is_matrix(run: StoredRun) -> bool:
    """Return whether two or more of the run's variants come from a matrix."""
    return sum(bool(each.axes) for each in run.record.variants.values()) > 1
