"""Retry calls with backoff, an adaptive rate limit and a circuit breaker."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from fairtrial.core.errors import AccessDenied, CallError, CallFailed, CallTimedOut, Unavailable
from fairtrial.core.secrets import redact
from fairtrial.core.stopwatch import off_the_clock
from fairtrial.core.trace import Failure

T = TypeVar("T")

FIRST_WAIT = 0.5
LONGEST_WAIT = 16.0
LONGEST_RETRY_AFTER = 120.0
# This many calls in a row that use up their retries mean that the provider is down.
CALLS_BEFORE_DOWN = 5
# Long enough to end a run; short enough that a notebook works again once the bill is paid.
DENIED_SECONDS = 30.0
_SLOW_FAILURE_SECONDS = 1.0
# One 429 can be chance. This many in a row mean that every request would meet one.
_RATE_LIMITS_BEFORE_PAUSE = 3
# The nth success in a row gives back n/64 of a slot: slowly near the limit, fast once clear.
_RECOVERY = 64


class Limiter:
    """Limits concurrency and rate. Each 429 takes a slot away, and successes give slots back.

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
        self._rate_limits = 0

    async def acquire(self, *, first: bool = False) -> None:
        """Take a slot. A retry goes `first`, so that it never waits behind the whole plan."""
        if self._taken + 1 <= self.limit:
            self._taken += 1
            return
        turn = asyncio.get_running_loop().create_future()
        (self._queue.appendleft if first else self._queue.append)(turn)
        try:
            with off_the_clock():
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
        """Return the seconds until a request may start. At zero, the request counts as started."""
        now = time.monotonic()
        if now < self._next_start:
            return self._next_start - now
        self._next_start = now + self._gap
        return 0.0

    def succeeded(self) -> None:
        self._rate_limits = 0
        self._successes += 1
        self.limit = min(self._concurrency, self.limit + self._successes / _RECOVERY)

    def rate_limited(self, wait: float) -> None:
        self._successes = 0
        self._rate_limits += 1
        self.limit = max(1.0, min(self.limit, self._taken) - 1)
        if self._rate_limits >= _RATE_LIMITS_BEFORE_PAUSE:
            self._next_start = max(self._next_start, time.monotonic() + wait)

    async def sleep(self, seconds: float) -> None:
        """Sleep for the given time, or until `wake_all`."""
        alarm = asyncio.get_running_loop().create_future()
        self._sleepers.add(alarm)
        try:
            with off_the_clock():
                await asyncio.wait([alarm], timeout=seconds)
        finally:
            self._sleepers.discard(alarm)

    def wake_all(self) -> None:
        while self._sleepers:
            self._sleepers.pop().set_result(None)


class RetryableError(Exception):
    """An attempt failed in a way that the next one may not."""

    billed = False
    """A model had begun to reply."""

    def __init__(
        self,
        problem: str,
        *,
        retry_after: float | None = None,
        rate_limited: bool = False,
        retry: bool = True,
    ) -> None:
        super().__init__(problem)
        self.retry_after = retry_after
        self.rate_limited = rate_limited
        self.retry = retry


@dataclass(slots=True)
class Outcome(Generic[T]):
    value: T
    duration_ms: float
    """Of the attempt that succeeded."""
    failures: tuple[Failure, ...]
    """The attempts before it."""


