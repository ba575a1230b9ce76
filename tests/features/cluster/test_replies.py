import asyncio

import pytest

from fairtrial.core.usage import Usage
from fairtrial.features.cluster.replies import Desk
from tests.support.judges import MemoryCache


@pytest.fixture
def desk():
    return Desk(MemoryCache())


async def waiting_claim(desk, holder, keys):
    task = asyncio.create_task(desk.claim(holder, keys))
    await asyncio.sleep(0.01)
    assert not task.done()
    return task


async def test_a_second_worker_waits_for_the_reply_that_the_first_is_asking_for(desk):
    assert await desk.claim("first", ["a"]) == {}
    second = await waiting_claim(desk, "second", ["a"])

    await desk.cache.put({"a": "yes"}, Usage())
    desk.release("first")

    assert await second == {"a": "yes"}


async def test_a_claim_that_brought_no_reply_passes_to_one_waiter_at_a_time(desk):
    await desk.claim("first", ["a"])
    second = await waiting_claim(desk, "second", ["a"])
    third = await waiting_claim(desk, "third", ["a"])

    desk.release("first")

    assert await second == {}
    await asyncio.sleep(0.01)
    assert not third.done()
    desk.release("second")
    assert await third == {}


async def test_a_waiter_holds_up_none_of_its_other_keys(desk):
    await desk.claim("first", ["a"])
    second = await waiting_claim(desk, "second", ["b", "a"])

    assert await asyncio.wait_for(desk.claim("third", ["b"]), 5) == {}

    second.cancel()


async def test_a_waiter_that_gave_up_takes_no_claim(desk):
    await desk.claim("first", ["a"])
    second = await waiting_claim(desk, "second", ["a"])

    desk.release("second")
    desk.release("first")
    await second

    assert await asyncio.wait_for(desk.claim("third", ["a"]), 5) == {}
