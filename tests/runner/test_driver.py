import asyncio
import threading

from fairtrial import Reading, evaluate, metric, run_suite
from tests.support.cli import write
from tests.support.provider import Fault
from tests.support.suites import sums, write_suite


def test_no_more_calls_are_in_flight_than_the_concurrency_over_all_variants(
    project, provider, model
):
    provider.latency_s = 0.02

    run = evaluate(sums(20), variants={"a": model, "b": model}, repeats=2, concurrency=5)

    assert 1 < provider.stats()["peak_in_flight"] <= 5
    assert [variant.trials.ok for variant in run.variants.values()] == [40, 40]


def test_blocking_functions_run_side_by_side(project):
    together = threading.Barrier(40)

    run = evaluate(sums(40), lambda _: together.wait(timeout=60), concurrency=40)

    assert run.variants["default"].trials.ok == 40


def test_scoring_overlaps_generation(project):
    first_scored = threading.Event()

    def target(question):
        return question == "0 + 1" or first_scored.wait(timeout=60)

    def waited(item):
        first_scored.set()
        return item["answer"]

    assert evaluate(sums(2), target, [waited], concurrency=1).metrics["waited"].value == 1


def test_concurrent_trials_keep_their_own_values_and_reasons(project):
    async def slow(item, ctx):
        number = int(item["input"])
        await asyncio.sleep((40 - number) / 1000)
        return Reading(number / 40, str(number))

    run = evaluate([str(number) for number in range(40)], str, [slow], concurrency=40)

    scores = [trial.scores["slow"] for trial in run.trials()]
    assert [(each.value, each.reason) for each in scores] == [(n / 40, str(n)) for n in range(40)]


def test_fail_fast_stops_at_a_failure_and_the_gate_still_fails(project):
    run = evaluate(sums(500), str, ["exact"], gates=["all_pass"], fail_fast=True, concurrency=1)

    assert run.verdict == "fail"
    assert run.variants["default"].trials.not_run > 490


def test_only_a_metric_that_needs_rivals_sees_them(project):
    @metric(needs=("answer", "rivals"))
    def longest(item):
        return all(len(item["answer"]) > len(rival.answer) for rival in item["rivals"].values())

    def alone(item):
        return "rivals" not in item

    variants = {"short": lambda text: text, "long": lambda text: text * 2}
    run = evaluate(sums(9), variants=variants, metrics=[longest, alone], concurrency=1, repeats=2)

    values = {name: own.metrics["longest"].value for name, own in run.variants.items()}
    assert values == {"short": 0, "long": 1}
    assert run.variants["long"].metrics["alone"].value == 1


def test_a_comparison_with_an_unavailable_rival_waits_for_the_resume(project, provider, model):
    rivalry = """
        from fairtrial import metric

        @metric(needs=("rivals",))
        def agrees(item):
            return all(rival.answer == item["answer"] for rival in item["rivals"].values())
    """
    write(project, {"rivalry.py": rivalry})
    once = model | {"max_retries": 0}
    variants = {"a": once, "b": once}
    write_suite(project, sums(1), variants=variants, metrics=["rivalry.py:agrees"], concurrency=1)
    provider.script("1", Fault("server-error"))

    assert run_suite().variants["a"].metrics["agrees"].errors == 1
    resumed = run_suite(resume=True)

    assert [own.metrics["agrees"].value for own in resumed.variants.values()] == [1, 1]
    assert provider.stats()["requests"] == 3
