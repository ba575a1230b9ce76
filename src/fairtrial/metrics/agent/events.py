"""What every detector is made of."""

from collections.abc import Iterable
from typing import Any, Protocol

from fairtrial.core.score import Reading
from fairtrial.metrics.notes import not_applicable


class Event(Protocol):
    """Anything with the id of a step, such as a step."""

    @property
    def id(self) -> str: ...


def share(
    hits: Iterable[Event],
    *,
    among: Iterable[Event],
    reason: str | None = None,
    parts: Any = None,
    if_none: str = "the trace has no such event",
) -> float | None:
    """The share of the events that are hits, as a `Reading` that keeps the ids of both.

    With no events the metric does not apply, for the reason `if_none`.
    """
    event_ids, hit_ids = [event.id for event in among], [hit.id for hit in hits]
    if len(hit_ids) > len(event_ids) or not set(hit_ids) <= set(event_ids):
        raise ValueError("every hit must be one of the events given as `among`")
    if not event_ids:
        return not_applicable(if_none)
    return Reading(
        len(hit_ids) / len(event_ids),
        reason or f"{len(hit_ids)} of {len(event_ids)}",
        numerator=len(hit_ids),
        denominator=len(event_ids),
        parts=parts,
        events=event_ids,
        hits=hit_ids,
    )
