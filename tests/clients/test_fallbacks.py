"""What we add to a request is taken back when a server rejects it, or the user says null."""

import asyncio

import pytest
from pydantic_ai.profiles.anthropic import anthropic_model_profile

from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.clients.faults import TooLong
from fairtrial.core.errors import CallFailed
from tests.support.provider import Raw
from tests.support.provider_fixtures import client_of, question

SCHEMA = {"type": "object", "properties": {"verdict": {"type": "string"}}}
SAMPLING = {"params": {"temperature": 0, "max_tokens": 100}}
OPTIONAL = SAMPLING | {"optional_params": ["temperature", "max_tokens"]}


def rejection(message, status=400):
    return Raw(status, {"error": {"message": message}})


def sent(provider, name):
    return [request.body.get(name) for request in provider.requests]


def format_of(request):
    return request.body.get("response_format", {}).get("type")


@pytest.mark.parametrize(
    "rejected",
    [
        rejection("This response_format type is unavailable now"),
        rejection("response_format.type `json_schema` is unavailable now at line 1", 422),
    ],
)
async def test_a_rejected_schema_falls_back_to_json_mode_for_good(provider, rejected):
    provider.reply = lambda request: rejected if format_of(request) == "json_schema" else "{}"
    client = client_of(provider)
    replies = await asyncio.gather(*(client.chat(question(schema=SCHEMA)) for _ in range(32)))
    assert {reply.text for reply in replies} == {"{}"}

    provider.requests.clear()
    await client.chat(question(schema=SCHEMA))
    (request,) = provider.requests
    assert format_of(request) == "json_object"
    assert "JSON" in request.messages[0]["content"]
    assert "verdict" in request.messages[0]["content"]


async def test_a_server_with_no_json_mode_gets_no_format_and_the_judges_own_prompt(provider):
    rejected = rejection("The response_format parameter is unsupported at the moment.")
    provider.reply = lambda request: rejected if format_of(request) else "{}"
    request = Request([ChatMessage("system", "Reply in JSON"), *question().messages], schema=SCHEMA)
    client = client_of(provider)
    for _ in range(2):
        await client.chat(request)
    assert [*map(format_of, provider.requests)] == ["json_schema", "json_object", None, None]
    assert len(provider.requests[-1].messages) == 2


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "The prompt was filtered."),
        ({"response_format": {"type": "json_object"}}, "response_format is unsupported"),
        ({"temperature": 0}, "'temperature' is not supported with this model."),
    ],
)
async def test_what_the_user_asked_for_is_never_taken_back(provider, params, message):
    provider.reply = rejection(message)
    with pytest.raises(CallFailed, match=message):
        await client_of(provider, params=params).chat(question(schema=SCHEMA))
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("model", "params", "gone"),
    [
        ("openai/m", {"response_format": None}, "response_format"),
        ("zai/m", {"response_format": None}, "response_format"),
        ("openai/gpt-x", {"max_tokens": 50, "max_completion_tokens": None}, "max_"),
        ("openai-responses/m", {"response_format": None}, "format"),
        ("openai-responses/m", {"text": {"format": None}}, "format"),
        ("openai-responses/m", {"store": None}, "store"),
        ("anthropic/m", {"output_config": None}, "output_config"),
        ("anthropic/m", {"max_tokens": None, "stop": None}, "max_tokens"),
        ("gemini/m", {"response_json_schema": None, "max_tokens": None}, "responseJsonSchema"),
        ("ollama/m", {"format": None, "max_tokens": None, "seed": None}, "format"),
    ],
)
async def test_null_removes_a_parameter_that_we_add(provider, model, params, gone):
    await client_of(provider, model, params=params).chat(question(schema=SCHEMA))
    body = str(provider.requests[0].body)
    assert gone not in body
    assert "None" not in body


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-4-6", "claude-opus-5-5"])
@pytest.mark.parametrize("params", [{}, {"max_tokens": None}])
async def test_claude_may_write_as_much_as_it_can(provider, model, params):
    await client_of(provider, model, params=params).chat(question())
    most = anthropic_model_profile(model)["anthropic_max_output_tokens"]
    assert sent(provider, "max_tokens") == [most]


async def test_a_model_with_a_lower_limit_gets_that_from_then_on(provider):
    rejected = rejection("max_tokens: N > 32000, which is the maximum allowed number")
    provider.reply = lambda request: rejected if request.body["max_tokens"] > 32_000 else "Hi"
    client = client_of(provider, "claude-x")
    for _ in range(2):
        await client.chat(question())
    assert sent(provider, "max_tokens") == [128_000, 64_000, 32_000, 32_000]


async def test_one_long_prompt_does_not_lower_the_limit_for_the_others(provider):
    message = "input length and `max_tokens` exceed context limit: 100000 + 128000 > 200000"
    provider.script(rejection(message))
    client = client_of(provider, "claude-x")
    for _ in range(2):
        await client.chat(question())
    assert sent(provider, "max_tokens") == [128_000, 64_000, 128_000]


async def test_a_prompt_that_fits_with_no_limit_is_too_long(provider):
    provider.reply = rejection("maximum context length is 9 tokens. You requested 5 output tokens")
    with pytest.raises(TooLong):
        await client_of(provider, "claude-x").chat(question())


async def test_a_model_that_rejects_sampling_is_spared_the_cap_too(provider):
    provider.script(rejection("`temperature` is deprecated for this model."))
    client = client_of(provider, "claude-x", **OPTIONAL)
    for _ in range(2):
        await client.chat(question())
    assert sent(provider, "temperature") == [0, None, None]
    assert sent(provider, "max_tokens") == [100, 128_000, 128_000]


def cut_off(text, reasoning):
    usage = {"prompt_tokens": 3, "completion_tokens": 100}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    choice = {"message": {"content": text}, "finish_reason": "length"}
    return Raw(200, {"choices": [choice], "usage": usage})


async def test_a_model_that_thinks_through_an_optional_cap_is_asked_again_and_both_are_paid(
    provider,
):
    provider.script(cut_off("The ans", reasoning=98))
    client = client_of(provider, price={"input": 0, "output": 1e6}, **OPTIONAL)
    first, second = await client.chat(question()), await client.chat(question())
    assert (first.text, first.usage.cost_usd, second.usage.cost_usd) == ("3", 101, 1)
    assert sent(provider, "max_tokens") == [100, None, None]
    assert sent(provider, "temperature") == [0, 0, 0]


@pytest.mark.parametrize(("settings", "reasoning"), [(OPTIONAL, 0), (SAMPLING, 98)])
async def test_a_cap_stands_if_it_is_the_users_or_the_model_does_not_think(
    provider, settings, reasoning
):
    provider.script(cut_off("The ans", reasoning))
    assert (await client_of(provider, **settings).chat(question())).stop == "cut_off"
