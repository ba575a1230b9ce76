"""The gateway library, driven to the loopback provider through OpenAI's SDK."""

import asyncio

import pytest

from fairtrial.clients.chat import ChatMessage, ImagePart, Request, Tool
from fairtrial.clients.faults import TooLong
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import ModelSettings
from fairtrial.core.errors import AccessDenied, CallTimedOut, InputError, Unavailable
from tests.support.provider import Say
from tests.support.provider_fixtures import question

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}


@pytest.fixture
def gateway(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    return lambda **rest: ModelClient(ModelSettings(model="gateway/openai-chat:gpt-4o", **rest))


async def test_a_conversation_with_tools_an_image_and_a_schema(provider, gateway):
    client = gateway(params={"stop": "END", "max_tokens": 9})
    provider.script(Say(tools=[("f", {"a": 1})]), {"a": 2})
    tools = [Tool("f", "Does it.", SCHEMA)]
    history = [ChatMessage("system", "Be"), ChatMessage("user", ("Hi", ImagePart(data=b"png")))]
    first = await client.chat(Request(history, tools=tools))
    (call,) = first.tool_requests
    assert (first.stop, call.name, call.arguments) == ("tool_calls", "f", {"a": 1})
    assert first.usage.cost_usd == pytest.approx((2 * 2.5 + 1 * 10) / 1e6)

    history += [first.as_message(), ChatMessage("tool", "ok", answers=call)]
    second = await client.chat(Request(history, tools=tools, schema=SCHEMA))
    await client.aclose()
    body = provider.requests[1].body
    assert (second.text, second.stop) == ('{"a": 2}', "done")
    assert [m["role"] for m in body["messages"]] == ["system", "user", "assistant", "tool"]
    assert body["messages"][1]["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"
    assert (body["stop"], body["response_format"]["type"]) == (["END"], "json_schema")


@pytest.mark.parametrize(
    ("fault", "error", "sent"),
    [
        ("rate-limit", Unavailable, 2),
        ("server-error", Unavailable, 2),
        ("reset", Unavailable, 2),
        ("html-200", Unavailable, 2),
        ("truncated-json", Unavailable, 2),
        ("empty-choices", Unavailable, 2),
        ("quota", AccessDenied, 1),
        ("unauthorized", AccessDenied, 1),
        ("context-length", TooLong, 1),
    ],
)
async def test_faults_mean_the_same_as_on_our_own_routes(provider, gateway, fault, error, sent):
    provider.faults = {fault: 1}
    with pytest.raises(error) as raised:
        await gateway(max_retries=1).chat(question())
    assert (raised.type, provider.stats()["requests"]) == (error, sent)


async def test_silence_is_a_timeout(provider, gateway):
    provider.faults = {"stall": 1}
    with pytest.raises(CallTimedOut):
        await gateway(timeout=0.3).chat(question())


@pytest.mark.parametrize(
    ("fault", "stop"),
    [("null-content", "done"), ("refusal", "refused"), ("length", "cut_off"), ("no-usage", "done")],
)
async def test_a_poor_reply_is_still_the_answer(provider, gateway, fault, stop):
    provider.faults = {fault: 1}
    reply = await gateway().chat(question())
    assert reply.stop == stop
    assert (reply.usage.cost_usd is None) == (fault == "no-usage")


def test_it_serves_loop_after_loop(gateway):
    client = gateway(max_retries=0)
    assert [asyncio.run(client.chat(question("1 + 2"))).text for _ in range(2)] == ["3", "3"]


@pytest.mark.parametrize("model", ["gateway/nobody:m", "gateway/groq", "gateway/openai-chat:m"])
def test_an_unknown_provider_or_a_missing_key_is_named_before_any_call(provider, model):
    with pytest.raises(InputError, match=model):
        ModelClient(ModelSettings(model=model))
