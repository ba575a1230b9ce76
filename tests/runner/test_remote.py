import asyncio

import pytest

from fairtrial.core.usage import Usage
from fairtrial.runner.remote import SingleFlight
from tests.support.judges import MemoryCache


@pytest.fixture
def replies():
    replies = SingleFlight()
    replies.cache = MemoryCache()
    return replies


async def waiting_claim(replies, holder, keys):
    task = asyncio.create_task(replies.claim(holder, keys))
    await asyncio.sleep(0.01)
    assert not task.done()
    return task


async def test_a_second_worker_waits_for_the_reply_that_the_first_is_asking_for(replies):
    assert await replies.claim("first", ["a"]) == {}
    second = await waiting_claim(replies, "second", ["a"])

    await replies.cache.put({"a": "yes"}, Usage())
    replies.release("first")

    assert await second == {"a": "yes"}


async def test_a_claim_that_brought_no_reply_passes_to_one_waiter_at_a_time(replies):
    await replies.claim("first", ["a"])
    second = await waiting_claim(replies, "second", ["a"])
    third = await waiting_claim(replies, "third", ["a"])

    replies.release("first")

    assert await second == {}
    await asyncio.sleep(0.01)
    assert not third.done()
    replies.release("second")
    assert await third == {}


async def test_a_waiter_holds_up_none_of_its_other_keys(replies):
    await replies.claim("first", ["a"])
    second = await waiting_claim(replies, "second", ["b", "a"])

    assert await asyncio.wait_for(replies.claim("third", ["b"]), 5) == {}

    second.cancel()


async def test_a_waiter_that_gave_up_takes_no_claim(replies):
    await replies.claim("first", ["a"])
    second = await waiting_claim(replies, "second", ["a"])

    replies.release("second")
    replies.release("first")
    await second

    assert await asyncio.wait_for(replies.claim("third", ["a"]), 5) == {}
