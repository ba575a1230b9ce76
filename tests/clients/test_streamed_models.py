"""A model with `stream: true` gives what it gives without, and the time of its first token."""

import pytest

from fairtrial.clients.chat import ChatMessage, Request, Tool
from fairtrial.clients.middleware import Meter, watching
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import EmbedderSettings, ModelSettings
from fairtrial.core.errors import AccessDenied, CallTimedOut, InputError, Unavailable
from tests.support.agents.playing import opened, played
from tests.support.provider import BAD_STREAMS, Fault, Raw, Say
from tests.support.provider_fixtures import client_of, question
from tests.support.provider_streams import Streamed, sse

MODELS = ["openai/m", "openai-responses/m", "anthropic/m", "gemini/m", "ollama/m"]
TOOLS = [Tool("add", "Adds.", {"type": "object"})]


def essentials(reply):
    calls = [(call.name, call.arguments) for call in reply.tool_requests]
    return reply.text, reply.stop, reply.usage, calls


@pytest.mark.parametrize("model", MODELS)
async def test_a_streamed_reply_is_the_whole_reply(provider, model):
    price = {"input": 1, "output": 2}
    whole, streaming = (client_of(provider, model, stream=s, price=price) for s in (False, True))
    said = Say("Let me add.", tools=[("add", {"a": 1}), ("add", {"a": 2})])
    for reply in (said, "Three.", *map(Fault, ("length", "refusal", "no-usage", "null-content"))):
        provider.script(reply, reply)
        expected = await whole.chat(question(tools=TOOLS))
        got = await streaming.chat(question(tools=TOOLS))
        assert essentials(got) == essentials(expected)
        assert expected.first_token_ms is None


@pytest.mark.parametrize("model", MODELS[1:4])
async def test_signed_thinking_goes_back_with_a_tools_result(provider, model):
    client = client_of(provider, model, stream=True)
    provider.script(Say("Adding.", tools=[("add", {"a": 1})]))
    first = await client.chat(question(tools=TOOLS))
    result = ChatMessage("tool", "1", answers=first.tool_requests[0])
    await client.chat(Request([*question().messages, first.as_message(), result], tools=TOOLS))
    assert ("c2VjcmV0" if "responses" in model else "c2lnbmVk") in str(provider.requests[1].body)


@pytest.mark.parametrize("model", MODELS)
async def test_opening_events_are_not_the_first_token(provider, model):
    provider.first_token_s, provider.token_gap_s = 0.05, 0.002
    reply = await client_of(provider, model, stream=True).chat(question("a b"))
    assert 45 <= reply.first_token_ms <= reply.duration_ms


@pytest.mark.parametrize("fault", [*BAD_STREAMS[:3], "truncated-json", "html-200"])
@pytest.mark.parametrize("model", MODELS)
async def test_a_broken_stream_is_retried_and_never_an_answer(provider, model, fault):
    client = client_of(provider, model, stream=True, max_retries=1)
    provider.script(*[Fault(fault)] * 3)
    with pytest.raises(Unavailable):
        await client.chat(question("a b c d"))
    reply = await client.chat(question("a b c d"))
    assert (reply.text, len(reply.failures)) == ("a b c d", 1)


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("fault", BAD_STREAMS[:3])
async def test_a_broken_stream_is_a_call_of_unknown_cost(provider, fault, retries):
    provider.script(Fault(fault))
    settings = {"model": "openai/m", "base_url": provider.url, "stream": True}
    with watching(meter := Meter()):
        trace = await played(settings | {"max_retries": retries}, "a b c d")
    expected = [None, 4][: retries + 1]
    assert [call.usage.input_tokens for call in trace.model_calls] == expected
    assert [usage.input_tokens for usage in reversed(meter.paid)] == expected


async def test_the_timeout_is_for_the_whole_stream(provider):
    provider.script(Fault("stream-stall"))
    with pytest.raises(CallTimedOut):
        await client_of(provider, stream=True, timeout=0.2, max_retries=0).chat(question())


