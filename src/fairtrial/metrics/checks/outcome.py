"""The reward that a log recorded for a trace."""

from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable


@metric(needs=("trace",))
async def outcome(item: Item, ctx: EvalContext) -> float | None:
    """The reward that the log itself recorded, from 0 to 1; only a full reward passes."""
    trace = item.get("trace")
    if trace is not None and trace.outcome is not None:
        return float(trace.outcome)
    if trace is not None and trace.status != "ok":
        # Leaving it out of the mean would reward the crash.
        return 0.0
    return not_applicable("no reward was recorded")
