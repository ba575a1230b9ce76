"""A trial: one case, one variant, one repeat."""

from pydantic import Field

from fairtrial.core.case import Case
from fairtrial.core.frozen import Frozen
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace

DEFAULT_VARIANT = "default"


class Trial(Frozen):
    """A trace and its scores. One read from a log has no scores yet."""

    case: Case
    variant: str = DEFAULT_VARIANT
    repeat: int = 0
    """Counts from 0."""
    trace: Trace
    scores: dict[str, Score] = Field(default_factory=dict)
    passed: bool | None = None
    """`None` while a missing trace or score leaves it open."""
