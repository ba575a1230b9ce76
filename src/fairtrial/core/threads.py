"""Call users' blocking functions without blocking the loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from fairtrial.core.stopwatch import Stopwatch

_IDLE_SECONDS = 30

_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
# One token for each thread that is waiting for a job.
_idle: list[None] = []


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling it gives a coroutine, as with an object whose `__call__` is async."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def own_copy(value: Any) -> Any:
    """Copy the lists, dicts and sets in a value, so that a user's function can change them.

    Any other object, such as an SDK's client, is meant to be shared and is left as it is.
    """
    if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
        copied = value.copy()
        for key, item in value.items():
            copied[key] = own_copy(item)
        return copied
    if type(value) in (list, tuple):
        return type(value)(map(own_copy, value))
    return value.copy() if type(value) in (set, bytearray, deque) else value


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a plain one in a thread."""
    if is_async(function):
        # It is not timed itself, but the trials that it keeps waiting are.
        return await Stopwatch().run(function(*args, **kwargs))
    result = await in_thread(functools.partial(function, *args, **kwargs))
    return await result if inspect.isawaitable(result) else result


def in_thread(function: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Run it in a daemon thread, starting one if none is idle.

    The standard pool will not do: a function that hangs past its timeout would keep its place
    in the pool, and then keep the process from ending.
    """
    future = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()

    def job() -> None:
        result, error = None, None
        try:
            result = context.run(function)
        except Exception as raised:
            # A future cannot carry StopIteration.
            error = RuntimeError(repr(raised)) if isinstance(raised, StopIteration) else raised
        except BaseException as raised:  # Such as `sys.exit()`, which must not end the run.
            error = RuntimeError(repr(raised))
        _idle.append(None)
        with contextlib.suppress(RuntimeError):  # The loop has closed; nobody is waiting.
            future.get_loop().call_soon_threadsafe(_settle, future, result, error)

    if not _claim_idle_thread():
        _watch_for_forks()
        threading.Thread(target=_serve, name="fairtrial-call", daemon=True).start()
    _jobs.put(job)
    return future


def _forget_threads() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _idle.clear()


@functools.cache
def _watch_for_forks() -> None:
    """A forked process has none of our threads, and would wait for an idle one for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_threads)


def _claim_idle_thread() -> bool:
    try:
        _idle.pop()
    except IndexError:
        return False
    return True


def _serve() -> None:
    while True:
        try:
            _jobs.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            if _claim_idle_thread():
                return


def _settle(future: "asyncio.Future[Any]", result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
