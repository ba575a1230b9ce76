"""Reading replies: text, stop reasons, tokens and cost."""

import pytest

from fairtrial.clients.chat import ToolRequest
from fairtrial.clients.prices import Pricing, tier_of
from fairtrial.clients.providers import PROVIDERS
from fairtrial.core.errors import CallFailed
from tests.support.provider import Raw, Say
from tests.support.provider_fixtures import client_of, question


def chat(content="hi", reason="stop", **rest):
    return {"choices": [{"message": {"content": content}, "finish_reason": reason}], **rest}


def claude(reason="end_turn", **rest):
    return {"content": [{"type": "text", "text": "hi"}], "stop_reason": reason, **rest}


def gemini(reason="STOP", **rest):
    parts = [{"text": "Hmm.", "thought": True}, {"text": "hi"}]
    return {"candidates": [{"content": {"parts": parts}, "finishReason": reason}], **rest}


def responses(*said, **rest):
    output = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in said
    ]
    return {"status": "completed", "output": output, **rest}


async def reply_to(provider, model, body, **settings):
    provider.reply = Raw(200, body)
    return await client_of(provider, model, **settings).chat(question())


# One call, as each provider counts it: 900 tokens in, 800 of them cached; 50 out, 30 of thought.
ONE_CALL = {
    "openai/m": chat(
        usage={
            "prompt_tokens": 900,
            "prompt_tokens_details": {"cached_tokens": 800},
            "completion_tokens": 50,
            "completion_tokens_details": {"reasoning_tokens": 30},
        }
    ),
    "openai/thought-only-in-the-total": chat(
        usage={
            "prompt_tokens": 900,
            "prompt_tokens_details": {"cached_tokens": 800},
            "completion_tokens": 20,
            "completion_tokens_details": {"reasoning_tokens": 30},
            "total_tokens": 950,
        }
    ),
    "openai-responses/m": responses(
        usage={
            "input_tokens": 900,
            "input_tokens_details": {"cached_tokens": 800},
            "output_tokens": 50,
            "output_tokens_details": {"reasoning_tokens": 30},
        }
    ),
    "anthropic/m": claude(
        usage={
            "input_tokens": 100,
            "cache_read_input_tokens": 800,
            "output_tokens": 50,
            "output_tokens_details": {"thinking_tokens": 30},
        }
    ),
    "gemini/m": gemini(
        usageMetadata={
            "promptTokenCount": 900,
            "cachedContentTokenCount": 800,
            "candidatesTokenCount": 20,
            "thoughtsTokenCount": 30,
        }
    ),
}


@pytest.mark.parametrize("model", ONE_CALL)
async def test_cached_tokens_are_counted_once_and_priced_as_cached(provider, model):
    price = {"input": 10, "cache_read": 1, "output": 0}
    usage = (await reply_to(provider, model, ONE_CALL[model], price=price)).usage
    assert (usage.input_tokens, usage.cache_read_tokens) == (900, 800)
    assert (usage.output_tokens, usage.reasoning_tokens) == (50, 30)
    assert usage.cost_usd == pytest.approx(0.0018)


async def test_a_listed_model_is_priced_from_the_table(provider):
    # At $3 in, $0.30 read, $3.75 written and $15 out, a million tokens.
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 800,
        "cache_creation_input_tokens": 1000,
        "output_tokens": 50,
    }
    reply = await reply_to(provider, "claude-sonnet-4-6", claude(usage=usage))
    assert reply.usage.input_tokens == 1900
    assert reply.usage.cost_usd == pytest.approx((300 + 240 + 3750 + 750) / 1e6)


@pytest.mark.parametrize("model", ["openai/m", "gpt-unheard-of", "ollama/gpt-4o"])
async def test_an_unknown_price_is_null(provider, model):
    client = client_of(provider, model)
    usage = (await client.chat(question())).usage
    assert (client.priced, usage.input_tokens, usage.cost_usd) == (False, 3, None)


@pytest.mark.parametrize(
    "usage",
    [
        {},
        {"prompt_tokens": "9", "completion_tokens": 1},
        {"prompt_tokens": -1, "completion_tokens": 1},
        {"prompt_tokens": 1, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 5}},
    ],
)
async def test_absurd_counts_keep_the_answer_and_give_no_cost(provider, usage):
    reply = await reply_to(provider, "gpt-4o", chat(usage=usage))
    assert (reply.text, reply.usage.cost_usd) == ("hi", None)


async def test_openrouters_own_figure_is_the_cost(provider):
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25}
    assert (await reply_to(provider, "openrouter/a/b", chat(usage=usage))).usage.cost_usd == 0.25


