"""Call a metric as a run does, and see what it noted besides its value."""

from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.notes import NOTES, Notes


async def notes_of_unscored(metric, item, **options):
    """The notes of a metric that must give no number for this item."""
    notes = Notes()
    token = NOTES.set(notes)
    try:
        assert await metric(item, EvalContext(), **options) is None
    finally:
        NOTES.reset(token)
    return notes
