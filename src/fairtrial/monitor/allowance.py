"""Keep judges' replies, and hold what they cost to the daily cap."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from fairtrial.analysis.figures import money
from fairtrial.core.cache import Replies
from fairtrial.core.usage import Usage
from fairtrial.monitor.status import today
from fairtrial.runner.budget import CAP_REACHED, Budget
from fairtrial.store.following import GrowingRun, spent_on
from fairtrial.store.spending import Spending


@dataclass(slots=True)
class Day:
    name: str
    spent: Spending
    budget: Budget | None
    is_over: bool
    """Once the cap is reached it stays so, or the cheapest traces would be favoured."""

    def settle(self, cost: float) -> None:
        if self.budget:
            self.budget.settle("judge", cost)


class Allowance:
    """Also the run's `ReplyCache`."""

    def __init__(
        self, growing: GrowingRun, cap: float | None, priced: bool, say: Callable[[str], None]
    ) -> None:
        self._growing = growing
        self._cap = cap
        self._priced = priced
        self._say = say
        self._day = self._open(today())

    def looking_up(self, keys: Sequence[str]) -> nullcontext[Replies]:
        return nullcontext(self._growing.run.cached_replies(keys))

    async def put(self, replies: Replies, spent: Usage) -> None:
        day = self._today()
        day.spent.add(spent)
        with self._growing.writing():
            self._growing.pay(day.name, replies, spent)

    async def admit(self) -> Day | None:
        """The day to `settle` with after one trace's calls; `None` if it has no room for them."""
        day = self._today()
        if day.is_over:
            return None
        refusal = day.budget and await day.budget.admit("judge")
        if not refusal:
            return day
        if not day.is_over:
            assert self._cap is not None
            day.is_over = True
            with self._growing.writing():
                self._growing.reach_cap(day.name, self._cap)
            why = (
                "is reached" if refusal.startswith(CAP_REACHED) else "cannot be kept without costs"
            )
            self._say(
                f"The daily cap, {money(self._cap)}, {why}. Metrics that call out rest until "
                "00:00 UTC. To cover whole days, lower their `sample`."
            )
        return None

    def _today(self) -> Day:
        if self._day.name != (name := today()):
            self._day = self._open(name)
        return self._day

    def _open(self, name: str) -> Day:
        spent, reached = spent_on(self._growing.run, name)
        if self._cap is None:
            return Day(name, spent, None, is_over=False)
        budget = Budget(self._cap, {"judge": spent}, ["judge"] if self._priced else [])
        return Day(name, spent, budget, is_over=reached is not None and reached >= self._cap)
