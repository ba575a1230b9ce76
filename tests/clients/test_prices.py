"""What a call costs at the tier that served it. The rates are the vendors' listed ones."""

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import ModelSettings
from tests.support.provider import Provider, Raw

MILLION = {"input_tokens": 100_000, "output_tokens": 900_000}


def listed(vendor, when):
    """A model that the table prices apart under that condition, and its standard cost."""
    models = next(each.models for each in providers if each.id == vendor)
    name = next(m.id for m in models if any(v.when == when for v in m.price_variants or ()))
    return name, float(calc_price(Usage(**MILLION), name, provider_id=vendor).total_price)


async def cost_of(monkeypatch, model, body, **params):
    with Provider(reply=Raw(200, body)) as provider:
        vendor = model.partition("/")[0].upper()
        monkeypatch.setenv(f"{vendor}_API_KEY", "test-key")
        settings = ModelSettings(model=model, base_url=provider.url, params=params, max_retries=0)
        client = ModelClient(settings)
        try:
            return (await client.chat(Request([ChatMessage("user", "Hi")]))).usage.cost_usd
        finally:
            await client.aclose()


def message(**usage):
    content = [{"type": "text", "text": "Hi"}]
    return {"content": content, "stop_reason": "end_turn", "usage": MILLION | usage}


def completion(usage=(), **fields):
    choices = [{"message": {"content": "Hi"}, "finish_reason": "stop"}]
    counts = {"prompt_tokens": 100_000, "completion_tokens": 900_000}
    return {"choices": choices, "usage": counts | dict(usage), **fields}


@pytest.mark.parametrize(("served", "times"), [("fast", 2), (None, 2), ("standard", 1)])
async def test_anthropics_fast_speed_costs_double_if_it_was_served(monkeypatch, served, times):
    name, standard = listed("anthropic", {"speed": "fast"})

    cost = await cost_of(monkeypatch, f"anthropic/{name}", message(speed=served), speed="fast")

    assert cost == pytest.approx(times * standard)


async def test_a_tier_that_the_table_does_not_list_has_no_cost(monkeypatch):
    assert await cost_of(monkeypatch, "anthropic/claude-haiku-4-5", message()) == pytest.approx(4.6)
    assert await cost_of(monkeypatch, "anthropic/claude-haiku-4-5", message(speed="fast")) is None


@pytest.mark.parametrize(
    ("asked", "served", "share"),
    [("flex", "flex", 0.5), ("flex", "default", 1), (None, "flex", 0.5), ("flex", None, 0.5)],
)
async def test_the_tier_that_the_reply_names_sets_the_price(monkeypatch, asked, served, share):
    name, standard = listed("openai", {"service_tier": "flex"})
    body = completion(service_tier=served)

    cost = await cost_of(monkeypatch, f"openai/{name}", body, service_tier=asked)

    assert cost == pytest.approx(share * standard)


@pytest.mark.parametrize(("is_byok", "cost"), [(True, 19.95), (False, 0.95)])
async def test_openrouters_fee_is_added_to_the_cost_on_the_users_own_key(
    monkeypatch, is_byok, cost
):
    usage = {"cost": 0.95, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": 19}}

    assert await cost_of(monkeypatch, "openrouter/a/b", completion(usage)) == pytest.approx(cost)
