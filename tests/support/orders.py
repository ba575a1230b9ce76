"""A provider that answers about orders, and a check of traces against what it counted."""

import json
import re
import runpy
from pathlib import Path

import pytest

from fairtrial import Suite, run_suite_async
from tests.support.provider_fixtures import forget_vendors
from tests.support.provider_replies import Say

APPS = Path(__file__).with_name("apps")
KEY = "sk-test-0123456789abcdefghijklmn"
# Dollars for a million tokens in and out, from the vendors' price lists.
PRICES = {"gpt-4o-mini": (0.15, 0.6), "claude-haiku-4-5": (1, 5), "gemini-2.5-flash": (0.3, 2.5)}


def point_sdks_at(provider, monkeypatch):
    forget_vendors(monkeypatch)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"):
        monkeypatch.setenv(name, provider.root)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    # Or the frameworks would send their own traces to their makers.
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def load_apps(file):
    return runpy.run_path(str(APPS / file))


def customer_in(request):
    return int(re.search(r"customer (\d+)", json.dumps(request.body))[1])


def orders_of(customer):
    return [customer * 10 + index for index in range(customer % 3)]


def answer_to(customer):
    return f"Customer {customer}" + " waits" * customer


def reply(request):
    """Look up a customer's orders, of which there are 0, 1 or 2, and then answer."""
    customer = customer_in(request)
    if orders_of(customer) and "is in Oslo" not in json.dumps(request.body):
        return Say(tools=[("lookup", {"order": order}) for order in orders_of(customer)])
    return answer_to(customer)


def cases(count=32):
    return [
        {"id": str(n), "input": f"Help customer {n}" + " now" * n, "reference": answer_to(n)}
        for n in range(count)
    ]


def counted(answer):
    """The input and output tokens in a reply, in any vendor's shape."""
    usage = answer.get("usage") or answer.get("usageMetadata") or answer

    def total(*names):
        return sum(usage.get(name) or 0 for name in names)

    given = total("prompt_tokens", "input_tokens", "promptTokenCount", "prompt_eval_count")
    made = total("completion_tokens", "output_tokens", "candidatesTokenCount", "eval_count")
    cached = total("cache_read_input_tokens", "cache_creation_input_tokens")
    return given + cached, made + total("thoughtsTokenCount")


async def check_against_the_provider(provider, target, count=32, **options):
    """Run an app with all trials at once, and hold each trace to what the provider saw."""
    provider.reply, provider.latency_s = reply, 0.05
    metrics = ["exact", "tokens", "cost", "agent.single_tool_call"]
    provider.requests.clear()
    suite = Suite(cases=cases(count), target=target, metrics=metrics, concurrency=32)
    run = await run_suite_async(suite, **options)
    trials = list(run.trials())
    assert len(trials) == count
    for trial in trials:
        customer, trace = int(trial.case.id), trial.trace
        assert (trace.status, trace.failures, trace.notes) == ("ok", (), ())
        assert trace.answer == answer_to(customer)
        counts = [counted(one.answer) for one in provider.requests if customer_in(one) == customer]
        assert [(c.usage.input_tokens, c.usage.output_tokens) for c in trace.model_calls] == counts
        assert trial.scores["tokens"].value == sum(map(sum, counts)) > 0
        assert [(call.name, call.arguments, call.result) for call in trace.tool_calls] == [
            ("lookup", {"order": order}, f"order {order} is in Oslo")
            for order in orders_of(customer)
        ]
        assert [(said.role, said.text, said.agent) for said in trace.messages if said.text] == [
            ("user", trial.case.input, None),
            ("system", "You track orders.", None),
            ("assistant", answer_to(customer), None),
        ]
        assert all(call.duration_ms > 0 and call.start_ms >= 0 for call in trace.model_calls)
        price = PRICES.get(provider.requests[0].body.get("model", "gemini-2.5-flash"))
        dollars = price and sum(price[0] * given + price[1] * made for given, made in counts) / 1e6
        assert trial.scores["cost"].value == (dollars and pytest.approx(dollars))
        single = {0: None, 1: 1, 2: 0}[customer % 3]
        assert trial.scores["agent.single_tool_call"].value == single
    assert provider.stats()["peak_in_flight"] > 1
    return trials
