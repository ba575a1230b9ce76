"""Time a user's async function, leaving out the time for which others blocked the event loop.

All trials share one loop, since apps share async clients. So each step of a timed coroutine, and
of every task that it starts, is measured. A waiting call is excused the blocking of the loop's
last few iterations before it wakes: had it been ready earlier, it would have woken earlier.
"""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any, Self

# A shorter step is the loop's ordinary work, and delays nobody by enough to matter.
_BLOCKING_SECONDS = 0.001
# The iteration in which a reply arrives, the one that reads it, the one that wakes, and a spare.
_ITERATIONS = 4

_CURRENT: ContextVar["Stopwatch | None"] = ContextVar("fairtrial_stopwatch", default=None)
_TRIAL: ContextVar["TrialClock | None"] = ContextVar("fairtrial_trial_clock", default=None)
_LOOPS: "weakref.WeakKeyDictionary[Any, _Blocking]" = weakref.WeakKeyDictionary()


class Stopwatch:
    """Times one call on the running loop, starting when the stopwatch is created."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        if (blocking := _LOOPS.get(self._loop)) is None:
            blocking = _LOOPS[self._loop] = _Blocking()
        self._blocking = blocking
        self._seen = blocking.total
        self._trial = _TRIAL.get()
        self._started = perf_counter()

    def seconds(self) -> float:
        """Return the call's own time so far."""
        return max(perf_counter() - self._started - self._kept_waiting(), 0.0)

    async def run(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Await a coroutine, and time each step of the coroutine and of any task it starts."""
        token = _CURRENT.set(self)
        self._blocking.watch_tasks(self._loop)
        try:
            return await _Measured(work, self)
        finally:
            self._blocking.unwatch_tasks(self._loop)
            if asyncio._get_running_loop() is self._loop:  # Else it is being collected.
                _CURRENT.reset(token)

    def step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        """Resume a coroutine until the next suspension, and record any time spent blocking."""
        blocking = self._blocking
        waited = self._kept_waiting()
        self._started += waited
        if self._trial:
            self._trial.excused += waited
        self._seen = before = blocking.total
        began = perf_counter()
        try:
            return resume(*arguments)
        finally:
            # An eager task's steps lie inside this one, and are already in the total.
            held = perf_counter() - began - (blocking.total - before)
            if held > _BLOCKING_SECONDS:
                blocking.add(held, self._loop)
            self._seen = blocking.total

    def _kept_waiting(self) -> float:
        blocking = self._blocking
        if blocking.total == self._seen:  # Nothing has blocked the loop since.
            return 0.0
        return blocking.total - max(self._seen, blocking.recent_totals[0])


class TrialClock:
    """Times one turn, less its waits for a slot, a retry, the budget or a blocked loop.

    It sees the waits of the tasks that are started inside its `with` block.
    """

    def __init__(self) -> None:
        self.excused = 0.0
        self._stopwatch = Stopwatch()
        self._waits = 0
        self._waiting_since = 0.0

    def __enter__(self) -> Self:
        self._token = _TRIAL.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _TRIAL.reset(self._token)

    def seconds(self) -> float:
        """Return the turn's own time so far."""
        waiting = perf_counter() - self._waiting_since if self._waits else 0.0
        return max(self._stopwatch.seconds() - self.excused - waiting, 0.0)


@contextmanager
def off_the_clock() -> Iterator[None]:
    """Leave a wait that is not the system's doing out of its trial's limit on time."""
    if (clock := _TRIAL.get()) is None:
        yield
        return
    if not clock._waits:
        clock._waiting_since = perf_counter()
    clock._waits += 1
    try:
        yield
    finally:
        clock._waits -= 1
        if not clock._waits:
            clock.excused += perf_counter() - clock._waiting_since


class _Blocking:
    """Tracks how long timed calls have blocked one event loop."""

    def __init__(self) -> None:
        self.total = 0.0
        self.recent_totals = deque([0.0], maxlen=_ITERATIONS)
        """The total as each of the last iterations began."""
        self._is_ticking = False
        self._watchers = 0
        self._usual_factory: Any = None

    def add(self, seconds: float, loop: asyncio.AbstractEventLoop) -> None:
        self.total += seconds
        if not self._is_ticking and not loop.is_closed():
            self._is_ticking = True
            loop.call_soon(self._tick, loop)

    def watch_tasks(self, loop: asyncio.AbstractEventLoop) -> None:
        self._watchers += 1
        if self._watchers == 1:
            self._usual_factory = loop.get_task_factory()
            loop.set_task_factory(self._make_task)

    def unwatch_tasks(self, loop: asyncio.AbstractEventLoop) -> None:
        """Restore the loop's task factory after the last call, since the loop may be the user's."""
        self._watchers -= 1
        if self._watchers == 0 and loop.get_task_factory() == self._make_task:
            loop.set_task_factory(self._usual_factory)

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self.recent_totals.append(self.total)
        self._is_ticking = self.recent_totals[0] < self.total
        if self._is_ticking:
            loop.call_soon(self._tick, loop)

    def _make_task(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if (stopwatch := _CURRENT.get()) is not None and isinstance(work, Coroutine):
            work = _Measured(work, stopwatch)
        if self._usual_factory is not None:
            return self._usual_factory(loop, work, **options)
        return asyncio.Task(work, loop=loop, **options)


class _Measured(Coroutine[Any, Any, Any]):
    """A coroutine whose every step passes through a stopwatch."""

    def __init__(self, work: Coroutine[Any, Any, Any], stopwatch: Stopwatch) -> None:
        self._work = work
        self._step = stopwatch.step

    def send(self, value: Any = None, /) -> Any:
        return self._step(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        """Forward to the coroutine, whose frame and state asyncio and anyio inspect."""
        return getattr(self._work, name)

    __next__ = send
