"""Hold one trial to its `limits`, over all its turns.

Every model call that is seen passes through `admit` and `charge`, whoever sends it: one of
Fairtrial's clients, a captured SDK or the recording proxy.
"""

import asyncio
import contextlib
import math
import threading
from collections.abc import Awaitable, Callable

from fairtrial.clients.middleware import Call, R, watching
from fairtrial.core.concurrency import cancel_all
from fairtrial.core.errors import AccessDenied, CallTimedOut, InputError, LimitMet, Unavailable
from fairtrial.core.numbers import count_of, money
from fairtrial.core.stopwatch import TrialClock
from fairtrial.core.trace import Flag, Note
from fairtrial.core.usage import UNKNOWN_USAGE, Spending, Usage
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.settings import HttpSettings, Limits, TargetSettings
from fairtrial.targets.target import Target

# Calls in flight are paid for, so a trial that is refused another waits this long for their usage.
_DRAIN_SECONDS = 30.0
_SHORTEST_WAIT = 0.02
_ROUNDING = 1e-12


def check_limits(limits: Limits, settings: TargetSettings, target: Target) -> None:
    """Raise `InputError` for a limit that is already known to be unenforceable."""
    counted = [name for name in ("tokens", "cost", "calls") if getattr(limits, name)]
    if counted and target.model is None and not getattr(settings, "capture", False):
        fix = "Set `capture: true`, or keep only `time`."
        if isinstance(settings, HttpSettings):
            fix = "An endpoint can have only a limit on `time`."
        raise InputError(
            f"the limit on {counted[0]} cannot hold, since this target's model calls are not seen. "
            + fix
        )
    if limits.cost and target.lacks_price:
        raise InputError(
            f'the limit on cost cannot hold, since the price of "{target.model}" is not known. '
            "Give it one, in dollars a million tokens: `price: {input: 1.25, output: 10}`."
        )


