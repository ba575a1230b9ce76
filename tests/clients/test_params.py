"""Parameters and histories that the comparison with the SDKs does not reach."""

import pytest

from fairtrial.clients.chat import ChatMessage, ImagePart, Request, ToolRequest
from fairtrial.clients.wire.format import json_schema_format
from fairtrial.core.errors import CallFailed
from tests.support.provider_fixtures import client_of, question

SAMPLING = {"max_tokens": 9, "temperature": 0, "top_p": 0.5, "stop": "END", "top_k": 3}
SHARED = {"temperature": 0, "top_p": 0.5, "top_k": 3}
CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}


async def sent_by(provider, model, request=None, **settings):
    await client_of(provider, model, **settings).chat(request or question())
    return provider.requests[-1]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("openai/llama", SAMPLING),
        ("anthropic/m", SHARED | {"max_tokens": 9, "stop_sequences": ["END"]}),
        ("ollama/m", {"options": SHARED | {"num_predict": 9, "stop": ["END"]}}),
        (
            "gemini/m",
            {
                "generationConfig": {
                    "maxOutputTokens": 9,
                    "temperature": 0,
                    "topP": 0.5,
                    "topK": 3,
                    "stopSequences": ["END"],
                }
            },
        ),
    ],
)
async def test_common_parameters_are_renamed_and_others_pass_through(provider, model, expected):
    body = (await sent_by(provider, model, params=SAMPLING)).body
    assert {name: body[name] for name in expected} == expected


async def test_a_request_overrides_the_models_parameters_for_itself_alone(provider):
    client = client_of(provider, "gpt-5", params={"seed": 1, "top_p": 1, "max_tokens": 9})
    await client.chat(question(params={"seed": 2, "top_p": None}))
    await client.chat(question())
    first, second = (request.body for request in provider.requests)
    assert (first["seed"], "top_p" in first) == (2, False)
    assert (second["seed"], second["top_p"], second["max_completion_tokens"]) == (1, 1, 9)


async def test_a_users_object_merges_with_ours(provider):
    request = question(schema=CLOSED, params={"text": {"verbosity": "low"}})
    body = (await sent_by(provider, "openai-responses/m", request)).body
    assert body["text"].keys() == {"format", "verbosity"}


async def test_sampling_chooses_the_anthropic_version_that_takes_it(provider, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    direct = await sent_by(provider, "anthropic/m", params={"temperature": 0})
    vertex = await sent_by(provider, "vertex/claude-x", params={"top_k": 1}, api_key="token")
    assert direct.headers["anthropic-version"] == "2023-06-01"
    assert vertex.body["anthropic_version"] == "vertex-2023-10-16"


async def test_ollama_is_forbidden_to_cut_the_prompt(provider):
    body = (await sent_by(provider, "ollama/m", params={"num_ctx": 64, "keep_alive": 0})).body
    assert (body["truncate"], body["shift"]) == (False, False)
    assert (body["options"], body["keep_alive"]) == ({"num_ctx": 64}, 0)


async def test_azure_without_a_version_takes_the_v1_route_and_a_token(provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", "token")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.root)
    sent = await sent_by(provider, "azure/mine", base_url=None)
    assert (sent.path, sent.body["model"]) == ("/openai/v1/chat/completions", "mine")
    assert sent.headers["authorization"] == "Bearer token"


async def test_zai_is_asked_for_json_without_the_schema(provider):
    sent = await sent_by(provider, "zai/glm", question(schema=CLOSED))
    assert sent.body["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize(
    ("inner", "strict"),
    [
        ({"type": "array", "items": CLOSED}, True),
        ({"type": "array", "items": {"type": "object"}}, False),
        (CLOSED | {"properties": {"optional": {"type": "string"}}}, False),
        ({"anyOf": [{"type": "null"}, {"oneOf": []}]}, False),
        ({}, False),
    ],
)
def test_a_schema_is_strict_only_if_openai_would_take_it_so(inner, strict):
    schema = CLOSED | {"properties": {"a": inner}, "required": ["a"]}
    assert json_schema_format(schema)["strict"] is strict


ARGUMENTS = {"a": 1}
WRITTEN_BY_HAND = {
    "openai/m": {
        "role": "assistant",
        "content": "",
        "tool_calls": [
            {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
        ],
    },
    "openai-responses/m": {
        "type": "function_call",
        "call_id": "c",
        "name": "f",
        "arguments": '{"a":1}',
    },
    "anthropic/m": {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c", "name": "f", "input": ARGUMENTS}],
    },
    "gemini/m": {
        "role": "model",
        "parts": [
            {
                "functionCall": {"id": "c", "name": "f", "args": ARGUMENTS},
                "thoughtSignature": "skip_thought_signature_validator",
            }
        ],
    },
    "ollama/m": {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"function": {"name": "f", "arguments": ARGUMENTS}}],
    },
}


@pytest.mark.parametrize("model", WRITTEN_BY_HAND)
async def test_a_call_that_no_provider_made_is_written_in_its_format(provider, model):
    call = ToolRequest("c", "f", ARGUMENTS)
    history = [
        ChatMessage("user", "Hi"),
        ChatMessage("assistant", tool_requests=(call,)),
        ChatMessage("tool", "No such file", answers=call, is_error=True),
    ]
    _, said, result = (await sent_by(provider, model, Request(history))).messages
    assert said == WRITTEN_BY_HAND[model]
    assert "No such file" in str(result)


@pytest.mark.parametrize("model", ["anthropic/m", "gemini/m"])
async def test_an_empty_reply_is_not_sent_back_where_it_would_be_rejected(provider, model):
    provider.faults = {"null-content": 1}
    empty = await client_of(provider, model).chat(question())
    history = [ChatMessage("user", "Hi"), empty.as_message(), ChatMessage("user", "Well?")]
    sent = await sent_by(provider, model, Request(history))
    assert [message["role"] for message in sent.messages] == ["user", "user"]


async def test_an_images_url_is_left_for_the_provider_to_fetch(provider):
    url = f"{provider.root}/cat.png"
    request = Request([ChatMessage("user", (ImagePart(url=url),))])
    for model in ("openai/m", "openai-responses/m", "anthropic/m", "gemini/m"):
        assert url in str((await sent_by(provider, model, request)).body)
    with pytest.raises(CallFailed, match="Ollama cannot fetch"):
        await sent_by(provider, "ollama/m", request)
    assert provider.stats()["requests"] == 4
