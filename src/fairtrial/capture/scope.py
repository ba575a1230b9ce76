"""Track the recordings around the running code, in a context variable."""

import sys
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from fairtrial.capture.calls import ModelCallInFlight
from fairtrial.clients.chat import Reply
from fairtrial.clients.middleware import Call, R, watching
from fairtrial.core.score import SCORING
from fairtrial.logs.span import Span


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
