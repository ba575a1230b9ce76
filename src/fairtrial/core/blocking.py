"""The one place where blocking calls meet the async implementation."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run it on a loop of our own: in this thread, or in another if a loop already runs here."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_another_thread(work)
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        return runner.run(work)


class _UnjoinedThreads(ThreadPoolExecutor):
    """The loop's threads. One that a target left hanging must not hold the report back."""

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
