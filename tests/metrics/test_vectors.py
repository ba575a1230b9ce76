import asyncio
import math
from types import SimpleNamespace
from unittest.mock import AsyncMock

import numpy as np
import pytest

from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.usage import Usage
from fairtrial.metrics.definition import EvalContext
from fairtrial.metrics.vectors import cosine, embed
from tests.support.judges import FakeEmbedder, MemoryCache, taking_notes


def giving(result, **settings):
    embedder = SimpleNamespace(embed=AsyncMock(return_value=result), fingerprint="f")
    return EvalContext(embedder=embedder, **settings)


def test_cosine_of_a_worked_example():
    assert cosine([3, 4], [4, 3]) == pytest.approx(24 / 25)
    assert cosine([1, 0], [-2, 0]) == -1


async def test_only_texts_that_the_cache_lacks_are_sent_once_each():
    embedder = FakeEmbedder({"a": [1, 0], "b": [0, 0.1], "c": [1, 1]})
    ctx = EvalContext(embedder=embedder, cache=MemoryCache())
    assert await embed(ctx, ["a", "b", "a"]) == [[1, 0], [0, 0.1], [1, 0]]
    assert await embed(ctx, ["c", "b"]) == [[1, 1], [0, 0.1]]
    assert embedder.calls == [["a", "b"], ["c"]]


async def test_many_texts_go_in_batches_and_keep_their_order():
    vectors = {str(number): [number, 1] for number in range(200)}
    ctx = EvalContext(embedder=FakeEmbedder(vectors))
    assert await embed(ctx, list(vectors)) == list(vectors.values())
    assert list(map(len, ctx.embedder.calls)) == [96, 96, 8]


async def test_the_same_request_in_flight_is_sent_once():
    ctx = EvalContext(embedder=FakeEmbedder(default=[1]))
    await asyncio.gather(embed(ctx, ["a"]), embed(ctx, ["a"]))
    assert ctx.embedder.calls == [["a"]]


async def test_an_object_with_embeddings_serves_and_its_usage_is_recorded():
    spent = Usage(input_tokens=3)
    ctx = giving(SimpleNamespace(embeddings=np.array([[1, 2]]), usage=spent), cache=MemoryCache())
    with taking_notes() as notes:
        assert await embed(ctx, ["a"]) == [[1, 2]]
    assert notes.spent == ctx.cache.spent == [spent]


@pytest.mark.parametrize(
    "result", [None, [[1]], [[1], [1, 2]], [[1], [0]], [[1], [math.nan]], [[], []], [1.0, 2.0]]
)
async def test_unusable_vectors_are_an_error_and_are_not_cached(result):
    ctx = giving(result, cache=MemoryCache())
    with pytest.raises(CallFailed):
        await embed(ctx, ["a", "b"])
    assert (ctx.cache.replies, len(ctx.cache.spent)) == ({}, 1)


async def test_a_missing_embedder_is_named():
    with pytest.raises(InputError, match="needs an embedder"):
        await embed(EvalContext(), ["a"])
