"""What every reader of an agent's events offers, and the state that each starts with."""

from typing import Protocol

from fairtrial.core.trace import TraceBuilder
from fairtrial.logs.values import Json


class EventReader(Protocol):
    """Appends an agent's events to the builder that it was made with. One serves all turns."""

    builder: TraceBuilder
    session_id: str | None = None
    """What the agent calls this conversation, once it has said so."""
    model: str | None = None
    error: str | None = None
    """Why the latest turn failed, if it did. The reader adds no `Failure` for it."""
    error_code: str | int | None = None
    """The agent's name for that error, or its provider's HTTP status, if it gave one."""
    duration_ms: float | None = None
    """The agent's own account of its time, over all turns."""
    cut_off: bool = False
    """Some turn lacked the event that ends one, in a format that has such an event."""

    def add(self, event: Json) -> None:
        """Read one event. An unknown type is passed over; a broken event raises `InputError`."""

    def end_turn(self) -> None:
        """Call when the agent's output ends, however it ends, to settle what the turn spent."""
