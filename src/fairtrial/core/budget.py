"""Hold spending to a cap on dollars and on calls.

A `Budget` admits two things. A piece of work, such as a trial, starts only if it can be expected
to finish, and gets a `ChildBudget`. Each model call of that work then reserves what it may cost.
"""

import asyncio
import heapq
import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from fairtrial.core.errors import AccessDenied
from fairtrial.core.numbers import money
from fairtrial.core.stopwatch import off_the_clock
from fairtrial.core.usage import Usage

T = TypeVar("T")

# Stores hold these words: see `store/stop_reason.py`.
CAP_REACHED = "it reached --max-cost"
CALLS_REACHED = "it reached --max-calls"
NO_COSTS = "its replies have no token counts or no price, so --max-cost cannot be kept"

# Room for costlier replies may reach this far past the cap. The likely costs may not pass it.
_CEILING = 1.02
# Room is left for replies this many times the highest cost so far. Short replies come back first,
# so the replies in flight cost more than the replies that have been seen.
_SAFETY_FACTOR = 3
# Dollars for a long reply from a mid-priced model, for a system whose prices are not known.
_LONG_REPLY = 0.15
# Work whose calls wait for room cannot overspend, so more of it may start on less evidence.
_METERED_GROWTH = 4
# After this many replies with no token counts and none with any, the cap cannot be kept.
_MAX_UNPRICED_CALLS = 3
_ROUNDING = 1e-12


class BudgetSpent(AccessDenied):
    """The budget has no room for a call or a trial. The run stops, and can be resumed."""


class CapReached(BudgetSpent):
    """The dollars are what ran out."""


class Quote(NamedTuple):
    """An estimate of a call's cost, made before the call is sent."""

    kind: str
    """Calls of one kind are expected to cost alike."""
    dollars: float
    """The price with a long reply. It is zero for a model that is free or has no known price."""
    is_bound: bool = False
    """Whether the call cannot cost more, as when it has `max_tokens`."""


class Totals(Protocol):
    calls: int
    cost_usd: float
    unknown_cost: int


@dataclass(slots=True)
class _Costs:
    """Tracks the costs seen for one kind of call or work, and the number in flight."""

    prior: float
    """Used in place of the mean until a cost is seen."""
    ended: int = 0
    known: int = 0
    unknown: int = 0
    total: float = 0.0
    max_cost: float = 0.0
    in_flight: int = 0
    quoted: float = 0.0
    bounds_hold: bool = True
    is_free: bool | None = None
    """For work: whether every call so far was to a free model. `None` before the first."""

    @property
    def mean(self) -> float:
        return self.total / self.known if self.known else self.prior

    def add(self, cost: float) -> None:
        self.known += 1
        self.total += cost
        self.max_cost = max(self.max_cost, cost)

    def worst_case(self, more: int = 0, quoted: float = 0.0) -> float:
        return max(self.quoted + quoted, (self.in_flight + more) * _SAFETY_FACTOR * self.max_cost)


@dataclass(order=True, slots=True)
class _Waiter:
    rank: tuple[int, int]
    admit: Callable[[], Any] = field(compare=False)
    """Returns `None` while there is no room, and raises `BudgetSpent` if there never will be."""
    future: "Future[Any]" = field(compare=False, default_factory=Future)


