"""Track the open recordings, and collect the calls made inside them.

Our clients' calls and wrapped tools become spans, like the application's own OpenTelemetry spans,
so that one reader handles all calls. The application's spans are never changed.
"""

import functools
import logging
import sys
import threading
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from fairtrial.clients.chat import ChatMessage, Reply, Request
from fairtrial.clients.middleware import Call, R, watching
from fairtrial.core.errors import InputError, describe
from fairtrial.core.jsontext import as_text, plain, to_json
from fairtrial.core.score import SCORING
from fairtrial.core.trace import Failure
from fairtrial.logs.span import Span
from fairtrial.logs.spans.conventions import usage_attributes

_FINISH_REASONS = {"done": "stop", "cut_off": "length", "refused": "refusal"}

_instrumented: weakref.WeakSet[Any] = weakref.WeakSet()
_lock = threading.Lock()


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


class LiveSpan(Protocol):
    """A call that has begun. The span is read when its recording ends, finished or not."""

    def read(self) -> Span: ...


@dataclass(slots=True)
class Capture:
    """One recording's calls, each with the id of the wrapped tool that it was made in."""

    calls: list[tuple[LiveSpan, str | None]] = field(default_factory=list)
    is_open: bool = True


@dataclass(frozen=True, slots=True)
class Scope:
    captures: tuple[Capture, ...]
    """Outermost first."""
    recording: Any
    """The innermost."""
    tool: str | None = None
    scoring: object = field(default_factory=SCORING.get)

    def add(self, call: LiveSpan) -> None:
        for capture in self.captures:
            if capture.is_open:
                capture.calls.append((call, self.tool))


_SCOPE: ContextVar[Scope | None] = ContextVar("fairtrial_scope", default=None)


class _Recorder:
    """A watcher that adds the calls of our own clients to the open recordings."""

    async def watch(self, call: Call, send: Callable[[], Awaitable[R]]) -> R:
        scope = current_scope()
        if scope is None or call.request is None:
            return await send()
        noted = ModelCallInFlight(*new_ids(), call.model, call.request)
        scope.add(noted)
        try:
            # The gateway calls through vendors' SDKs, whose spans would count this call again.
            with within(None):
                reply = await send()
        except Exception as error:
            noted.end(error)
            raise
        noted.end(cast(Reply, reply))
        return reply


_RECORDER = _Recorder()


def current_scope() -> Scope | None:
    """Return the scope, or `None` outside open recordings and in scoring begun inside one."""
    scope = _SCOPE.get()
    if scope is None or not any(capture.is_open for capture in scope.captures):
        return None
    return scope if scope.scoring is SCORING.get() else None


@contextmanager
def within(scope: Scope | None) -> Iterator[None]:
    before = _SCOPE.get()
    _SCOPE.set(scope)
    try:
        with watching(_RECORDER):
            yield
    finally:
        # Not `reset`, which raises when a generator is closed from another task.
        if _SCOPE.get() is scope:
            _SCOPE.set(before)


def new_ids() -> tuple[str, str | None]:
    """Return a new span id, and the id of the current OpenTelemetry span, if there is one."""
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    parent = get_span and get_span().get_span_context().span_id
    return uuid.uuid4().hex, f"{parent:016x}" if parent else None


def check_provider(provider: Any) -> None:
    if provider is not None and not hasattr(provider, "add_span_processor"):
        raise InputError(
            f"a {type(provider).__name__} takes no span processor. "
            "Pass an opentelemetry.sdk.trace.TracerProvider as tracer_provider."
        )


def listen_to_otel(given: Any = None) -> None:
    """Add our processor, once, to the global provider and to the one given.

    We never set a provider: that can be done only once in a process, and is the application's.
    """
    get_provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    providers: list[Any] = [given, get_provider and get_provider()]
    providers = [one for one in providers if hasattr(one, "add_span_processor")]
    if not providers and "opentelemetry.instrumentation" in sys.modules:
        _warn_of_no_provider()
    for provider in providers:
        if provider not in _instrumented:
            with _lock:
                if provider not in _instrumented:
                    provider.add_span_processor(_processor())
                    _instrumented.add(provider)


@functools.cache
def _warn_of_no_provider() -> None:
    logging.getLogger("fairtrial").warning(
        "No OpenTelemetry tracer provider is set, so calls of instrumented SDKs are not recorded. "
        "Call trace.set_tracer_provider(TracerProvider()) first, or pass tracer_provider=."
    )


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
