"""Let a recording see the calls of our own clients, which lie below it and cannot import it."""

from collections.abc import Awaitable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from fairtrial.clients.chat import Reply, Request


class CallWatcher(Protocol):
    async def watch(self, model: str, request: "Request", call: Awaitable["Reply"]) -> "Reply":
        """Await the call, and note how it went."""


WATCHER: ContextVar[CallWatcher | None] = ContextVar("fairtrial_watcher", default=None)
