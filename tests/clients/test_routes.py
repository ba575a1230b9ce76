"""Which of OpenAI's two APIs a request takes, and the most that it can be billed."""

from dataclasses import replace

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from fairtrial.clients import providers
from fairtrial.clients.chat import ChatMessage, Request, Tool
from fairtrial.clients.providers import find_endpoint
from fairtrial.clients.routes import Route
from fairtrial.clients.settings import ModelSettings
from tests.support.provider import Raw, Say
from tests.support.provider_fixtures import client_of, question

TOOLS = [Tool("add", "Add up.", {"type": "object"})]
TRANSLATED = {"max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity", "messages"}
CHAT_ONLY = (
    CompletionCreateParamsBase.__annotations__.keys()
    - ResponseCreateParamsBase.__annotations__.keys()
    - {*TRANSLATED, "response_format"}
)


@pytest.fixture
def at_openai(provider, monkeypatch):
    """Make clients that take the loopback provider for OpenAI's own host."""
    monkeypatch.setattr(providers, "is_vendors_host", lambda url, hosts: url == provider.url)
    return lambda model="openai/m", **more: client_of(provider, model, api_key="k", **more)


def paths(provider):
    return [request.path for request in provider.requests]


@pytest.mark.parametrize(
    ("model", "base_url", "expected"),
    [
        ("openai/gpt-6.1-sol", None, True),
        ("gpt-6.1-sol", "https://eu.api.openai.com/v1", True),
        ("openai/gpt-6.1-sol", "http://localhost:8000/v1", False),
        ("openai-chat/gpt-6.1-sol", None, False),
    ],
)
def test_responses_are_for_openais_own_host(provider, model, base_url, expected):
    found = find_endpoint(ModelSettings(model=model, base_url=base_url), "k")
    assert found.prefers_responses is expected


async def test_a_tool_loop_at_openai_takes_responses_throughout(provider, at_openai):
    provider.script(Say(tools=[("add", {})]), "3")
    client, first = at_openai(), question(tools=TOOLS)
    reply = await client.chat(first)
    result = ChatMessage("tool", "3", answers=reply.tool_requests[0])
    await client.chat(replace(first, messages=[*first.messages, reply.as_message(), result]))
    assert paths(provider) == ["/v1/responses"] * 2
    kinds = [item.get("type") for item in provider.requests[1].messages]
    assert kinds == [None, "reasoning", "function_call", "function_call_output"]


async def test_parameters_written_for_chat_are_translated(provider, at_openai):
    schema = {"name": "x", "schema": {"type": "object"}}
    params = {
        "max_completion_tokens": 99,
        "verbosity": "low",
        "response_format": {"type": "json_schema", "json_schema": schema},
        "tool_choice": {"type": "function", "function": {"name": "add"}},
    }
    await at_openai(params=params).chat(question(tools=TOOLS))
    body = provider.requests[0].body
    assert body.keys() <= ResponseCreateParamsBase.__annotations__.keys()
    assert body["text"] == {"verbosity": "low", "format": {"type": "json_schema", **schema}}
    assert body["tool_choice"] == {"type": "function", "name": "add"}
    assert body["max_output_tokens"] == 99


async def test_what_only_chat_can_say_still_goes_to_chat(provider, at_openai):
    for name in (*CHAT_ONLY, "max_tokens"):
        await at_openai(params={name: 1}).chat(question())
    await at_openai().chat(Request([ChatMessage("system", "Hi", name="example_user")]))
    await at_openai("openai/gpt-audio-1.5").chat(question())
    assert set(paths(provider)) == {"/v1/chat/completions"}


@pytest.mark.parametrize(
    ("model", "chat", "responses"),
    [
        ("openai/m", "/chat/completions", "/responses"),
        (
            "azure/m",
            "/openai/deployments/m/chat/completions?api-version=V",
            "/openai/responses?api-version=V",
        ),
    ],
)
async def test_a_server_that_sends_tools_to_responses_is_followed(
    provider, monkeypatch, model, chat, responses
):
    monkeypatch.setenv("OPENAI_API_VERSION", "V")
    message = (
        "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    )
    provider.script(Raw(400, {"error": {"message": message}}))
    client = client_of(provider, model, base_url=provider.root)
    for _ in range(2):
        assert (await client.chat(question(tools=TOOLS))).text == "3"
    assert paths(provider) == [chat, responses, responses]


@pytest.mark.parametrize(
    ("settings", "bound"),
    [
        ({}, None),
        ({"params": {"max_tokens": 9}}, 9),
        ({"params": {"max_completion_tokens": 9, "n": 3}}, 27),
        ({"params": {"generationConfig": {"maxOutputTokens": 9}}}, 9),
        ({"params": {"options": {"num_predict": -1}}}, None),
        ({"params": {"max_tokens": 9}, "optional_params": ["max_tokens"]}, None),
    ],
)
def test_only_a_cap_that_is_sure_to_be_sent_bounds_the_output(provider, settings, bound):
    route = Route(ModelSettings(model="ollama/m", **settings), None, 1)
    assert route.output_bound(question()) == bound