class Budget:
    """A cap on dollars and calls, shared by everything in flight. It is thread-safe.

    Calls with a bound never pass the cap. Other calls start one at a time, and more run at once
    only as their costs are seen, and while the cap has room for much costlier replies. A call of
    unknown cost counts at its bound, or else at the highest cost of its kind.
    """

    def __init__(self, dollars: float | None = None, calls: float | None = None) -> None:
        self.dollars = math.inf if dollars is None else dollars
        self.calls_left = math.inf if calls is None else calls
        self._charged = self._prior = self._bounded = 0.0
        self._calls: dict[str, _Costs] = defaultdict(lambda: _Costs(self._prior))
        self._work: dict[tuple[str, bool], _Costs] = defaultdict(lambda: _Costs(self._prior))
        self._reserved: dict[int, Quote] = {}
        self._paying = 0
        self._waiting_calls: list[_Waiter] = []
        self._waiting_work: list[_Waiter] = []
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()

    @property
    def spent(self) -> float:
        return self._charged + sum(
            costs.total + costs.unknown * costs.max_cost for costs in self._calls.values()
        )

    @property
    def dollars_left(self) -> float:
        return self.dollars - self.spent

    @property
    def exhausted(self) -> str | None:
        """Return why nothing more may be spent, or `None` while dollars remain."""
        return self._reached if self.dollars_left <= _ROUNDING else None

    @property
    def _reached(self) -> str:
        return f"{CAP_REACHED}, {money(self.dollars)}"

    def charge(self, earlier: Totals) -> None:
        """Count what was spent elsewhere, as by an earlier invocation of the same run.

        Totals do not give the highest cost, so a call of unknown cost counts at the mean.
        """
        known = earlier.calls - earlier.unknown_cost
        mean = earlier.cost_usd / known if known else 0.0
        self._charged += earlier.cost_usd + earlier.unknown_cost * mean
        self._prior = max(self._prior, mean)
        self.calls_left -= earlier.calls

    async def start(self, kind: str, *, reports_cost: bool = False) -> "ChildBudget":
        """Wait until a piece of work can be expected to finish, or raise `BudgetSpent`.

        Args:
            kind: Work of one kind is expected to cost alike.
            reports_cost: The work spends out of our sight, and tells its cost when it ends.
        """
        return await self._wait(
            self._waiting_work, 0, lambda: self._admit_work(kind, reports_cost), ChildBudget.close
        )

    def child(self) -> "ChildBudget":
        """Return a child budget for work that starts at once. Each call still waits for room."""
        return ChildBudget(self, next(self._numbers), None, reports_cost=False)

    def _admit_work(self, kind: str, reports_cost: bool) -> "ChildBudget | None":
        costs, spent = self._work[kind, reports_cost], self.spent
        quoted = _LONG_REPLY if reports_cost and costs.total else 0.0
        if not any(each.in_flight for each in self._work.values()):
            self._check_room(spent, costs.mean)
        elif self.dollars < math.inf:
            likely = sum(each.in_flight * each.max_cost for each in self._work.values())
            if spent >= self.dollars or not _fits(spent + likely + costs.mean, self.dollars):
                return None
            growth = 1 if reports_cost else _METERED_GROWTH
            if costs.in_flight >= max(1, growth * costs.ended) and not costs.is_free:
                return None
            more = costs.worst_case(1, quoted) - costs.worst_case()
            if reports_cost and spent + self._worst_case() + more > self.dollars * _CEILING:
                return None
        costs.in_flight += 1
        costs.quoted += quoted
        return ChildBudget(self, next(self._numbers), costs, reports_cost, quoted)

    def _admit_call(self, quote: Quote, *, may_wait: bool) -> int | None:
        if self.calls_left < 1:
            if self._reserved and may_wait:  # A refusal would cancel the calls beside it.
                return None
            raise BudgetSpent(CALLS_REACHED)
        if self.dollars == math.inf:
            quote = quote._replace(dollars=0.0)
        if quote.dollars:
            costs = self._calls[quote.kind]
            quote = quote._replace(is_bound=quote.is_bound and costs.bounds_hold)
            if not (self._paying and may_wait):
                self._check_call(quote, costs)
            elif not self._has_room_beside_others(quote, costs):
                return None
            self._paying += 1
            if quote.is_bound:
                self._bounded += quote.dollars
            else:
                costs.in_flight += 1
                costs.quoted += quote.dollars
        self.calls_left -= 1
        ticket = next(self._numbers)
        self._reserved[ticket] = quote
        return ticket

    def _has_room_beside_others(self, quote: Quote, costs: _Costs) -> bool:
        spent = self.spent
        if _has_no_known_cost(costs):
            return False
        if quote.is_bound:
            return _fits(spent + self._worst_case() + quote.dollars, self.dollars)
        likely = self._bounded + sum(each.in_flight * each.mean for each in self._calls.values())
        more = costs.worst_case(1, quote.dollars) - costs.worst_case()
        return (
            costs.in_flight < max(1, costs.ended)
            and _fits(spent + likely + costs.mean, self.dollars)
            and _fits(spent + self._worst_case() + more, self.dollars * _CEILING)
        )

    def _worst_case(self) -> float:
        """Return the worst-case cost of everything in flight."""
        unseen = [costs for (_, reports_cost), costs in self._work.items() if reports_cost]
        return self._bounded + sum(each.worst_case() for each in (*self._calls.values(), *unseen))

    def _check_call(self, quote: Quote, costs: _Costs) -> None:
        if _has_no_known_cost(costs):
            raise BudgetSpent(NO_COSTS)
        spent = self.spent
        self._check_room(spent, min(costs.mean, quote.dollars) if quote.is_bound else costs.mean)
        if quote.is_bound and not _fits(spent + self._bounded + quote.dollars, self.dollars):
            raise CapReached(
                f"{self._reached}: the next call could cost "
                f"{money(quote.dollars)}, given its input and any `max_tokens`"
            )

    def _check_room(self, spent: float, cost: float) -> None:
        if spent >= self.dollars - _ROUNDING or not _fits(spent + cost, self.dollars):
            raise CapReached(self._reached)

    def _release(self, ticket: int, paid: Sequence[Usage] | None) -> float:
        """End a call and return the cost charged. `paid` is `None` if the call was not sent."""
        quote = self._reserved.pop(ticket)
        costs = self._calls[quote.kind]
        before = self.spent
        if quote.dollars:
            self._paying -= 1
            if quote.is_bound:
                self._bounded -= quote.dollars
            else:
                costs.in_flight -= 1
                costs.quoted -= quote.dollars
        costs.ended += paid is not None
        self.calls_left += paid is None
        for usage in paid or ():
            if usage.cost_usd is None and quote.is_bound:
                self._charged += quote.dollars
            elif usage.cost_usd is None:
                costs.unknown += bool(quote.dollars)
            else:
                costs.add(usage.cost_usd)
                # Some servers ignore `max_tokens`, or do not count thinking within it.
                costs.bounds_hold &= not quote.is_bound or _fits(usage.cost_usd, quote.dollars)
        return self.spent - before

    async def _wait(
        self,
        queue: list[_Waiter],
        rank: int,
        admit: Callable[[], T | None],
        undo: Callable[[T], None],
    ) -> T:
        with self._lock:
            if not queue and (admitted := admit()) is not None:
                return admitted
            waiter = _Waiter((rank, next(self._numbers)), admit)
            heapq.heappush(queue, waiter)
            self._wake()
        try:
            with off_the_clock():
                result: T = await asyncio.shield(asyncio.wrap_future(waiter.future))
        except asyncio.CancelledError:
            with self._lock:
                if not waiter.future.cancel() and not waiter.future.exception():
                    undo(waiter.future.result())  # The room came at the same moment.
                self._wake()
            raise
        return result

    def _wake(self) -> None:
        for queue in (self._waiting_calls, self._waiting_work):
            while queue:
                future = queue[0].future
                try:
                    if not future.cancelled():
                        if (admitted := queue[0].admit()) is None:
                            break
                        future.set_result(admitted)
                except BudgetSpent as refusal:
                    future.set_exception(refusal)
                heapq.heappop(queue)


