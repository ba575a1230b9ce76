"""Listen to the application's OpenTelemetry spans, and change nothing about them."""

import functools
import logging
import sys
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from fairtrial.capture.scope import current_scope
from fairtrial.core.errors import InputError
from fairtrial.logs.span import Span

_instrumented: weakref.WeakSet[Any] = weakref.WeakSet()
_lock = threading.Lock()


def check_provider(provider: Any) -> None:
    if provider is not None and not hasattr(provider, "add_span_processor"):
        raise InputError(
            f"a {type(provider).__name__} takes no span processor. "
            "Pass an opentelemetry.sdk.trace.TracerProvider as tracer_provider."
        )


def listen(given: Any = None) -> None:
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
