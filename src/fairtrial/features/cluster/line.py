"""Calls in both directions between the driver and one worker, through the scheduler's queues.

Calls that are due together travel as one batch, and each is answered as soon as it ends. A Dask
task for each batch would hold finished, paid work back until the slowest trial had ended too.
"""

import asyncio
import itertools
import pickle
import queue
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Queue

from fairtrial.core.errors import FairtrialError, describe
from fairtrial.core.secrets import redact

_END = b""
_FLUSH_SECONDS = 5.0


class LineClosed(Exception):
    """The other end is gone, and the call has no answer."""


class Line:
    """The other end may call the async methods of `served`, which run on the current loop."""

    def __init__(self, client: Any, inbox: str, outbox: str, served: object) -> None:
        self.closed = False
        self._client = client
        self._served = served
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._to_send: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, args=(inbox, outbox), daemon=True)
        self._writer.start()

    def tell(self, method: str, *arguments: Any) -> Future[Any]:
        """Send a call without waiting for it. Calls start at the other end in the order sent."""
        number, answer = next(self._numbers), Future[Any]()
        self._waiting[number] = answer
        self._to_send.put(pickle.dumps((number, method, arguments)))
        if self.closed:
            self._fail_waiting()
        return answer

    async def call(self, method: str, *arguments: Any) -> Any:
        return await asyncio.wrap_future(self.tell(method, *arguments))

    def close(self) -> None:
        """Hang up. Calls that are still open, at either end, raise `LineClosed`."""
        self.closed = True
        self._to_send.put(_END)
        self._fail_waiting()

    def flush(self) -> None:
        """Wait for a closed line to say so to the other end."""
        self._writer.join(_FLUSH_SECONDS)

    def _write(self, inbox_name: str, outbox_name: str) -> None:
        with suppress(Exception):  # However the scheduler is lost, the line is closed.
            inbox, outbox = self._open(inbox_name), self._open(outbox_name)
            reader = threading.Thread(target=self._read, args=(inbox,), daemon=True)
            reader.start()
            batch: list[bytes] = []
            while _END not in batch:
                batch = [self._to_send.get()]
                while not self._to_send.empty():
                    batch.append(self._to_send.get())
                outbox.put(pickle.dumps(batch))
            inbox.put(pickle.dumps([_END]))  # Our own reader may be waiting on the scheduler.
            reader.join(_FLUSH_SECONDS)
            inbox.close()
            outbox.close()
        self.close()

    def _open(self, name: str) -> Any:
        return Queue(name, self._client)  # type: ignore[no-untyped-call]

    def _read(self, inbox: Any) -> None:
        with suppress(Exception):
            while True:
                for message in pickle.loads(inbox.get()):
                    if message == _END or self.closed:
                        raise LineClosed
                    self._receive(*pickle.loads(message))
        self.close()

    def _receive(self, number: int, method: str | None, content: Any) -> None:
        if method is not None:
            work = getattr(self._served, method)(*content)
            running = asyncio.run_coroutine_threadsafe(work, self._loop)
            running.add_done_callback(partial(self._answer, number))
        elif answer := self._waiting.pop(number, None):
            with suppress(InvalidStateError):  # Its caller was cancelled.
                if isinstance(content, Exception):
                    answer.set_exception(content)
                else:
                    answer.set_result(content)

    def _answer(self, number: int, ended: Future[Any]) -> None:
        try:
            message = pickle.dumps((number, None, ended.result()))
        except LineClosed:
            return
        except Exception as error:
            if ended.cancelled():  # This end is stopping, which the other must learn.
                self.close()
                return
            kind = type(error) if isinstance(error, FairtrialError) else RuntimeError
            message = pickle.dumps((number, None, kind(redact(describe(error)))))
        self._to_send.put(message)

    def _fail_waiting(self) -> None:
        for number in list(self._waiting):
            if answer := self._waiting.pop(number, None):
                with suppress(InvalidStateError):
                    answer.set_exception(LineClosed())
