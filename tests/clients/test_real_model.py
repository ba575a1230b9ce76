"""The adapters against llama.cpp, which speaks three of the formats."""

import json

import pytest

from fairtrial.clients.faults import TooLong
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import ModelSettings
from tests.support.provider_fixtures import question
from tests.support.real_model import real_model_url

pytestmark = pytest.mark.real_model
ROUTES = ["openai", "openai-responses", "anthropic"]


def real_client(route, max_tokens, **more):
    params = {"max_tokens": max_tokens, "temperature": 0}
    url = real_model_url()
    settings = ModelSettings(model=f"{route}/smol", base_url=url, params=params, **more)
    return ModelClient(settings, api_key="none")


@pytest.mark.parametrize("route", ROUTES)
async def test_it_answers_and_counts_the_same_input_whether_cached_or_not(route):
    client = real_client(route, 24)
    asked = question("What is the capital of France?")
    first, second = await client.chat(asked), await client.chat(asked)
    assert "Paris" in first.text
    assert first.usage.input_tokens == second.usage.input_tokens > 10
    assert 0 < first.usage.output_tokens <= 24


@pytest.mark.parametrize("route", ROUTES)
async def test_a_reply_at_its_cap_is_cut_off(route):
    reply = await real_client(route, 3).chat(question("Tell me a long story."))
    assert (reply.stop, reply.usage.output_tokens) == ("cut_off", 3)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_prompt_past_the_window_is_too_long(route):
    with pytest.raises(TooLong):
        await real_client(route, 3).chat(question("word " * 20_000))


@pytest.mark.parametrize("route", ROUTES)
async def test_a_streamed_reply_is_the_whole_reply(route):
    asked = question("What is the capital of France?")
    whole = await real_client(route, 5).chat(asked)
    streamed = await real_client(route, 5, stream=True).chat(asked)
    assert (streamed.text, streamed.stop) == (whole.text, whole.stop)
    assert streamed.usage.input_tokens == whole.usage.input_tokens
    assert streamed.usage.output_tokens == whole.usage.output_tokens == 5
    assert 0 < streamed.first_token_ms < streamed.duration_ms


async def test_a_schema_is_enforced():
    schema = {
        "type": "object",
        "properties": {"label": {"type": "string", "enum": ["yes", "no"]}},
        "required": ["label"],
        "additionalProperties": False,
    }
    reply = await real_client("openai", 40).chat(question("Is snow white?", schema=schema))
    assert json.loads(reply.text) in ({"label": "yes"}, {"label": "no"})