class ChildBudget:
    """The share of a `Budget` for one piece of work. The oldest work's calls are admitted first."""

    def __init__(
        self,
        parent: Budget,
        rank: int,
        costs: _Costs | None,
        reports_cost: bool,
        quoted: float = 0.0,
    ) -> None:
        self.paid: list[Usage] = []
        """The usage of each call that was seen."""
        self.refusal: BudgetSpent | None = None
        """Set once a call is refused, even if the work's own code swallows the error."""
        self._parent = parent
        self._rank = rank
        self._costs = costs
        self._reports_cost = reports_cost
        self._quoted = quoted
        self._spent = 0.0

    async def reserve(self, quote: Quote) -> int:
        """Wait for room for a call and return the ticket to `release`, or raise `BudgetSpent`."""
        parent = self._parent
        try:
            if self._reports_cost:
                # The work has its room already, and a wait would count against its time limit.
                return self.reserve_now(quote)
            if (costs := self._costs) and costs.is_free is not False:
                with parent._lock:
                    costs.is_free = not quote.dollars
                    parent._wake()
            return await parent._wait(
                parent._waiting_calls,
                self._rank,
                lambda: parent._admit_call(quote, may_wait=True),
                lambda ticket: self.release(ticket, None),
            )
        except BudgetSpent as refusal:
            self.refusal = refusal
            raise

    def reserve_now(self, quote: Quote) -> int:
        """Return the ticket for a call that cannot wait for room, or raise `BudgetSpent`."""
        try:
            with self._parent._lock:
                ticket = self._parent._admit_call(quote, may_wait=False)
        except BudgetSpent as refusal:
            self.refusal = refusal
            raise
        assert ticket is not None
        return ticket

    def release(self, ticket: int, paid: Sequence[Usage] | None) -> None:
        """End a call. `paid` has a `Usage` for each attempt that may be billed."""
        with self._parent._lock:
            self.paid += paid or ()
            self._spent += self._parent._release(ticket, paid)
            self._parent._wake()

    def report(self, paid: Sequence[Usage]) -> None:
        """Charge the spending that the work reports, less the calls that were already seen."""
        with self._parent._lock:
            unknown = sum(usage.cost_usd is None for usage in paid) if self._reports_cost else 0
            told = sum(usage.cost_usd or 0.0 for usage in paid)
            told += unknown * (self._costs.mean if self._costs and self._costs.known else 0.0)
            unseen = max(0.0, told - self._spent)
            self._spent += unseen
            self._parent._charged += unseen
            self._parent.calls_left -= max(0, len(paid) - len(self.paid))
        # From here on its calls are a judge's, which are all seen.
        self._reports_cost = False

    def close(self, *, ran: bool = False) -> None:
        """End the work. The cost informs later estimates only if the work `ran` to the end."""
        with self._parent._lock:
            if costs := self._costs:
                self._costs = None
                costs.in_flight -= 1
                costs.quoted -= self._quoted
                costs.ended += ran
                if ran:
                    costs.add(self._spent)
            self._parent._wake()


def _fits(dollars: float, cap: float) -> bool:
    return dollars <= cap + _ROUNDING


def _has_no_known_cost(costs: _Costs) -> bool:
    return not costs.known and costs.unknown >= _MAX_UNPRICED_CALLS
