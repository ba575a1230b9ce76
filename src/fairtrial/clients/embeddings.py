"""The embedder protocol, and the chunking and pooling that embedders share."""

import math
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


def split_text(text: str, most_bytes: int) -> list[str]:
    """Split a text into pieces of at most `most_bytes`, at white space where there is any.

    Only pieces that are blank are left out. No token is shorter than a byte, so a piece fits a
    window of that many tokens in any language.
    """
    pieces, start = [], 0
    while start < len(text):
        piece = text[start : start + most_bytes].encode()[:most_bytes].decode(errors="ignore")
        if start + len(piece) < len(text):
            gap = max(piece.rfind(" "), piece.rfind("\n"))
            piece = piece[: gap + 1] if gap > len(piece) // 2 else piece
        pieces.append(piece)
        start += len(piece)
    return [piece for piece in pieces if not piece.isspace()]


def pooled(vectors: Sequence[Vector], weights: Sequence[float]) -> Vector:
    """Return the vectors' weighted mean, scaled to length 1. A lone vector is unchanged."""
    if len(vectors) == 1:
        return list(vectors[0])
    scales = [w / (math.hypot(*v) or 1) for v, w in zip(vectors, weights, strict=True)]
    total = [
        sum(scale * value for scale, value in zip(scales, values, strict=True))
        for values in zip(*vectors, strict=True)
    ]
    length = math.hypot(*total) or 1
    return [value / length for value in total]
