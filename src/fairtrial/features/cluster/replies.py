"""The driver's budget and its cache of judges' replies, as workers use them."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fairtrial.core.budget import Quote
from fairtrial.core.secrets import redact
from fairtrial.core.usage import Replies, ReplyCache, Usage
from fairtrial.features.cluster.line import Line


@dataclass(slots=True)
class _Claim:
    keys: list[str] = field(default_factory=list)
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Desk:
    """The driver's end. Whoever first misses a reply has the claim to ask for it.

    A look-up claims all that it misses at once, or waits with no claim, so two never wait on each
    other.
    """

    def __init__(self, cache: ReplyCache) -> None:
        self.cache = cache
        self._by_holder: dict[Hashable, _Claim] = {}
        self._by_key: dict[str, _Claim] = {}

    async def claim(self, holder: Hashable, keys: Sequence[str]) -> Replies:
        """The replies that there are, once nobody else is asking for the rest."""
        claim = self._by_holder[holder] = _Claim()
        while not claim.released.is_set():
            async with self.cache.looking_up(keys) as found:
                missing = [key for key in keys if key not in found]
            other = next((self._by_key[key] for key in missing if key in self._by_key), None)
            if other is None:
                claim.keys = missing
                self._by_key.update(dict.fromkeys(missing, claim))
                return found
            await other.released.wait()
        return {}

    def release(self, holder: Hashable) -> None:
        if claim := self._by_holder.pop(holder, None):
            for key in claim.keys:
                del self._by_key[key]
            claim.released.set()


class RemoteCache:
    """A worker's end: a `ReplyCache`."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._tickets = itertools.count()

    @asynccontextmanager
    async def looking_up(self, keys: Sequence[str]) -> AsyncIterator[Replies]:
        ticket = next(self._tickets)
        try:
            yield await self._line.call("claim", ticket, keys)
        finally:
            self._line.tell("release", ticket)

    async def put(self, replies: Replies, spent: Usage) -> None:
        await self._line.call("put", {key: redact(text) for key, text in replies.items()}, spent)


class RemoteBudget:
    """A worker's end of one task's `ChildBudget`, which the driver keeps."""

    def __init__(self, line: Line, task: int) -> None:
        self._line = line
        self._task = task

    async def reserve(self, quote: Quote) -> int:
        ticket: int = await self._line.call("reserve_call", self._task, quote)
        return ticket

    def release(self, ticket: int, paid: Sequence[Usage] | None) -> None:
        self._line.tell("release_call", self._task, ticket, paid)
