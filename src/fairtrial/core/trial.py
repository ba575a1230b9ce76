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


# In a log, the trials of one case can each have their own input or reference. The case is stored
# once, as its first trial had it, and another's trace keeps what differs under this key.
_OWN_CASE = "own_case"
_MAY_DIFFER = ("input", "reference", "fields", "metadata")


def with_own_case(trace: Trace, own: Case, shared: Case) -> Trace:
    """The trace, keeping what its trial's case has that the stored one does not."""
    differs = {
        key: getattr(own, key) for key in _MAY_DIFFER if getattr(own, key) != getattr(shared, key)
    }
    if not differs and _OWN_CASE not in trace.metadata:
        return trace
    changes = {"metadata": trace.metadata | {_OWN_CASE: differs}, "blobs": trace.blobs | own.blobs}
    return trace.model_copy(update=changes)


def own_case(case: Case, trace: Trace) -> Case:
    """The stored case, as this trace's trial had it."""
    differs = trace.metadata.get(_OWN_CASE)
    return case.model_copy(update=differs) if differs else case


def has_own_input(trace: Trace) -> bool:
    """Whether its trial was asked something other than the stored case asks."""
    return "input" in trace.metadata.get(_OWN_CASE, ())