@pytest.mark.parametrize("vendor", sorted({p.prices for p in PROVIDERS.values() if p.prices}))
def test_kept_rates_give_the_librarys_price_in_every_tier(vendor):
    from genai_prices import Usage, calc_price
    from genai_prices.data import providers

    models = next(listed.models for listed in providers if listed.id == vendor)
    compared = 0
    for model in models[:: 1 + len(models) // 150]:
        pricing = Pricing(vendor, model.id)
        if not pricing.known:
            continue
        for size, tier in [(900, None), (900, "flex"), (200_000, None), (300_000, None)]:
            tokens = {"input_tokens": size, "output_tokens": 50}
            tokens |= {"cache_read_tokens": 700, "cache_write_tokens": 100}
            context = {"service_tier": tier} if tier else None
            price = calc_price(Usage(**tokens), model.id, provider_id=vendor, price_context=context)
            # For a tier that it does not list, the library gives the standard price.
            listed = tier_of(tier, None) if pricing.knows(tier_of(tier, None)) else ()
            assert pricing.cost(tokens, listed) == pytest.approx(float(price.total_price)), model.id
            compared += 1
    assert compared > 40


def test_a_tier_begins_just_past_its_threshold():
    # $3 a million up to 200,000 tokens, and $6 for all of a larger request.
    pricing = Pricing("google", "claude-sonnet-4-5@20250929")
    assert pricing.cost({"input_tokens": 200_000, "output_tokens": 0}) == pytest.approx(0.6)
    assert pricing.cost({"input_tokens": 200_001, "output_tokens": 0}) == pytest.approx(1.200006)


@pytest.mark.parametrize(
    ("model", "body", "text", "stop"),
    [
        ("openai/m", chat("<think>Hmm.</think>\n\nhi"), "hi", "done"),
        ("openai/m", chat("<think>Hmm, so", "length"), "", "cut_off"),
        ("openai/m", chat("Write <think> first"), "Write <think> first", "done"),
        ("openai/m", chat([{"type": "thinking"}, {"type": "text", "text": "hi"}]), "hi", "done"),
        ("openai/m", {"choices": [{"finish_reason": "content_filter"}]}, "", "refused"),
        ("zai/m", chat(reason="sensitive"), "hi", "refused"),
        ("openai/m", chat(reason="something_new"), "hi", "cut_off"),
        ("anthropic/m", claude("something_new"), "hi", "cut_off"),
        ("anthropic/m", claude("model_context_window_exceeded"), "hi", "cut_off"),
        ("gemini/m", gemini(), "hi", "done"),
        ("gemini/m", gemini("SOMETHING_NEW"), "hi", "cut_off"),
        ("gemini/m", {"promptFeedback": {"blockReason": "OTHER"}}, "", "refused"),
        ("openai-responses/m", responses(("commentary", "So."), (None, "hi")), "hi", "done"),
        (
            "openai-responses/m",
            responses(status="incomplete", incomplete_details={"reason": "content_filter"}),
            "",
            "refused",
        ),
    ],
)
async def test_thinking_is_left_out_and_no_odd_stop_is_done(provider, model, body, text, stop):
    reply = await reply_to(provider, model, body)
    assert (reply.text, reply.stop) == (text, stop)


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("gemini/m", gemini("MALFORMED_FUNCTION_CALL")),
        ("anthropic/m", claude("schema_enforcement_failed")),
    ],
)
async def test_a_reply_that_the_provider_calls_broken_is_the_models_failure(provider, model, body):
    with pytest.raises(CallFailed, match="broken reply"):
        await reply_to(provider, model, body)


@pytest.mark.parametrize(("cap", "stop"), [(3, "cut_off"), (4, "done")])
async def test_a_completed_response_that_fills_its_cap_was_cut_off(provider, cap, stop):
    client = client_of(provider, "openai-responses/m", params={"max_tokens": cap})
    assert (await client.chat(question("three short words"))).stop == stop


@pytest.mark.parametrize("model", ["openai/m", "openai-responses/m"])
@pytest.mark.parametrize(("sent", "read"), [('{"a": ', '{"a": '), ("[1]", "[1]"), ("", {})])
async def test_arguments_that_are_no_object_stay_as_text(provider, model, sent, read):
    provider.reply = Say(tools=[("add", sent)])
    (call,) = (await client_of(provider, model).chat(question())).tool_requests
    assert call == ToolRequest(call.id, "add", read)


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("openai/m", chat(reason="", usage={"completion_tokens": 5})),
        ("openai/m", chat(reason=None, usage={"completion_tokens": 5})),
        ("anthropic/m", claude(reason="", usage={"output_tokens": 5})),
        ("ollama/m", {"message": {"content": "hi"}, "done_reason": "", "eval_count": 5}),
    ],
)
async def test_an_empty_stop_reason_is_a_whole_reply_unless_the_cap_was_reached(
    provider, model, body
):
    assert (await reply_to(provider, model, body)).stop == "done"
    assert (await reply_to(provider, model, body, params={"max_tokens": 6})).stop == "done"
    assert (await reply_to(provider, model, body, params={"max_tokens": 5})).stop == "cut_off"


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (
            "anthropic/claude-haiku-4-5",
            claude(
                usage={"input_tokens": 9, "output_tokens": 9}
                | {"server_tool_use": {"web_search_requests": 2}}
            ),
        ),
        (
            "anthropic/claude-haiku-4-5",
            claude(
                usage={"input_tokens": 9, "output_tokens": 9, "cache_creation_input_tokens": 5000}
                | {"cache_creation": {"ephemeral_1h_input_tokens": 5000}}
            ),
        ),
        (
            "openai-responses/gpt-6.1-sol",
            responses(usage={"input_tokens": 9, "output_tokens": 9})
            | {"output": [{"type": "web_search_call"}]},
        ),
    ],
)
async def test_a_cost_that_the_tokens_do_not_cover_is_unknown(provider, model, body):
    usage = (await reply_to(provider, model, body)).usage
    assert (usage.output_tokens, usage.cost_usd) == (9, None)
