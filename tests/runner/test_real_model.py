import pytest

from fairtrial import evaluate
from tests.support.real_model import real_model_url

pytestmark = pytest.mark.real_model


def test_a_run_passes_through_each_route_of_a_real_model(project):
    settings = {"base_url": real_model_url(), "params": {"max_tokens": 12, "temperature": 0}}
    routes = ("openai", "openai-responses", "anthropic")

    run = evaluate(
        [{"input": "What is the capital of France?", "reference": "Paris"}],
        variants={route: {"model": f"{route}/smol", **settings} for route in routes},
        metrics=["includes", "tokens"],
        gates=["all_pass"],
        concurrency=1,
    )

    assert run.verdict == "pass", run
    usages = [variant.usage for variant in run.variants.values()]
    assert len({usage.input_tokens for usage in usages}) == 1
    assert all(0 < usage.output_tokens <= 12 for usage in usages)
