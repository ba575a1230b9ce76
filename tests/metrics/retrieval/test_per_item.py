import statistics

import pytest

from fairtrial import evaluate
from fairtrial.core.errors import InputError
from fairtrial.formats.trec import trec_rows
from fairtrial.metrics import retrieval
from fairtrial.metrics.definition import EvalContext, definition_of
from fairtrial.metrics.retrieval import METRICS
from tests.support.data import real_data
from tests.support.scored import notes_of_unscored

CTX = EvalContext()


@pytest.mark.parametrize(
    ("name", "options", "published"),
    [
        ("hit", {"min_grade": 2}, 0.3333),
        ("recall", {"min_grade": 2}, 0.0303),
        ("precision", {"min_grade": 2, "k": 5}, 0.2667),
        ("mrr", {"min_grade": 2, "k": None}, 0.3520),
        ("map", {"min_grade": 2}, 0.0256),
        ("ndcg", {}, 0.2656),
    ],
)
async def test_the_mean_over_topics_is_that_of_trec_eval(name, options, published):
    rows = trec_rows(real_data("retrieval/qrels.rel_level"), real_data("retrieval/results.test"))
    values = [await METRICS[name](row, CTX, **options) for row in rows]
    assert round(statistics.fmean(values), 4) == published


async def test_sources_and_the_reference_serve_too():
    reading = await METRICS["recall"]({"sources": ["x", "a"], "reference": ["a", "b"]}, CTX)
    assert (reading, reading.reason) == (0.5, "1 of 2 gold sources in the first 10, ranked 2")


async def test_results_that_were_never_given_are_an_error():
    with pytest.raises(InputError, match=r'no "retrieved".*return \{"retrieved"'):
        await METRICS["hit"]({"gold": ["a"]}, CTX)


@pytest.mark.parametrize("name", METRICS)
async def test_an_item_with_nothing_to_measure_says_why(name):
    assert (await notes_of_unscored(METRICS[name], {"retrieved": ["a"]})).reason


async def test_citation_precision_keeps_its_counts_for_pooling():
    citations = METRICS["citation_precision"]
    reading = await citations({"citations": ["a", "x", "y"], "gold": ["a"]}, CTX)
    assert (reading.numerator, reading.denominator) == (1, 3)
    assert definition_of(citations).scale.per_event


async def test_a_blank_answer_is_the_worst_value():
    unanswered = METRICS["no_answer_rate"]
    assert await unanswered({"answer": ""}, CTX) == definition_of(unanswered).scale.worst == 1


async def test_latency_reads_the_chosen_stage():
    item = {"search_ms": 3, "answer_ms": 40}
    assert await METRICS["mean_latency_ms"](item, CTX, field="answer_ms") == 40


def test_each_plain_function_names_a_suite_metric():
    functions = [name for name in retrieval.__all__ if name.islower()]
    assert {METRICS[name] for name in functions} == set(METRICS.values())


def test_a_cases_old_search_results_are_not_scored_for_a_target_that_returns_none(project):
    cases = [{"input": "q", "gold": ["a"], "retrieved": ["a"], "answer": "x"}]

    stored = evaluate(cases, None, ["retrieval.mrr"]).metrics["retrieval.mrr"]
    live = evaluate(cases, str, ["retrieval.mrr"]).metrics["retrieval.mrr"]

    assert (stored.value, live.value, live.errors) == (1, None, 1)
