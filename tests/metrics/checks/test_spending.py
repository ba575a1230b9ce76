import pytest

from fairtrial.core.trace import Trace, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.metrics.checks import cost, latency, tokens
from fairtrial.metrics.definition import EvalContext, definition_of
from tests.support.scored import notes_of_unscored

CTX = EvalContext()


def item_with(*usages):
    builder = TraceBuilder()
    for usage in usages:
        builder.model_call(usage=usage)
    return {"trace": builder.build("failed", duration_ms=12.5)}


async def test_every_call_counts_even_in_a_failed_trial():
    item = item_with(
        Usage(input_tokens=900, cache_read_tokens=800, output_tokens=10, cost_usd=0.25),
        Usage(input_tokens=100, output_tokens=5, cost_usd=0.5),
    )
    assert [await metric(item, CTX) for metric in (latency, tokens, cost)] == [12.5, 1015, 0.75]
    assert [await tokens(item, CTX, kind=kind) for kind in ("input", "output")] == [1000, 15]


@pytest.mark.parametrize("metric", [latency, tokens, cost])
@pytest.mark.parametrize("item", [{}, {"trace": Trace()}])
async def test_unknown_is_not_zero(metric, item):
    assert "was recorded" in (await notes_of_unscored(metric, item)).reason


async def test_an_unknown_price_names_the_fix():
    item = item_with(Usage(input_tokens=1, output_tokens=1))
    assert "`price`" in (await notes_of_unscored(cost, item)).reason


@pytest.mark.parametrize("metric", [latency, tokens, cost])
def test_spending_never_decides_a_trial(metric):
    definition = definition_of(metric)
    scale = definition.scale
    assert definition.reads_trace
    assert (scale.high, scale.higher_is_better, scale.pass_at) == (None, False, None)