class TrialLimits:
    """Counts what one trial uses, and ends the trial at a limit.

    `admit` and `charge` may be called from any thread.
    """

    def __init__(self, limits: Limits, conversation: Conversation, model: str | None) -> None:
        self._limits = limits
        self._conversation = conversation
        self._model = model
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._used = Spending()
        self._admitted = 0
        self._in_flight = 0
        self._outage: str | None = None
        self._met: Note | None = None
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._stops_itself = False

    def admit(self) -> None:
        """Count a call that is about to be sent, or raise `LimitMet` and end the trial."""
        with self._lock:
            if self._met is None and (met := self._used_up()):
                self._met = met.model_copy(update={"cut_short": True})
                self._end_after(_DRAIN_SECONDS if self._in_flight else 0)
            if self._met is not None:
                raise LimitMet(self._met.message)
            self._admitted += 1
            self._in_flight += 1

    def charge(self, usage: Usage | None, outage: str | None = None) -> None:
        """End a call that was admitted.

        Args:
            usage: What the call used, or `None` if the provider refused it and will not bill it.
            outage: The provider's error, if the call met an outage.
        """
        with self._lock:
            self._in_flight -= 1
            self._outage = outage
            if usage is not None:
                self._used.add(usage)
            if self._met is not None and not self._in_flight:
                self._end_after(0)

    def stop_signal(self) -> "asyncio.Future[None]":
        """Return a future that is done at a limit. The caller then stops, and is not cancelled."""
        self._stops_itself = True
        return self._ended

    async def watch(self, call: Call, send: Callable[[], Awaitable[R]]) -> R:
        """Admit and charge a call that one of Fairtrial's own clients sends."""
        if call.request is None:
            return await send()
        try:
            self.admit()
        except LimitMet:
            await asyncio.sleep(0)  # A caller that tries again for ever must let the trial end.
            raise
        usage, outage = None, None
        try:
            reply = await send()
            usage = reply.usage
            return reply
        except Unavailable as error:
            outage = str(error)
            raise
        except CallTimedOut:
            usage = UNKNOWN_USAGE
            raise
        except asyncio.CancelledError:
            if self._model is not None:  # The provider may bill for a call that is cancelled.
                self._conversation.trace.model_call(model=self._model)
            raise
        finally:
            self.charge(usage, outage)

    async def hold(self, reply: Callable[[Conversation], Awaitable[None]]) -> None:
        """Play one turn. Raises `LimitMet` if a limit ended it, whatever the system then did."""
        conversation = self._conversation
        spent_ms = conversation.spent_ms
        allowed = (self._limits.time or math.inf) - spent_ms / 1000
        with watching(self), TrialClock() as clock:
            turn = asyncio.ensure_future(reply(conversation))
        try:
            while not (turn.done() or self._ended.done()):
                if (left := allowed - clock.seconds()) <= 0:
                    self._run_out_of_time()
                    break
                wait = None if left == math.inf else max(left, _SHORTEST_WAIT)
                await asyncio.wait(
                    [turn, self._ended], timeout=wait, return_when=asyncio.FIRST_COMPLETED
                )
            if self._stops_itself:
                await asyncio.wait([turn])
        finally:
            await cancel_all([turn])
        if turn.cancelled() and self._met is not None:
            conversation.spent_ms = max(conversation.spent_ms, spent_ms + clock.seconds() * 1000)
        elif conversation.spent_ms - spent_ms > allowed * 1000:  # It blocked the event loop.
            self._run_out_of_time()
        self._conclude(turn)

    def notes(self) -> list[Note]:
        """Return what reports must say of the limits, once the trial is over."""
        met = self._met or self._used_up(by_passing=True)
        unenforced = self._unenforced()
        if met and not met.cut_short:
            met = met.model_copy(update={"message": f"{met.message} with its last call"})
        return [note for note in (met, unenforced) if note]

    def _conclude(self, turn: "asyncio.Future[None]") -> None:
        error = None if turn.cancelled() else turn.exception()
        met = self._met
        if met is None or isinstance(error, AccessDenied):
            return turn.result()
        # An SDK reports a refused call as a lost connection, so only running out of time leaves
        # the system's own account of an outage to be believed.
        believed = isinstance(error, Unavailable) and met.flag == "time_limit"
        if outage := str(error) if believed else self._outage:
            raise Unavailable(f"{met.message} during an outage: {outage}")
        raise LimitMet(met.message)

    def _used_up(self, *, by_passing: bool = False) -> Note | None:
        """Return the limit that leaves no room for a call or, `by_passing`, that was exceeded."""
        limits, used = self._limits, self._used
        tokens = used.input_tokens + used.output_tokens
        if limits.tokens and tokens >= limits.tokens + by_passing:
            return _met("token_limit", count_of(limits.tokens, "token"))
        if limits.cost and used.cost_usd > limits.cost + (_ROUNDING if by_passing else -_ROUNDING):
            return _met("cost_limit", money(limits.cost))
        if limits.calls and self._admitted >= limits.calls + by_passing:
            return _met("call_limit", count_of(limits.calls, "model call"))
        return None

    def _unenforced(self) -> Note | None:
        limits, used = self._limits, self._used
        counted = [name for name in ("tokens", "cost", "calls") if getattr(limits, name)]
        if self._met is not None and self._met.flag == "time_limit":
            return None  # The call that was cut off has no usage, and the trial did end.
        if counted and not self._admitted and self._model is None:
            which, why = counted, "no model call was seen"
        elif used.unknown_tokens and (limits.tokens or (limits.cost and used.unknown_cost)):
            which = [name for name in counted if name != "calls"]
            why = f"{count_of(used.unknown_tokens, 'model call')} gave no token counts"
        elif limits.cost and used.unknown_cost:
            which, why = ["cost"], "a model's price is not known. Give the target a `price`"
        else:
            return None
        message = f"the limit on {' and '.join(which)} could not be enforced: {why}"
        return Note(flag="limit_not_enforced", message=message)

    def _run_out_of_time(self) -> None:
        with self._lock:
            if self._met is None:
                self._met = _met("time_limit", f"{self._limits.time:g}s", cut_short=True)
        self._end()

    def _end_after(self, seconds: float) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so the trial is over.
            self._loop.call_soon_threadsafe(self._loop.call_later, seconds, self._end)

    def _end(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)


def _met(flag: Flag, amount: str, *, cut_short: bool = False) -> Note:
    return Note(flag=flag, message=f"the trial met its limit of {amount}", cut_short=cut_short)
