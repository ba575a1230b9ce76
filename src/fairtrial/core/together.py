"""Run calls side by side, leaving no task behind."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from fairtrial.core.errors import JudgeError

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
        await cancel_all(tasks)
        raise
    return [task.result() for task in tasks]


async def cancel_all(tasks: "list[asyncio.Task[Any]]") -> None:
    """Returns once they have all ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
