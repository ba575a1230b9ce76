"""Keep judges' replies, and hold what they cost to the daily cap."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from fairtrial.analysis.figures import money
from fairtrial.clients.middleware import Meter, watching
from fairtrial.core.budget import Budget, BudgetSpent
from fairtrial.core.cache import Replies
from fairtrial.core.score import Score
from fairtrial.core.usage import Usage
from fairtrial.monitor.status import today
from fairtrial.store.following import GrowingRun, spent_on
from fairtrial.store.stop_reason import stop_code


@dataclass(slots=True)
class _Day:
    name: str
    budget: Budget
    is_over: bool
    """Once the cap is reached it stays so, or the cheapest traces would be favoured."""


class DailyBudget:
    """A new `Budget` for each day. It is also the run's `ReplyCache`."""

    def __init__(self, growing: GrowingRun, cap: float | None, say: Callable[[str], None]) -> None:
        self._growing = growing
        self._cap = cap
        self._say = say
        self._day = self._open(today())

    def looking_up(self, keys: Sequence[str]) -> nullcontext[Replies]:
        return nullcontext(self._growing.run.cached_replies(keys))

    async def put(self, replies: Replies, spent: Usage) -> None:
        day = self._today()
        with self._growing.writing():
            self._growing.pay(day.name, replies, spent)

    async def spend_on(
        self, score: Callable[[], Awaitable[dict[str, Score]]]
    ) -> dict[str, Score] | None:
        """Return one trace's scores, or `None` if the day has no room for all of their calls."""
        day = self._today()
        if self._cap is None:
            return await score()
        if day.is_over:
            return None
        try:
            child = await day.budget.start("trace")
            try:
                with watching(Meter(child)):
                    scores = None if day.is_over else await score()
            finally:
                child.close(ran=not (day.is_over or child.refusal))
            if child.refusal:  # A user's metric may have swallowed it.
                raise child.refusal
        except BudgetSpent as refusal:
            self._end(day, self._cap, str(refusal))
            return None
        return scores

    def _end(self, day: _Day, cap: float, refusal: str) -> None:
        if day.is_over:
            return
        day.is_over = True
        with self._growing.writing():
            self._growing.reach_cap(day.name, cap)
        why = "is reached" if stop_code(refusal) == "max_cost" else "cannot be kept without costs"
        self._say(
            f"The daily cap, {money(cap)}, {why}. Metrics that call out rest until "
            "00:00 UTC. To cover whole days, lower their `sample`."
        )

    def _today(self) -> _Day:
        if self._day.name != (name := today()):
            self._day = self._open(name)
        return self._day

    def _open(self, name: str) -> _Day:
        spent, reached = spent_on(self._growing.run, name)
        budget = Budget(self._cap)
        budget.charge(spent)
        return _Day(name, budget, is_over=reached is not None and reached >= budget.dollars)
