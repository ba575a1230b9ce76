"""Track which trials and recordings the running code belongs to, and collect its calls for them.

Every function target loads this module, so what only a model call needs is imported elsewhere.
"""

import asyncio
import dataclasses
import itertools
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from fairtrial.core.errors import describe
from fairtrial.core.score import SCORING

if TYPE_CHECKING:
    from fairtrial.capture.exchanges import Limits
    from fairtrial.clients.settings import Prices
    from fairtrial.logs.span import Span

_ids = itertools.count()


def error_message(error: BaseException) -> str:
    try:
        return describe(error)
    except Exception:  # Its `__str__` fails.
        return type(error).__name__


class LiveSpan(Protocol):
    """A call that has begun. The span is read when its recording ends, finished or not."""

    def read(self) -> "Span": ...


@dataclass(slots=True, eq=False)
class Capture:
    """The calls of one recording, or of one turn of a trial."""

    calls: list[tuple[LiveSpan, str | None]] = field(default_factory=list)
    """Each with the id of the wrapped tool that it was made in."""
    is_open: bool = True
    sees_http: bool = True
    is_abandoned: bool = False
    """The trial ended while its function still ran, so nobody is left to want a reply."""
    refused: int = 0
    """How many calls were not sent, since it was abandoned."""
    has_strays: bool = False
    """While it was open, a thread of no known trial called a model."""
    thread: int = 0
    """The thread of the event loop that plays the trial."""
    price: "Prices | None" = None
    limits: "Limits | None" = None


@dataclass(slots=True)
class Scope:
    captures: tuple[Capture, ...]
    """Outermost first."""
    recording: Any = None
    """The innermost."""
    tool: str | None = None
    scoring: object = field(default_factory=SCORING.get)
    trial: Capture | None = None
    """The capture of the function target that is being played, if one is."""

    def add(self, call: LiveSpan, *, is_http: bool = False) -> None:
        for capture in self.captures:
            if capture.is_open and (capture.sees_http or not is_http):
                capture.calls.append((call, self.tool))


SCOPE: ContextVar[Scope | None] = ContextVar("fairtrial_scope")
"""It has no value at all in a thread of which nothing is known."""

OPEN_TRIALS: set[Capture] = set()


def current_scope() -> Scope | None:
    """Return the scope, or `None` outside open recordings and in scoring begun inside one."""
    scope = SCOPE.get(None)
    if scope is None or not any(capture.is_open for capture in scope.captures):
        return None
    return scope if scope.scoring is SCORING.get() else None


@contextmanager
def within(scope: Scope | None) -> Iterator[None]:
    before = SCOPE.get(None)
    SCOPE.set(scope)
    try:
        yield
    finally:
        # Not `reset`, which raises when a generator is closed from another task.
        if SCOPE.get(None) is scope:
            SCOPE.set(before)


def new_ids() -> tuple[str, str | None]:
    """Return a new span id, and the id of the current OpenTelemetry span, if there is one."""
    parent = None
    if "opentelemetry.sdk.trace" in sys.modules:  # Without it no span is recorded.
        parent = sys.modules["opentelemetry.trace"].get_current_span().get_span_context().span_id
    return f"call{next(_ids)}", f"{parent:016x}" if parent else None


# Jobs in queues

TAKEN: ContextVar[tuple[int, tuple[tuple[Capture | None, Any], ...]]] = ContextVar(
    "fairtrial_taken", default=(0, ())
)
"""A worker, with its last item from a queue and its unanswered jobs, each with its trial."""
_MOST_TAKEN = 32


def running_worker() -> int:
    """Return a number for the running task or, if there is none, for the thread."""
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    return id(task) if task else threading.get_ident()


def note_taken(scope: Scope | None, item: Any) -> None:
    """Remember that the running worker took an item which this scope had queued."""
    worker, (before, taken) = running_worker(), TAKEN.get()
    waiting = [
        (trial, job)
        for trial, job in (taken if before == worker else ())
        if trial and trial.is_open and _signals(job) and not is_answered(job)
    ]
    TAKEN.set((worker, (*waiting[-_MOST_TAKEN:], (scope.trial if scope else None, item))))


def is_answered(job: Any) -> bool:
    """Return whether a job's future is done, or its event is set."""
    return any(each.done() if hasattr(each, "done") else each.is_set() for each in _signals(job))


def _signals(job: Any) -> list[Any]:
    return [each for each in ways_back(job) if not hasattr(each, "put_nowait")]


def ways_back(item: Any) -> list[Any]:
    """Return the ways to send a result back, which tell a job from a pooled client or a result."""
    parts: Any = ()
    if isinstance(item, tuple | list | dict):
        parts = item.values() if isinstance(item, dict) else item
    elif dataclasses.is_dataclass(item):
        parts = (getattr(item, field.name, None) for field in dataclasses.fields(item))
    else:  # A client may hold an event or a queue of its own, but hardly a future.
        held = list(getattr(item, "__dict__", {}).values())
        parts = (each for each in held if isinstance(each, Future | asyncio.Future))
    return [part for part in itertools.islice(parts, 20) if isinstance(part, _WAYS_BACK)]


_WAYS_BACK = (
    *(Future, threading.Event, queue.Queue, queue.SimpleQueue),
    *(asyncio.Future, asyncio.Event, asyncio.Queue),
)
