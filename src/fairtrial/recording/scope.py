"""Which recordings the running code lies in. A context variable keeps concurrent ones apart."""

import sys
import uuid
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from fairtrial.clients.chat import Reply, Request
from fairtrial.core.watching import WATCHER
from fairtrial.formats.logs.span import Span
from fairtrial.metrics.judging.sampling import SAMPLE
from fairtrial.metrics.notes import NOTES
from fairtrial.recording.calls import ModelCallInFlight


class LiveSpan(Protocol):
    """A call that has begun. It is read when its recording ends, finished or not."""

    def read(self) -> Span: ...


@dataclass(slots=True)
class Capture:
    """One recording's calls, each with the id of the wrapped tool that it was made in."""

    calls: list[tuple[LiveSpan, str | None]] = field(default_factory=list)
    is_open: bool = True


def _scoring() -> tuple[Any, Any]:
    """Changes on entering a metric that a run calls, or any metric's judgement."""
    return NOTES.get(), SAMPLE.get()


@dataclass(frozen=True, slots=True)
class Scope:
    captures: tuple[Capture, ...]
    """Outermost first."""
    recording: Any
    """The innermost."""
    tool: str | None = None
    scoring: tuple[Any, Any] = field(default_factory=_scoring)

    def add(self, call: LiveSpan) -> None:
        for capture in self.captures:
            if capture.is_open:
                capture.calls.append((call, self.tool))

    async def watch(self, model: str, request: Request, call: Awaitable[Reply]) -> Reply:
        if current_scope() is None:
            return await call
        noted = ModelCallInFlight(*new_ids(), model, request)
        self.add(noted)
        try:
            # The gateway calls through vendors' SDKs, whose spans would count this call again.
            with within(None):
                reply = await call
        except Exception as error:
            noted.end(error)
            raise
        noted.end(reply)
        return reply


def current_scope() -> Scope | None:
    """`None` outside every open recording, and in scoring that began inside one."""
    scope = WATCHER.get()
    if not isinstance(scope, Scope) or not any(capture.is_open for capture in scope.captures):
        return None
    return scope if all(a is b for a, b in zip(scope.scoring, _scoring(), strict=True)) else None


@contextmanager
def within(scope: Scope | None) -> Iterator[None]:
    before = WATCHER.get()
    WATCHER.set(scope)
    try:
        yield
    finally:
        # Not `reset`, which raises when a generator is closed from another task.
        if WATCHER.get() is scope:
            WATCHER.set(before)


def new_ids() -> tuple[str, str | None]:
    """An id for a span of our own, and that of the OpenTelemetry span that it lies in."""
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    parent = get_span and get_span().get_span_context().span_id
    return uuid.uuid4().hex, f"{parent:016x}" if parent else None
