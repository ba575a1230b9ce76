"""Batch the calls between the driver and one worker's actor, in both directions.

Dask carries each batch as one actor call. Its own calls cannot take the place of this layer:

- A worker calls the driver for the budget and the reply cache, and a client cannot host an actor.
- An actor call holds one of the client's 512 connections until it returns. With a call for each
  trial, a 513th never starts, so trials that wait for the driver's answer would deadlock.
- A future cost 10 ms of CPU and an actor call through the scheduler 2.7 ms, and a trial needs two.
  In batches, 3,000 instant trials on a cluster cost 4.2 ms each, all work and start-up included.
"""

import asyncio
import itertools
import pickle
from collections.abc import Callable
from typing import Any

from fairtrial.core.errors import FairtrialError, describe
from fairtrial.core.secrets import redact


class ChannelClosed(Exception):
    """The other end is gone, so the call will get no answer."""


class Channel:
    """One end of the RPC, on one event loop. The other end calls the async methods of `served`."""

    def __init__(self, served: object, send: Callable[[bytes], None]) -> None:
        self.closed = False
        self._served = served
        self._send = send
        self._call_ids = itertools.count()
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._serving: set[asyncio.Task[None]] = set()

    def notify(self, method: str, *arguments: Any) -> int:
        """Send a call without waiting, and return its id. Calls start in the order sent."""
        call_id = next(self._call_ids)
        self._send(pickle.dumps((call_id, method, arguments)))
        return call_id

    async def call(self, method: str, *arguments: Any) -> Any:
        """Return the result of a method at the other end, or raise its error, redacted."""
        if self.closed:
            raise ChannelClosed
        answer = asyncio.get_running_loop().create_future()
        self._pending[self.notify(method, *arguments)] = answer
        if isinstance(result := await answer, Exception):
            raise result
        return result

    def receive(self, batch: list[bytes]) -> None:
        """Start the calls in a batch from the other end, and hand out the batch's answers."""
        for call_id, method, content in map(pickle.loads, [] if self.closed else batch):
            if method:
                task = asyncio.create_task(self._serve(call_id, method, content))
                self._serving.add(task)
                task.add_done_callback(self._serving.discard)
            else:
                self._resolve(call_id, content)

    def close(self) -> None:
        """Make this end's pending and later calls raise `ChannelClosed`."""
        self.closed = True
        for call_id in list(self._pending):
            self._resolve(call_id, ChannelClosed())

    def _resolve(self, call_id: int, result: Any) -> None:
        if (answer := self._pending.pop(call_id, None)) and not answer.cancelled():
            answer.set_result(result)

    async def _serve(self, call_id: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            result = await getattr(self._served, method)(*arguments)
            self._send(pickle.dumps((call_id, None, result)))
        except (ChannelClosed, asyncio.CancelledError):
            self.close()
        except Exception as error:
            kind = type(error) if isinstance(error, FairtrialError) else RuntimeError
            self._send(pickle.dumps((call_id, None, kind(redact(describe(error))))))


async def next_batch(outbox: asyncio.Queue[bytes]) -> list[bytes]:
    """Wait for a message, and return it with all the others that are queued."""
    return [await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))]
