"""Run calls side by side, and share those that are the same, leaving no task behind."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fairtrial.core.cache import ReplyCache
from fairtrial.core.errors import JudgeError
from fairtrial.core.usage import Usage
from fairtrial.metrics.notes import Notes, current_notes

T = TypeVar("T")


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Each call's result, in order; or the first error, once no call is running.

    After a `JudgeError` the others finish, since they are being paid for and a resumed run will
    find them in the cache. Any other error, such as `AccessDenied`, cancels them.
    """
    waiting = list(calls)
    if len(waiting) == 1:
        return [await waiting[0]]
    tasks = [asyncio.ensure_future(call) for call in waiting]
    running = set(tasks)
    try:
        while running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                if not isinstance(task.exception(), JudgeError):
                    task.result()
    except BaseException:
        await _stop(tasks)
        raise
    return [task.result() for task in tasks]


@dataclass(slots=True)
class _Flight:
    task: "asyncio.Task[Any]"
    notes: Notes = field(default_factory=Notes)
    waiters: int = 0


_flights: dict[Hashable, _Flight] = {}


async def shared(key: Hashable, work: Callable[[Notes], Coroutine[Any, Any, T]]) -> T:
    """Do the work, or join it if it is under way for this key. It stops with its last waiter.

    Every waiter gets the replies that the work notes. What it spent goes to one of them.
    """
    key = (asyncio.get_running_loop(), key)
    flight = _flights.get(key)
    if flight is None or flight.task.done():
        notes = Notes()
        flight = _flights[key] = _Flight(asyncio.create_task(work(notes)), notes)
    flight.waiters += 1
    try:
        result: T = await asyncio.shield(flight.task)
        return result
    finally:
        flight.waiters -= 1
        if not flight.waiters:
            if _flights.get(key) is flight:
                del _flights[key]
            if not flight.task.done():
                await _stop([flight.task])
        if flight.task.done():
            mine = current_notes()
            mine.replies += flight.notes.replies
            mine.spent += flight.notes.spent
            flight.notes.spent.clear()


async def record_call(
    notes: Notes, cache: ReplyCache | None, keep: dict[str, str], spent: Usage
) -> None:
    """Account for one paid call and keep what it gave, even if we are cancelled meanwhile."""
    notes.spent.append(spent)
    if cache is None:
        return
    committing = asyncio.ensure_future(cache.put(keep, spent))
    try:
        await asyncio.shield(committing)
    except asyncio.CancelledError:
        await committing
        raise


async def _stop(tasks: "list[asyncio.Task[Any]]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
