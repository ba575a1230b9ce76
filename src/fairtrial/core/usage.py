"""Tokens and money spent."""

from collections.abc import Awaitable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from fairtrial.core.base import Frozen


class Usage(Frozen):
    """What calls spent. `None` is unknown, never zero.

    `input_tokens` includes the two cache counts, and `output_tokens` includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None


UNKNOWN_USAGE = Usage.model_construct()


def total_usage(parts: Iterable[Usage]) -> Usage:
    """The sum, in which a count that any part lacks is unknown. No parts at all spent nothing."""
    usages = list(parts)
    if len(usages) == 1:
        return usages[0]
    totals = {}
    for name in Usage.model_fields:
        counts = [getattr(usage, name) for usage in usages]
        totals[name] = None if None in counts else sum(counts)
    return Usage.model_validate(totals)


CostCategory = Literal["target", "judge"]


@dataclass(slots=True)
class Spending:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    unknown_tokens: int = 0
    unknown_cost: int = 0

    def add(self, usage: Usage) -> None:
        self.calls += 1
        self.input_tokens += usage.input_tokens or 0
        self.output_tokens += usage.output_tokens or 0
        self.cost_usd += usage.cost_usd or 0.0
        self.unknown_tokens += usage.input_tokens is None or usage.output_tokens is None
        self.unknown_cost += usage.cost_usd is None

    def counts(self) -> tuple[float, ...]:
        """Its fields in order, which is that of the store's columns."""
        return tuple(getattr(self, name) for name in self.__match_args__)


Replies = dict[str, str]
"""Replies' texts, by the keys of their requests."""


class ReplyCache(Protocol):
    def looking_up(self, keys: Sequence[str]) -> AbstractAsyncContextManager[Replies]:
        """Gives the replies that are kept under these keys. Ask for the others within the block.

        Where several workers share the cache, one that wants the same waits for the block to end.
        """

    def put(self, replies: Replies, spent: Usage) -> Awaitable[None]:
        """Record one paid call, and keep what it gave. Await the result for its commit.

        Pass no replies for a call that was paid for and gave nothing usable.
        """
