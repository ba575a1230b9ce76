"""Fairtrial's own event lines, which any agent can print."""

from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.events.protocol import EventReader
from fairtrial.logs.values import Json, check_usage, expecting

# What each type of line must have. Other programs' lines use the same types with other keys.
_REQUIRED_KEYS = {
    "session": ("id",),
    "message": ("text",),
    "tool_call": ("name",),
    "usage": tuple(Usage.model_fields),
}


def is_event(event: Json) -> bool:
    return any(key in event for key in _REQUIRED_KEYS.get(str(event.get("type")), ()))


def session_of(event: Json) -> str | None:
    return as_text(event.get("id")) or None if event.get("type") == "session" else None


class OwnEvents(EventReader):
    """Appends Fairtrial's own event lines to a builder."""

    def __init__(self, builder: TraceBuilder) -> None:
        builder.captured.add("tool_call")
        self.builder = builder
        self._replies: dict[tuple[str | None, str], str] = {}

    def add(self, event: Json) -> None:
        with expecting(f'"{event.get("type")}" line'):
            match event.get("type"):
                case "session":
                    self.session_id = as_text(event["id"])
                case "message":
                    self._message(event)
                case "tool_call":
                    self._tool_call(event)
                case "usage":
                    self._usage(event)
                case "error":
                    self.error = as_text(event.get("message")) or "the agent reported an error"

    def end_turn(self) -> None:
        self._replies = {}  # An agent may number its replies from 1 in each turn.

    def _message(self, event: Json) -> None:
        role, agent = event.get("role", "assistant"), event.get("agent")
        step = self.builder.message(role, event["text"], agent=agent)
        if role == "assistant" and event.get("reply") is not None:
            self._replies[agent, str(event["reply"])] = step

    def _tool_call(self, event: Json) -> None:
        agent, parent = event.get("agent"), None
        if event.get("reply") is not None:
            reply = (agent, str(event["reply"]))
            if reply not in self._replies:
                self._replies[reply] = self.builder.message("assistant", "", agent=agent)
            parent = self._replies[reply]
        self.builder.tool_call(
            event["name"],
            event.get("arguments"),
            result=event.get("result"),
            is_error=event.get("is_error"),
            duration_ms=event.get("duration_ms"),
            parent=parent,
            agent=agent,
        )

    def _usage(self, event: Json) -> None:
        usage = Usage.model_validate({name: event.get(name) for name in Usage.model_fields})
        check_usage(usage)
        model, agent = event.get("model"), event.get("agent")
        self.builder.model_call(model=model, usage=usage, calls=event.get("calls", 1), agent=agent)
        if agent is None:
            self.model = self.model or model
