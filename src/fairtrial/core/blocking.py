"""The one place where blocking calls meet the async implementation."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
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


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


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
