"""What an embedder is, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fairtrial.core.usage import Usage

Vector = list[float]


@dataclass(frozen=True, slots=True)
class Embeddings:
    embeddings: list[Vector]
    """One for each text, in order."""
    usage: Usage


class Embedder(Protocol):
    fingerprint: str

    @property
    def priced(self) -> bool: ...

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        """Raises `CallFailed`, `CallTimedOut`, `Unavailable` or `AccessDenied`."""

    async def embed_one(self, text: str) -> Vector: ...

    async def aclose(self) -> None: ...
