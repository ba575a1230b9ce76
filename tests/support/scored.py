"""Call a metric as a run does, and see what it noted in place of a value."""

from fairtrial.metrics.definition import EvalContext
from tests.support.judges import taking_notes


async def notes_of_unscored(metric, item, **options):
    """The notes of a metric that must give no number for this item."""
    with taking_notes() as notes:
        assert await metric(item, EvalContext(), **options) is None
    return notes
