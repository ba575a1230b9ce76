"""What the runner hands to judges and embedders, so that no reply is paid for twice."""

from typing import Protocol, runtime_checkable

from fairtrial.core.usage import Usage


@runtime_checkable
class ReplyCache(Protocol):
    def get(self, key: str) -> str | None:
        """The reply kept under this key, if any."""

    async def put(self, replies: dict[str, str], spent: Usage) -> None:
        """Record one paid call, and keep what it gave by key. Returns once that is committed.

        Pass no replies for a call that was paid for and gave nothing usable.
        """
