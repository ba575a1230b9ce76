"""Turn the calls of wrapped tools and of our own clients, and an app's own spans, into spans.

One reader then handles all calls. The application's spans are never changed.
"""

import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from fairtrial.capture.scope import current_scope, error_message, new_ids, within
from fairtrial.clients.chat import ChatMessage, Reply, Request
from fairtrial.clients.middleware import Call, R
from fairtrial.core.errors import Unavailable
from fairtrial.core.jsontext import as_text, plain, to_json
from fairtrial.core.trace import Failure
from fairtrial.logs.span import Span
from fairtrial.logs.spans.conventions import usage_attributes

_FINISH_REASONS = {"done": "stop", "cut_off": "length", "refused": "refusal"}

_listeners: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def snapshot(value: Any) -> Any:
    """Return a copy of a value that JSON can hold, safe from later changes. Never raises."""
    try:
        return plain(value)
    except Exception:  # Such as a list that holds itself, or a `__repr__` that fails.
        return f"<{type(value).__name__}>"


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
        self.outage: Failure | None = None

    @property
    def retries(self) -> tuple[Failure, ...]:
        return self._reply.failures if self._reply else ()

    def end(self, outcome: Reply | Exception) -> None:
        self.end_ns = time.time_ns()
        if isinstance(outcome, Reply):
            self._reply = outcome
        else:
            self.error = error_message(outcome)
            if isinstance(outcome, Unavailable):
                self.outage = Failure(kind="unavailable", message=self.error)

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


async def record_own_call(call: Call, send: Callable[[], Awaitable[R]]) -> R:
    """Send a call of one of our own clients, and add it to the open recordings."""
    noted = None
    if (scope := current_scope()) and call.request:
        noted = ModelCallInFlight(*new_ids(), call.model, call.request)
        scope.add(noted)
    try:
        # Its HTTP request, or the span of an SDK behind the gateway, would count it again.
        with within(None):
            reply = await send()
    except Exception as error:
        if noted:
            noted.end(error)
        raise
    if noted:
        noted.end(cast(Reply, reply))
    return reply


def listen_to(provider: Any) -> None:
    """Add our span processor to an OpenTelemetry provider, unless it has one already."""
    if provider not in _listeners:
        with _lock:
            if provider not in _listeners:
                _listeners[provider] = _processor()
                provider.add_span_processor(_listeners[provider])


def stop_listening() -> None:
    """Take our span processors out again. The SDK has no public way, and one left does nothing."""
    with _lock:
        for provider, listener in list(_listeners.items()):
            with suppress(AttributeError):
                group = provider._active_span_processor
                with group._lock:
                    others = (each for each in group._span_processors if each is not listener)
                    group._span_processors = tuple(others)
                del _listeners[provider]


def _processor() -> Any:
    from opentelemetry.sdk.trace import SpanProcessor

    class Listener(SpanProcessor):
        def on_start(self, span: Any, parent_context: Any = None) -> None:
            # A span may end in another thread; only its start tells whose it is.
            if scope := current_scope():
                scope.add(_SdkSpan(span))

    return Listener()


@dataclass(frozen=True, slots=True)
class _SdkSpan:
    span: Any

    def read(self) -> Span:
        span = self.span
        failed = span.status.status_code.name == "ERROR"
        return Span(
            trace_id="",
            span_id=f"{span.context.span_id:016x}",
            parent_id=span.parent and f"{span.parent.span_id:016x}",
            name=span.name,
            start_ns=span.start_time or 0,
            end_ns=span.end_time or 0,
            attributes=dict(span.attributes or {}),
            events=[(event.name, dict(event.attributes or {})) for event in span.events],
            error=span.status.description or "" if failed else None,
        )
