"""A span, whichever exporter or SDK it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Span:
    """Ids are lower-case hex, times are nanoseconds since the epoch, attributes are plain."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict)
    events: Sequence[tuple[str, Mapping[str, Any]]] = ()
    """Each event's name and attributes."""
    error: str | None = None
    """The description of an error status, which may be empty; `None` for any other status."""