class Retries:
    """Runs the calls to one provider, which share a limiter and a circuit breaker.

    With `silence_is_outage`, a provider that answers nobody is down, and its calls are
    `Unavailable`. Without it they time out, as befits a service that is itself under test.
    """

    def __init__(
        self,
        name: str,
        *,
        timeout: float,
        max_retries: int,
        concurrency: int,
        requests_per_minute: float | None = None,
        silence_is_outage: bool = False,
    ) -> None:
        self._name = name
        self._timeout = timeout
        self._max_retries = max_retries
        self._limiter = Limiter(concurrency, requests_per_minute)
        self._given_up_in_a_row = 0
        self._silence_is_outage = silence_is_outage
        self._timeouts_in_a_row = 0
        self._answers = 0
        self._circuit_error = Unavailable()
        self._circuit_open_until = 0.0

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> Outcome[T]:
        """Return the first good attempt, or raise `CallFailed`, `CallTimedOut` or `Unavailable`.

        An attempt raises `RetryableError`, `TimeoutError`, `CallFailed` or `AccessDenied`.
        """
        failures: list[Failure] = []
        answers_before = 0
        while True:
            started, billed = None, False
            await self._limiter.acquire(first=bool(failures))
            try:
                await self._wait_for_start()
                started = time.perf_counter()
                if not failures:
                    answers_before = self._answers
                try:
                    value = await attempt()
                except RetryableError as fault:
                    billed = fault.billed
                    wait = self._after_fault(fault, failures, time.perf_counter() - started)
                except TimeoutError:
                    wait = self._after_timeout(failures, self._answers > answers_before)
                except AccessDenied as error:
                    denial = type(error)(self._message(error))
                    self._open_circuit(denial, DENIED_SECONDS)
                    raise denial from None
                except CallFailed as error:
                    billed = error.billed
                    self._answered()
                    raise type(error)(self._message(error)) from None
                else:
                    self._answered()
                    self._limiter.succeeded()
                    return Outcome(value, (time.perf_counter() - started) * 1000, tuple(failures))
                billed = False  # The attempt is among the failures now.
                self._check_circuit()
            except CallError as error:
                error.failures, error.billed = tuple(failures), billed
                error.duration_ms = started and (time.perf_counter() - started) * 1000
                raise
            finally:
                self._limiter.release()
            await self._limiter.sleep(wait)

    async def _wait_for_start(self) -> None:
        self._check_circuit()
        while wait := self._limiter.claim_start():
            await self._limiter.sleep(wait)
            self._check_circuit()

    def _answered(self) -> None:
        self._given_up_in_a_row = self._timeouts_in_a_row = 0
        self._answers += 1

    def _after_fault(self, fault: RetryableError, failures: list[Failure], took: float) -> float:
        """Return the seconds to wait before the next attempt, or raise if there is to be none."""
        problem = self._message(fault)
        asked = fault.retry_after or 0.0
        if asked > LONGEST_RETRY_AFTER:
            error = Unavailable(f"{problem} (it asks for a wait of {asked:.0f}s)")
            self._open_circuit(error, LONGEST_RETRY_AFTER)
            raise error from None

        backoff = min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(len(failures), 16))
        wait = asked * random.uniform(1, 1.2) if asked else backoff * random.uniform(0.7, 1)
        if fault.rate_limited:
            self._limiter.rate_limited(asked or wait)

        if self._given_up_in_a_row >= CALLS_BEFORE_DOWN:
            # One attempt a call still notices a recovery. Where even that one is slow or
            # unwelcome, the calls that follow it are not sent at all for a while.
            error = Unavailable(f"{problem} (not retried, since the calls before it failed too)")
            if asked or fault.rate_limited or took > _SLOW_FAILURE_SECONDS:
                self._open_circuit(error, max(wait, took))
            raise error from None
        if len(failures) >= self._max_retries or not fault.retry:
            self._given_up_in_a_row += 1
            tried = f" (tried {len(failures) + 1} times)" if failures else ""
            raise Unavailable(problem + tried) from None
        failures.append(
            Failure(kind="unavailable", message=problem, recovered=True, billed=fault.billed)
        )
        return wait

    def _after_timeout(self, failures: list[Failure], others_were_answered: bool) -> float:
        """Allow one retry after a timeout, since a lost connection looks like a slow model."""
        problem = f"{self._name}: no reply within {self._timeout:g}s"
        self._timeouts_in_a_row += 1
        timed_out_before = any(failure.kind == "timeout" for failure in failures)
        is_down = self._timeouts_in_a_row >= CALLS_BEFORE_DOWN and not others_were_answered
        if self._silence_is_outage and is_down and (timed_out_before or not self._max_retries):
            failures.append(Failure(kind="timeout", message=problem, recovered=True))
            error = Unavailable(
                f"{problem}, to this call or any other. If it is only slow, raise `timeout`"
            )
            self._open_circuit(error, self._timeout)
            raise error from None
        if timed_out_before:
            raise CallTimedOut(f"{problem}, twice. Raise `timeout` if it needs longer") from None
        if not self._max_retries:
            raise CallTimedOut(f"{problem}. Raise `timeout` if it needs longer") from None
        failures.append(Failure(kind="timeout", message=problem, recovered=True))
        return 0.0

    def _open_circuit(self, error: Unavailable, seconds: float) -> None:
        """Make every call fail with this error for a while, including calls that are waiting."""
        now = time.monotonic()
        if isinstance(self._circuit_error, AccessDenied) and now < self._circuit_open_until:
            return
        self._circuit_error = type(error)(*error.args)
        self._circuit_open_until = now + seconds
        self._limiter.wake_all()

    def _check_circuit(self) -> None:
        if time.monotonic() < self._circuit_open_until:
            raise type(self._circuit_error)(*self._circuit_error.args)

    def _message(self, error: Exception) -> str:
        return redact(f"{self._name}: {error}")
