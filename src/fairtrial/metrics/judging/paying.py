"""Pay for a call once: find it in the cache, share it while it is under way, and account for it."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fairtrial.core.cache import Replies, ReplyCache
from fairtrial.core.errors import CallTimedOut
from fairtrial.core.together import cancel_all
from fairtrial.core.usage import UNKNOWN_USAGE, Usage
from fairtrial.metrics.notes import Notes, current_notes

T = TypeVar("T")


@dataclass(slots=True)
class _Flight:
    task: "asyncio.Task[Any]"
    notes: Notes = field(default_factory=Notes)
    waiters: int = 0


_flights: dict[Hashable, _Flight] = {}


def looking_up(
    cache: ReplyCache | None, keys: Sequence[str]
) -> AbstractAsyncContextManager[Replies]:
    return cache.looking_up(keys) if cache is not None and keys else nullcontext({})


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
                await cancel_all([flight.task])
        if flight.task.done():
            mine = current_notes()
            mine.replies += flight.notes.replies
            mine.spent += flight.notes.spent
            flight.notes.spent.clear()


async def record_call(notes: Notes, cache: ReplyCache | None, keep: Replies, spent: Usage) -> None:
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


async def record_silences(notes: Notes, cache: ReplyCache | None, outcome: object) -> None:
    """A provider may bill for an attempt that timed out, so each is a call of unknown cost.

    `outcome` is a call's reply or its error.
    """
    earlier = [each for each in getattr(outcome, "failures", ()) if each.kind == "timeout"]
    for _ in range(len(earlier) + isinstance(outcome, CallTimedOut)):
        await record_call(notes, cache, {}, UNKNOWN_USAGE)
