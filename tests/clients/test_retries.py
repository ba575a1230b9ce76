"""Calls that share a client slow down, stop and recover together."""

import asyncio

import pytest

from fairtrial.clients import retries
from fairtrial.clients.faults import QuotaSpent
from fairtrial.clients.retries import Limiter
from fairtrial.core.errors import AccessDenied, CallTimedOut, Unavailable
from tests.support.provider import Fault, Raw
from tests.support.provider_fixtures import client_of, question


async def ask_many(client, count):
    calls = (client.chat(question(f"{number} + 0")) for number in range(count))
    return await asyncio.gather(*calls, return_exceptions=True)


def texts(replies):
    return [getattr(reply, "text", reply) for reply in replies]


async def test_no_more_calls_are_in_flight_than_the_concurrency(provider):
    provider.latency_s = 0.1
    replies = await ask_many(client_of(provider, concurrency=4), 12)
    assert texts(replies) == [str(number) for number in range(12)]
    assert provider.stats()["peak_in_flight"] == 4


async def test_retry_after_is_honoured(provider):
    provider.retry_after = 0.4
    provider.script(Fault("rate-limit"))
    await client_of(provider).chat(question())
    first, second = provider.requests
    assert second.at - first.at >= 0.39


async def test_a_wait_of_an_hour_is_not_sat_out(provider):
    provider.retry_after, provider.faults = 3600, {"rate-limit": 1}
    errors = await ask_many(client_of(provider, concurrency=1), 5)
    assert all(type(error) is Unavailable and "3600s" in str(error) for error in errors)
    assert provider.stats()["requests"] == 1


async def test_a_run_of_429s_pauses_the_calls_that_have_not_begun(provider):
    provider.retry_after = 0.5
    provider.script(*[Fault("rate-limit")] * 3)
    replies = await ask_many(client_of(provider, concurrency=1), 6)
    assert texts(replies) == [str(number) for number in range(6)]
    assert provider.requests[3].at - provider.requests[2].at >= 0.49


async def test_concurrency_falls_to_what_the_provider_takes_and_then_recovers(provider):
    provider.capacity, provider.latency_s = 4, 0.02
    client = client_of(provider, concurrency=32, max_retries=10)
    assert texts(await ask_many(client, 200)) == [str(number) for number in range(200)]
    assert provider.stats()["faults"]["rate-limit"] < 100

    provider.capacity = None
    await ask_many(client, 100)
    provider.latency_s = 0.5
    await ask_many(client, 32)
    assert provider.stats()["peak_in_flight"] == 32


async def test_requests_a_minute_are_spaced_evenly(provider):
    loop = asyncio.get_running_loop()
    client = client_of(provider, requests_per_minute=600)
    await client.chat(question())
    started = loop.time()
    await ask_many(client, 6)
    assert loop.time() - started >= 0.49


async def test_after_a_bad_key_queued_calls_fail_without_being_sent(provider):
    provider.faults = {"unauthorized": 1}
    errors = await ask_many(client_of(provider, concurrency=2), 500)
    assert {(type(error), str(error)) for error in errors} == {(AccessDenied, str(errors[0]))}
    assert provider.stats()["requests"] <= 2


@pytest.mark.timeout(60)
async def test_a_spent_quota_wakes_calls_that_wait_to_retry(provider):
    provider.script(Raw(503, "", {"Retry-After": 100}), Fault("quota"))
    errors = await ask_many(client_of(provider, concurrency=1), 2)
    assert [type(error) for error in errors] == [QuotaSpent, QuotaSpent]


async def test_a_denial_is_not_remembered_for_ever(provider, monkeypatch):
    monkeypatch.setattr(retries, "DENIED_SECONDS", 0.01)
    provider.script(Fault("quota"))
    client = client_of(provider)
    with pytest.raises(AccessDenied):
        await client.chat(question())
    await asyncio.sleep(0.05)
    assert (await client.chat(question("1 + 2"))).text == "3"


async def test_a_provider_that_is_down_gets_one_attempt_a_call_until_it_is_back(provider):
    provider.faults = {"server-error": 1}
    client = client_of(provider, max_retries=3)
    for _ in range(25):
        with pytest.raises(Unavailable):
            await client.chat(question())
    assert provider.stats()["requests"] == 5 * 4 + 20

    provider.faults = {}
    provider.script("back", Fault("server-error"), "and retried")
    assert (await client.chat(question())).text == "back"
    assert (await client.chat(question())).text == "and retried"


async def test_a_provider_that_is_down_and_asks_for_a_wait_is_left_alone(provider):
    provider.faults = {"rate-limit": 1}
    client = client_of(provider, max_retries=0, concurrency=1)
    await ask_many(client, 5)
    provider.retry_after = 100
    errors = await ask_many(client, 1000)
    assert {type(error) for error in errors} == {Unavailable}
    assert provider.stats()["requests"] == 6


async def test_back_off_doubles_up_to_a_bound_with_jitter(monkeypatch):
    waits = []

    async def note(self, seconds):
        waits.append(seconds)

    async def fail():
        raise retries.RetryableError("down")

    monkeypatch.setattr(Limiter, "sleep", note)
    with pytest.raises(Unavailable):
        await retries.Retries("m", timeout=1, max_retries=8, concurrency=1).run(fail)
    ceilings = [0.5, 1, 2, 4, 8, 16, 16, 16]
    assert all(0.7 * most <= wait <= most for wait, most in zip(waits, ceilings, strict=True))
    assert len(set(waits[-3:])) == 3


@pytest.mark.timeout(60)
async def test_cancelled_calls_give_their_slots_back(provider):
    provider.faults = {"stall": 1}
    client = client_of(provider, concurrency=2)
    for sent in (2, 4, 6):
        calls = asyncio.ensure_future(ask_many(client, 5))
        while provider.stats()["requests"] < sent:
            await asyncio.sleep(0.01)
        calls.cancel()
        await asyncio.wait([calls])
    provider.faults = {}
    assert texts(await ask_many(client, 3)) == ["0", "1", "2"]


async def test_a_provider_that_is_silent_to_everybody_is_unavailable(provider):
    provider.faults = {"stall": 1}
    errors = await ask_many(client_of(provider, concurrency=8, timeout=1), 100)
    assert {type(error) for error in errors} == {Unavailable}
    assert provider.stats()["requests"] < 100
    assert any("raise `timeout`" in str(error) for error in errors)


async def test_slow_cases_time_out_while_others_are_answered(provider):
    provider.reply = lambda request: Fault("stall") if request.prompt < "6" else "done"
    replies = await ask_many(client_of(provider, timeout=2), 8)
    assert [type(reply) for reply in replies[:6]] == [CallTimedOut] * 6
    assert texts(replies[6:]) == ["done", "done"]
