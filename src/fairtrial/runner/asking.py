"""Put many questions to a model outside a run, with a budget, progress and a clean stop."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fairtrial.clients.judges import lasting_fingerprint, members_of, name_of_judge
from fairtrial.clients.prices import with_cost
from fairtrial.core.base import Frozen
from fairtrial.core.budget import Budget, BudgetSpent
from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.errors import AccessDenied, InputError, Unavailable
from fairtrial.core.numbers import count_of, money
from fairtrial.core.usage import Replies, ReplyCache, Usage, total_usage
from fairtrial.metrics.ask import ask
from fairtrial.metrics.definition import SCORE_SINK, EvalContext, ScoreSink
from fairtrial.runner.standalone import standalone_context
from fairtrial.store.replies import StoredReplies

T = TypeVar("T")


class Spent(Frozen):
    """What this invocation asked of the model."""

    calls: int = 0
    cached: int = 0
    """The replies that came from the cache, and cost nothing."""
    cost_usd: float | None = 0.0

    def text(self, noun: str) -> str:
        """Return the calls and their cost in one line. `noun` is what a call is called."""
        facts = [count_of(self.calls, noun)]
        if self.calls:
            facts.append("cost unknown" if self.cost_usd is None else money(self.cost_usd))
        if self.cached:
            facts.append(f"{self.cached:,} from the cache")
        return " · ".join(facts)


Watcher = Callable[[str, int, int, Spent], None]
"""Takes the stage's name, the items that are done, their total, and what was spent so far."""


class Judging(NamedTuple):
    """A judge, and the terms on which it is asked."""

    judge: Any
    """Settings, or the user's own object."""
    folder: Path
    store: Path
    concurrency: int
    max_cost: float | None
    dry_run: bool
    progress: Watcher | None

    def check(self) -> None:
        """Raise `InputError` for a cap or a concurrency that makes no sense."""
        if self.max_cost is not None and not 0 <= self.max_cost < math.inf:
            raise InputError(
                f"--max-cost is {self.max_cost}. Give an amount in dollars, such as 2."
            )
        if self.concurrency < 1:
            raise InputError(f"--concurrency is {self.concurrency}. Give 1 or more.")


class NotCached(Exception):
    """In a dry run, a question would have taken a call."""


class _OnlyCached(NamedTuple):
    """A `ReplyCache` that ends a question before the call, if the reply is not cached."""

    cache: ReplyCache

    def looking_up(self, keys: Sequence[str]) -> AbstractAsyncContextManager[Replies]:
        @asynccontextmanager
        async def found() -> AsyncIterator[Replies]:
            async with self.cache.looking_up(keys) as replies:
                if not replies:
                    raise NotCached
                yield replies

        return found()


@dataclass(slots=True)
class Session:
    ctx: EvalContext
    terms: Judging
    replies: StoredReplies
    stopped: str | None = None
    """Set when the budget or an outage ends the work. No question is begun after that."""
    _paid: Spent = field(default_factory=Spent)

    @property
    def judge_name(self) -> str:
        return name_of_judge(self.ctx.client)

    @property
    def calls_a_question(self) -> int:
        return len(members_of(self.ctx.client))

    @property
    def spent(self) -> Spent:
        return self._paid

    def price_of(self, calls: int, input_tokens: int, output_tokens: int) -> float | None:
        """Return what calls with these totals would cost, or `None` if that is not known."""
        client = self.ctx.client
        if getattr(client, "priced", None) is not True:
            return None
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
        price = getattr(self.terms.judge, "price", None)
        return with_cost(usage, getattr(client, "model", None), price, calls=calls or 1).cost_usd

    async def ask(
        self,
        prompt: Path,
        schema: type[T],
        material: dict[str, Any],
        told: dict[str, Any] | None = None,
        check: Callable[[T], Any] | None = None,
        draw: int = 0,
    ) -> T:
        """Ask one question as `ask` does, and count what the reply cost."""
        if self.terms.dry_run and not _is_cached(self.ctx):
            raise NotCached
        token = SCORE_SINK.set(sink := ScoreSink())
        try:
            return await ask(self.ctx, prompt, schema, material, told=told, check=check, draw=draw)
        finally:
            SCORE_SINK.reset(token)
            self._count(sink.spent, cached=bool(sink.replies) and not sink.spent)

    async def each(
        self,
        stage: str | None,
        items: Iterable[T],
        total: int,
        work: Callable[[T], Awaitable[None]],
    ) -> None:
        """Work on the items, a few at a time. Calls in flight finish even if the work stops.

        With no `stage`, the work reports its own progress.
        """
        waiting, done = iter(items), 0

        async def worker() -> None:
            nonlocal done
            while not self.stopped and (item := next(waiting, None)) is not None:
                try:
                    await work(item)
                except Unavailable as error:
                    if isinstance(error, AccessDenied) and not isinstance(error, BudgetSpent):
                        raise
                    self.stopped = self.stopped or str(error)
                    return
                done += 1
                self.report(stage, done, total)

        self.report(stage, done, total)
        await gather_or_cancel(worker() for _ in range(max(1, min(self.terms.concurrency, total))))

    def report(self, stage: str | None, done: int, total: int) -> None:
        if stage and self.terms.progress and total and not self.terms.dry_run:
            self.terms.progress(stage, done, total, self._paid)

    def _count(self, calls: list[Usage], *, cached: bool) -> None:
        so_far, cost = self._paid, total_usage(calls).cost_usd
        self._paid = Spent(
            calls=so_far.calls + len(calls),
            cached=so_far.cached + cached,
            cost_usd=None if cost is None or so_far.cost_usd is None else so_far.cost_usd + cost,
        )


@asynccontextmanager
async def open_session(terms: Judging, purpose: str, scope: str) -> AsyncIterator[Session]:
    """Open the judge. A command's replies are reused only for the same `purpose` and `scope`."""
    budget = Budget(terms.max_cost)
    async with standalone_context(
        terms.judge, terms.folder, terms.store, budget, purpose, concurrency=terms.concurrency
    ) as ctx:
        members = members_of(ctx.client)
        if budget.dollars < math.inf and any(getattr(m, "priced", 0) is not True for m in members):
            raise InputError(
                f"--max-cost cannot hold, since {name_of_judge(ctx.client)} reports no cost. "
                "Leave it out, or use a model with a price."
            )
        # An object with no fingerprint cannot be told from another, so it is asked afresh.
        if all(isinstance(getattr(member, "fingerprint", None), str) for member in members):
            ctx.cache_scope = f"{purpose} {scope}"
        replies: StoredReplies = ctx.cache
        if terms.dry_run:
            ctx.cache = _OnlyCached(replies)
        yield Session(ctx, terms, replies)


def _is_cached(ctx: EvalContext) -> bool:
    return ctx.cache_scope is not None or all(map(lasting_fingerprint, members_of(ctx.client)))
