"""What the runner hands to judges and embedders, so that no reply is paid for twice."""

from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from fairtrial.core.usage import Usage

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
