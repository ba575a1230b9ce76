"""Bridge blocking and async code: worker threads, event loops and groups of tasks."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from fairtrial.core.errors import JudgeError
from fairtrial.core.stopwatch import Stopwatch

_IDLE_SECONDS = 30

_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
# One token for each thread that is waiting for a job.
_idle: list[None] = []


def is_async(function: Callable[..., Any]) -> bool:
    """Return whether a call gives a coroutine, as with an object whose `__call__` is async."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a blocking function in a thread."""
    if is_async(function):
        # It is not timed itself, but the trials that it keeps waiting are.
        return await Stopwatch().run(function(*args, **kwargs))
    result = await in_thread(functools.partial(function, *args, **kwargs))
    return await result if inspect.isawaitable(result) else result


def in_thread(function: Callable[[], Any]) -> "asyncio.Future[Any]":
    """Run a function in a daemon thread, and start a new thread if none is idle.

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
            future.get_loop().call_soon_threadsafe(_resolve, future, result, error)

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
    """Reset the pool in a forked child, which would wait for ever for the parent's threads."""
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


def _resolve(future: "asyncio.Future[Any]", result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


T = TypeVar("T")


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to completion on a new loop, in another thread if a loop is running here."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_another_thread(work)
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        return runner.run(work)


class _UnjoinedThreads(ThreadPoolExecutor):
    """An executor that never waits at shutdown, so that a hung target cannot delay the report."""

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    loop = new_event_loop()
    loop.set_default_executor(_UnjoinedThreads(thread_name_prefix="asyncio"))
    return loop


def _in_another_thread(work: Coroutine[Any, Any, T]) -> T:
    started: Future[asyncio.Task[Any] | None] = Future()
    outcome: Future[T] = Future()

    async def announced() -> T:
        started.set_result(asyncio.current_task())
        return await work

    def run() -> None:
        try:
            outcome.set_result(block_on(announced()))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    try:
        return outcome.result()
    except KeyboardInterrupt:  # A notebook's stop button must stop the spending too.
        if task := started.result():
            with contextlib.suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join()
        raise


async def gather_or_cancel(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Await calls concurrently and return the results in order, or raise the first error.

    The error is raised only once no call is running. After a `JudgeError` the other calls finish,
    since they are paid for and a resumed run will find them in the cache. Any other error, such as
    `AccessDenied`, cancels them.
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
    """Cancel the tasks, and wait until all have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


_MOST_ITEMS = 64
# Large items are slow to make, so this also keeps them from piling up in memory.
_MOST_SECONDS = 0.002


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """The same items in the same order, and any error in its place among them.

    Code that runs many times in a row stays in the processor's caches, which it does not when
    the maker and the user of a stream take turns at every item.
    """
    batch: list[T] = []
    until = time.perf_counter() + _MOST_SECONDS
    try:
        for item in items:
            batch.append(item)
            if len(batch) == _MOST_ITEMS or time.perf_counter() > until:
                yield from batch
                batch.clear()
                until = time.perf_counter() + _MOST_SECONDS
    except Exception:
        yield from batch
        raise
    yield from batch
