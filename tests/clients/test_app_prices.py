import pytest
from genai_prices import Usage as Tokens
from genai_prices import calc_price

from fairtrial import InputError, evaluate, read_traces
from fairtrial.clients.prices import with_cost
from fairtrial.core.usage import Usage
from tests.support.cli import write

COUNTS = {"input_tokens": 1000, "output_tokens": 200}
OWN = {"input": 2, "output": 10}
OWN_COST = (1000 * 2 + 200 * 10) / 1e6


def listed(model, provider, **counts):
    price = calc_price(Tokens(**COUNTS | counts), model, provider_id=provider)
    return pytest.approx(float(price.total_price))


@pytest.mark.parametrize(
    ("written", "provider", "model"),
    [
        ("gpt-4o-2024-08-06", "openai", "gpt-4o"),
        ("openai:gpt-4o", "openai", "gpt-4o"),
        ("openai:chat:gpt-4o", "openai", "gpt-4o"),
        ("anthropic/claude-haiku-4-5", "anthropic", "claude-haiku-4-5"),
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("mistral-large-latest", "mistral", "mistral-large-latest"),
        ("groq/llama-3.3-70b-versatile", "groq", "llama-3.3-70b-versatile"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "aws", None),
    ],
)
def test_usage_is_priced_by_any_usual_spelling_of_its_model(written, provider, model):
    assert with_cost(Usage(**COUNTS), written).cost_usd == listed(model or written, provider)


@pytest.mark.parametrize("model", [None, "mock", "gpt-oss-120b", "deepseek-r1:8b", "mistral:7b"])
def test_a_model_that_may_run_anywhere_has_no_price(model):
    assert with_cost(Usage(**COUNTS), model).cost_usd is None


def test_a_total_is_not_priced_at_the_rate_of_one_long_request():
    usage, model = Usage(input_tokens=300_000, output_tokens=200), "claude-sonnet-4-5"

    assert with_cost(usage, model).cost_usd == listed(model, "anthropic", input_tokens=300_000)
    assert with_cost(usage, model, calls=None).cost_usd is None


@pytest.mark.parametrize(
    ("model", "usage", "price", "cost"),
    [
        ("gpt-4o", COUNTS, None, listed("gpt-4o", "openai")),
        ("gpt-4o", COUNTS | {"cost_usd": 7}, None, 7),
        ("mine", COUNTS, None, None),
        ("mine", COUNTS, OWN, OWN_COST),
        ("mine-2026-01-02", COUNTS, {"mine": OWN}, OWN_COST),
        ("gpt-4o", COUNTS, {"mine": OWN}, listed("gpt-4o", "openai")),
    ],
)
def test_a_results_usage_and_a_logs_are_priced_alike(project, model, usage, price, cost):
    target = {"function": lambda _: {"answer": "a", "model": model, "usage": usage}, "price": price}
    record = {"messages": [{"role": "assistant", "content": "a"}], "model": model, "usage": usage}
    write(project, {"log.jsonl": [record | usage]})

    assert evaluate([{"input": "q"}], target, ["cost"]).metrics["cost"].value == cost
    assert [each.trace.usage.cost_usd for each in read_traces("log.jsonl", price=price)] == [cost]


def test_a_mistake_in_a_price_by_model_is_named(project):
    with pytest.raises(InputError, match=r'unknown key "inptu". Did you mean "input"'):
        read_traces("log.jsonl", price={"mine": {"inptu": 1, "output": 1}})
