"""Count tokens and money, and define the cache in which each paid call is recorded."""

from collections.abc import Awaitable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from fairtrial.core.base import Frozen


class Usage(Frozen):
    """The tokens and dollars that calls spent. `None` means unknown, never zero.

    `input_tokens` includes the two cache counts, and `output_tokens` includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None

    def __eq__(self, other: object) -> bool:
        """Compare faster than pydantic does. Storing a call compares its usage with the default."""
        return type(other) is type(self) and vars(other) == vars(self)


UNKNOWN_USAGE = Usage.model_construct()


def total_usage(parts: Iterable[Usage]) -> Usage:
    """Add up usages. A count is unknown if any part lacks the count; no parts add up to zero."""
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
    """Running totals of calls, with the number whose tokens or cost are unknown."""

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
        """Return the fields in the order of the store's columns."""
        return tuple(getattr(self, name) for name in self.__match_args__)


Replies = dict[str, str]
"""Replies' texts, by the keys of their requests."""


class ReplyCache(Protocol):
    def looking_up(self, keys: Sequence[str]) -> AbstractAsyncContextManager[Replies]:
        """Return a context that gives the cached replies. Fetch missing replies inside the block.

        If several workers share the cache, a worker that wants the same keys waits until then.
        """

    def put(self, replies: Replies, spent: Usage) -> Awaitable[None]:
        """Record a paid call and cache the replies. Await the result to wait for the commit.

        Pass no replies for a call that was paid for and gave nothing usable.
        """