async def test_an_error_in_a_stream_means_what_it_means_outside(provider):
    provider.script(Streamed([sse({"error": {"code": "insufficient_quota", "message": "No"}})]))
    with pytest.raises(AccessDenied, match="quota"):
        await client_of(provider, stream=True).chat(question())


async def test_what_a_server_rejects_is_left_out(provider):
    client = client_of(provider, stream=True)
    rejections = ("Extra inputs are not permitted: stream_options", "No json_schema here")
    provider.script(*(Raw(400, {"error": {"message": said}}) for said in rejections))
    reply = await client.chat(question(schema={"type": "object"}))
    last = provider.requests[-1].body
    assert (reply.text, reply.usage.input_tokens) == ("3", None)
    assert (last["stream"], last["response_format"]) == (True, {"type": "json_object"})
    assert ["stream_options" in each.body for each in provider.requests] == [True, False, False]


async def test_a_server_that_does_not_stream_has_no_first_token(provider):
    provider.script(Raw(200, {"choices": [{"message": {"content": "Whole"}}]}))
    reply = await client_of(provider, stream=True).chat(question())
    assert (reply.text, reply.first_token_ms) == ("Whole", None)


async def test_the_gateway_streams(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    client = ModelClient(ModelSettings(model="gateway/openai-chat:gpt-4o", stream=True))
    provider.first_token_s = 0.05
    provider.script(*map(Fault, BAD_STREAMS[:3]), Say("a b", tools=[("add", {"a": 1})]))
    reply = await client.chat(question("a b c d", tools=TOOLS))
    await client.aclose()
    assert (reply.text, reply.stop, reply.usage.output_tokens) == ("a b", "tool_calls", 3)
    assert (len(reply.failures), reply.first_token_ms >= 45) == (3, True)


async def test_an_agents_trace_has_the_first_token_of_each_call(provider):
    def add(a: int) -> int:
        """Add one."""
        return a + 1

    target = {"model": "openai/m", "base_url": provider.url, "tools": [add]}
    provider.script(Say(tools=[("add", {"a": 1})]), "It is 2.")
    trace = await played(target | {"stream": True})
    first, second = (call.first_token_ms for call in trace.model_calls)
    assert (trace.answer, trace.tool_calls[0].result) == ("It is 2.", 2)
    assert (trace.first_token_ms, second > 0) == (first, True)
    assert (await played(target)).first_token_ms is None

    whole, streaming = opened(target), opened(target | {"stream": True})
    assert whole.fingerprint == streaming.fingerprint
    assert whole.cache_salt != streaming.cache_salt


@pytest.mark.parametrize("limit", [{"tokens": 5}, {"time": 0.2}])
async def test_a_trials_limits_hold_for_a_model_that_streams(provider, limit):
    provider.script(*[Say(tools=[("nothing", {})])] * 3, Fault("stream-stall"))
    target = {"model": "openai/m", "base_url": provider.url, "stream": True, "limits": limit}
    trace = await played(target, "a b c")
    assert trace.cut_short.flag == ("token_limit" if "tokens" in limit else "time_limit")


@pytest.mark.parametrize(
    ("model", "route"), [("claude-x", ":streamRawPredict"), ("gemini-x", "Content?alt=sse")]
)
async def test_vertex_has_routes_of_its_own_for_streams(provider, monkeypatch, model, route):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    reply = await client_of(provider, f"vertex/{model}", api_key="k", stream=True).chat(question())
    assert (reply.text, provider.requests[0].path.endswith(route)) == ("3", True)


def test_a_misplaced_stream_setting_is_an_error(provider):
    with pytest.raises(InputError, match="`stream: true` beside `model`"):
        client_of(provider, params={"stream": True})
    with pytest.raises(ValueError, match="does not stream"):
        EmbedderSettings(model="openai/e", stream=True)
