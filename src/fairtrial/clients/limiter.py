"""How many requests go to one provider at once, and how soon."""

import asyncio
import time
from collections import deque

# One 429 can be chance. This many in a row mean that every request would meet one.
_REFUSALS_BEFORE_PAUSE = 3
# The nth success in a row gives back n/64 of a slot: slowly near the limit, fast once clear.
_RECOVERY = 64


class Limiter:
    """Slots that shrink with each 429 and grow back with success, and a pace that all share.

    It holds nothing of an event loop while idle, so one loop after another can use it.
    """

    def __init__(self, concurrency: int, requests_per_minute: float | None = None) -> None:
        self.limit = float(concurrency)
        self._concurrency = concurrency
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._taken = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._sleepers: set[asyncio.Future[None]] = set()
        self._next_start = 0.0
        self._successes = 0
        self._refusals = 0

    async def acquire(self, *, first: bool = False) -> None:
        """Take a slot. A retry goes `first`, so that it never waits behind the whole plan."""
        if self._taken + 1 <= self.limit:
            self._taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._queue.appendleft if first else self._queue.append)(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # The slot came at the same moment.
                self.release()
            raise

    def release(self) -> None:
        self._taken -= 1
        while self._queue and self._taken + 1 <= self.limit:
            turn = self._queue.popleft()
            if not turn.done():
                self._taken += 1
                turn.set_result(None)

    def claim_start(self) -> float:
        """Zero if a request may start now, and it then counts as started; else seconds to wait."""
        now = time.monotonic()
        if now < self._next_start:
            return self._next_start - now
        self._next_start = now + self._gap
        return 0.0

    def succeeded(self) -> None:
        self._refusals = 0
        self._successes += 1
        self.limit = min(self._concurrency, self.limit + self._successes / _RECOVERY)

    def rate_limited(self, wait: float) -> None:
        self._successes = 0
        self._refusals += 1
        self.limit = max(1.0, min(self.limit, self._taken) - 1)
        if self._refusals >= _REFUSALS_BEFORE_PAUSE:
            self._next_start = max(self._next_start, time.monotonic() + wait)

    async def sleep(self, seconds: float) -> None:
        """Wait that long, or until `wake_all`."""
        alarm = asyncio.get_running_loop().create_future()
        self._sleepers.add(alarm)
        try:
            await asyncio.wait([alarm], timeout=seconds)
        finally:
            self._sleepers.discard(alarm)

    def wake_all(self) -> None:
        while self._sleepers:
            self._sleepers.pop().set_result(None)
