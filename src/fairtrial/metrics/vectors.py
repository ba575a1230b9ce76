"""Embed texts for metrics, through the cache, and compare the vectors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from fairtrial.clients.embeddings import Vector
from fairtrial.core.concurrency import call, gather_or_cancel
from fairtrial.core.errors import CallError, CallFailed, InputError
from fairtrial.core.jsontext import content_hash, from_json, to_json
from fairtrial.core.usage import Usage
from fairtrial.metrics.definition import EvalContext, ScoreSink
from fairtrial.metrics.judging.calls import (
    looking_up,
    record_call,
    record_unfinished_attempts,
    single_flight,
)

# Every provider takes this many texts in one call.
_BATCH = 96


def require_embedder(ctx: EvalContext | None, asker: str) -> None:
    if ctx is None or not callable(getattr(ctx.embedder, "embed", None)):
        raise InputError(
            f"{asker} needs an embedder. Pass EvalContext(embedder=...), with an object that has "
            'embed(texts), or give the suite an "embedder".'
        )


async def embed(ctx: EvalContext, texts: Sequence[str]) -> list[Vector]:
    """Return a vector for each text, in order. Only uncached texts are sent, once each."""
    require_embedder(ctx, "this metric")
    by_key = {key: text for text in texts if (key := _key(ctx, text))}
    async with looking_up(ctx.cache, list(by_key)) as found:
        vectors: dict[str, Vector] = {by_key[key]: from_json(text) for key, text in found.items()}
        missing = [text for text in dict.fromkeys(texts) if text not in vectors]
        batches = [tuple(missing[at : at + _BATCH]) for at in range(0, len(missing), _BATCH)]
        for fetched in await gather_or_cancel(
            single_flight(
                (id(ctx.embedder), id(ctx.cache), batch), functools.partial(_fetch, ctx, batch)
            )
            for batch in batches
        ):
            vectors |= fetched
    return [vectors[text] for text in texts]


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    """Return the cosine similarity, from −1 to 1. Raises `CallFailed` for unusable vectors."""
    if len(one) != len(other):
        raise CallFailed(f"the embedder gave vectors of {len(one)} and of {len(other)} numbers")
    lengths = math.hypot(*one) * math.hypot(*other)
    if not 0 < lengths < math.inf:
        raise CallFailed("the embedder gave a vector that is all zeros, or not finite")
    product = math.fsum(a * b for a, b in zip(one, other, strict=True))
    return max(-1.0, min(1.0, product / lengths))


def _key(ctx: EvalContext, text: str) -> str | None:
    """Return a text's cache key, or `None` without a cache or an embedder's fingerprint."""
    identity = getattr(ctx.embedder, "fingerprint", None)
    if ctx.cache is None or not isinstance(identity, str):
        return None
    return content_hash(to_json(["embedder", identity, text]).encode())


async def _fetch(ctx: EvalContext, texts: tuple[str, ...], sink: ScoreSink) -> dict[str, Vector]:
    try:
        result = await call(ctx.embedder.embed, list(texts))
    except CallError as error:
        await record_unfinished_attempts(sink, ctx.cache, error)
        raise
    usage = getattr(result, "usage", None)
    to_cache: dict[str, str] = {}
    try:
        vectors = dict(zip(texts, _vectors_in(result, len(texts)), strict=True))
        to_cache = {key: to_json(v) for text, v in vectors.items() if (key := _key(ctx, text))}
        return vectors
    finally:
        await record_call(sink, ctx.cache, to_cache, usage if isinstance(usage, Usage) else Usage())


def _vectors_in(result: Any, count: int) -> list[Vector]:
    try:
        vectors = [list(map(float, vector)) for vector in getattr(result, "embeddings", result)]
    except (TypeError, ValueError):
        raise CallFailed("the embedder's reply is not a list of vectors") from None
    if len(vectors) != count:
        raise CallFailed(f"the embedder gave {len(vectors)} vectors for {count} texts")
    for vector in vectors:
        cosine(vector, vectors[0])  # So that an unusable vector is never cached.
    return vectors
