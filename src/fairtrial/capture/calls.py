"""Represent our clients' calls and wrapped tools as spans, so one reader handles all calls."""

import time
from dataclasses import dataclass, field
from typing import Any

from fairtrial.clients.chat import ChatMessage, Reply, Request
from fairtrial.core.errors import describe
from fairtrial.core.jsontext import as_text, plain, to_json
from fairtrial.core.trace import Failure
from fairtrial.logs.span import Span
from fairtrial.logs.spans.genai import usage_attributes

_FINISH_REASONS = {"done": "stop", "cut_off": "length", "refused": "refusal"}


def snapshot(value: Any) -> Any:
    """Return a copy of a value that JSON can hold, safe from later changes. Never raises."""
    try:
        return plain(value)
    except Exception:  # Such as a list that holds itself, or a `__repr__` that fails.
        return f"<{type(value).__name__}>"


def error_message(error: BaseException) -> str:
    try:
        return describe(error)
    except Exception:  # Its `__str__` fails.
        return type(error).__name__


@dataclass(slots=True)
class _InFlight:
    id: str
    parent: str | None
    name: str
    start_ns: int = field(default_factory=time.time_ns, init=False)
    end_ns: int = field(default=0, init=False)
    error: str | None = field(default=None, init=False)

    def _span(self, attributes: dict[str, Any]) -> Span:
        return Span(
            trace_id="",
            span_id=self.id,
            parent_id=self.parent,
            name=self.name,
            start_ns=self.start_ns,
            end_ns=self.end_ns,
            attributes=attributes,
            error=self.error,
        )


@dataclass(slots=True)
class ToolCallInFlight(_InFlight):
    arguments: Any
    result: str | None = None

    def end(self, result: Any, *, is_error: bool = False) -> None:
        self.end_ns = time.time_ns()
        self.result = as_text(snapshot(result))
        self.error = self.result if is_error else None

    def read(self) -> Span:
        return self._span(
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": self.name,
                "gen_ai.tool.call.arguments": to_json(self.arguments),
                "gen_ai.tool.call.result": self.result,
            }
        )


class ModelCallInFlight(_InFlight):
    def __init__(self, span_id: str, parent: str | None, model: str, request: Request) -> None:
        super().__init__(span_id, parent, model)
        self._asked = tuple(request.messages)
        self._reply: Reply | None = None

    @property
    def retries(self) -> tuple[Failure, ...]:
        return self._reply.failures if self._reply else ()

    def end(self, outcome: Reply | Exception) -> None:
        self.end_ns = time.time_ns()
        if isinstance(outcome, Reply):
            self._reply = outcome
        else:
            self.error = error_message(outcome)

    def read(self) -> Span:
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": self.name,
            "gen_ai.input.messages": [_with_parts(message) for message in self._asked],
        }
        if reply := self._reply:
            attributes |= {
                "gen_ai.response.model": reply.model,
                "gen_ai.response.finish_reasons": [_FINISH_REASONS.get(reply.stop, reply.stop)],
                "gen_ai.output.messages": [_with_parts(reply.as_message())],
                **usage_attributes(reply.usage),
            }
        return self._span(attributes)


def _with_parts(message: ChatMessage) -> dict[str, Any]:
    content = (message.content,) if isinstance(message.content, str) else message.content
    text = "\n".join(part for part in content if isinstance(part, str))
    if asked := message.answers:
        result = {"type": "tool_call_response", "id": asked.id, "name": asked.name}
        return {"role": "tool", "parts": [result | {"response": text}]}
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_requests
    ]
    return {"role": message.role, "parts": [{"type": "text", "content": text}, *calls]}
