"""Tell which agent printed a stream of events, and read it turn by turn."""

from collections.abc import Callable, Iterable
from typing import Any

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.trace import Failure
from fairtrial.formats.logs.events import claude_code, codex, own
from fairtrial.formats.logs.events.own import OwnEvents
from fairtrial.formats.logs.events.protocol import EventReader

EVENT_READERS: dict[str, Callable[[TraceBuilder], EventReader]] = {
    "claude-code": claude_code.ClaudeCodeEvents,
    "codex": codex.CodexEvents,
    "events": OwnEvents,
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
        if own.is_event(event):
            return "events"
        if event.get("type") == "error" and "message" in event:
            found = "events"  # Codex has the same line, so a later one may still decide.
    return found


def note_unread(
    reader: EventReader, problem: str, event: Any = None, *, recovered: bool = False
) -> None:
    """Keep a line that could not be read as a failure. `event` is its value, if it was JSON."""
    builder = reader.builder
    is_usage = isinstance(event, dict) and event.get("type") == "usage"
    builder.failures.append(
        Failure(
            kind="error",
            message=problem,
            turn=builder.turn,
            recovered=recovered,
            unread=not is_usage,
        )
    )
    # Our own usage lines are added up, so one that is lost leaves the total unknown.
    if isinstance(reader, OwnEvents) and (is_usage or event is None):
        builder.model_call(calls=None)
