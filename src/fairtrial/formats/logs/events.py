"""Tell which agent printed a stream of events, and read it turn by turn."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from fairtrial.core.builder import TraceBuilder
from fairtrial.formats.logs import claude_code, codex, own_events
from fairtrial.formats.logs.values import Json


class EventReader(Protocol):
    """Appends an agent's events to the builder that it was made with. One serves all turns."""

    session_id: str | None
    """What the agent calls this conversation, once it has said so."""
    model: str | None
    error: str | None
    """Why the latest turn failed, if it did. The reader adds no `Failure` for it."""
    duration_ms: float | None
    """The agent's own account of its time, over all turns."""

    def add(self, event: Json) -> None:
        """Read one event. An unknown type is passed over; a broken event raises `InputError`."""

    def end_turn(self) -> None:
        """Call when the agent's output ends, however it ends, to settle what the turn spent."""


EVENT_READERS: dict[str, Callable[[TraceBuilder], EventReader]] = {
    "claude-code": claude_code.ClaudeCodeEvents,
    "codex": codex.CodexEvents,
    "events": own_events.OwnEvents,
}


def detect_events(events: Iterable[Any]) -> str | None:
    """The key in `EVENT_READERS` for these parsed lines; `None` if they are no agent's events."""
    found = None
    for event in events:
        if not isinstance(event, dict):
            continue
        if codex.is_event(event):
            return "codex"
        if claude_code.is_event(event):
            return "claude-code"
        if own_events.is_event(event):
            return "events"
        if event.get("type") == "error" and "message" in event:
            found = "events"  # Codex has the same line, so a later one may still decide.
    return found
