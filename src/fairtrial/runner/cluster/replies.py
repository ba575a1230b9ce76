"""The driver's cache of judges' replies, as workers use it: no reply is paid for twice."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from fairtrial.core.cache import ReplyCache
from fairtrial.core.errors import JudgeError
from fairtrial.core.secrets import redact
from fairtrial.core.usage import Usage
from fairtrial.runner.cluster.line import Line


class _Claim(NamedTuple):
    worker: str
    job: int
    settled: asyncio.Event


class Desk:
    """The driver's end. Whoever first misses a reply has the claim to ask for it."""

    def __init__(self, cache: ReplyCache) -> None:
        self._cache = cache
        self._claims: dict[str, _Claim] = {}
        self._keys_of: dict[int, list[str]] = {}

    def look_up(self, key: str, worker: str, job: int) -> tuple[str | None, bool]:
        """The reply if there is one, and whether another worker is asking for it now."""
        if (reply := self._cache.get(key)) is not None:
            return reply, False
        if claim := self._claims.get(key):
            return None, claim.worker != worker  # A worker shares its own calls in flight.
        if job in self._keys_of:
            self._claims[key] = _Claim(worker, job, asyncio.Event())
            self._keys_of[job].append(key)
        return None, False

    async def put(self, replies: dict[str, str], spent: Usage) -> None:
        await self._cache.put(replies, spent)
        for key in replies:
            self._settle(key)

    async def wait(self, job: int, keys: set[str]) -> None:
        """Until others have asked. The job's own claims lapse, lest two wait on each other."""
        self.end(job)
        self.begin(job)
        for claim in [self._claims[key] for key in keys if key in self._claims]:
            await claim.settled.wait()

    def begin(self, job: int) -> None:
        self._keys_of[job] = []

    def end(self, job: int) -> None:
        for key in self._keys_of.pop(job, ()):
            if key in self._claims and self._claims[key].job == job:
                self._settle(key)

    def _settle(self, key: str) -> None:
        if claim := self._claims.pop(key, None):
            claim.settled.set()


@dataclass(slots=True)
class Attempt:
    """One go at scoring a trial. It counts only if it had no reply to wait for."""

    job: int
    patient: bool
    awaited: set[str] = field(default_factory=set)


ATTEMPT: ContextVar[Attempt] = ContextVar("attempt")


class RemoteCache:
    """A worker's end: a `ReplyCache` for code that runs within an `ATTEMPT`."""

    def __init__(self, line: Line) -> None:
        self._line = line

    def get(self, key: str) -> str | None:
        attempt = ATTEMPT.get()
        found: tuple[str | None, bool] = self._line.ask("look_up", key, attempt.job).result()
        reply, asked_elsewhere = found
        if asked_elsewhere and attempt.patient:
            # This method cannot wait, and this error lets the trial's other calls finish.
            attempt.awaited.add(key)
            raise JudgeError("another worker is asking the same")
        return reply

    async def put(self, replies: dict[str, str], spent: Usage) -> None:
        await self._line.call("put", {key: redact(text) for key, text in replies.items()}, spent)
