"""Each fault of a provider, through a whole run, lands in its row of the status table."""

import pytest

from fairtrial import evaluate
from tests.support.cli import fairtrial
from tests.support.provider import FAULTS, Fault
from tests.support.suites import RIGHT, sums, write_suite

# The trial's status, its `exact` score, and the exit code under `exact >= 1`.
ROWS = {
    "rate-limit": ("unavailable", None, 3),
    "quota": ("unavailable", None, 3),
    "server-error": ("unavailable", None, 3),
    "unauthorized": ("unavailable", None, 3),
    "context-length": ("failed", 0, 1),
    "reset": ("unavailable", None, 3),
    "stall": ("timeout", 0, 1),
    "html-200": ("unavailable", None, 3),
    "html-502": ("unavailable", None, 3),
    "truncated-json": ("unavailable", None, 3),
    "empty-choices": ("unavailable", None, 3),
    "null-content": ("ok", 0, 1),
    "refusal": ("ok", 0, 1),
    "length": ("ok", 0, 1),
    "no-usage": ("ok", 1, 0),
}
PASSING = ["rate-limit", "server-error", "reset", "html-200", "html-502", "truncated-json"]
GATES = [{"metric": "exact", "min": 1}]
CASE = [{"input": "40 + 2", "reference": "42"}]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_lands_in_its_row(project, provider, model, fault):
    provider.faults = {fault: 1}
    timeout = {"timeout": 0.3} if fault == "stall" else {}

    run = evaluate(CASE, model | timeout, ["exact"], gates=GATES)

    (trial,) = run.trials()
    score = trial.scores.get("exact")
    assert (trial.trace.status, score and score.value, run.report.exit_code) == ROWS[fault]
    counts = run.variants["default"].trials
    assert (counts.refused, counts.cut_off) == (fault == "refusal", fault == "length")


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried_and_kept_in_the_trace(project, provider, model, fault):
    provider.script(Fault(fault))

    (trial,) = evaluate(CASE, model, ["exact"]).trials()

    assert trial.passed
    assert [failure.recovered for failure in trial.trace.failures] == [True]


def test_a_call_that_fails_for_good_keeps_every_attempt(project, provider, model):
    provider.script(Fault("reset"), Fault("context-length"))

    (trial,) = evaluate(CASE, model, ["exact"]).trials()

    assert [failure.kind for failure in trial.trace.failures] == ["unavailable", "error"]


def test_unknown_tokens_and_cost_are_null_and_never_zero(project, provider, model):
    provider.script(Fault("no-usage"))

    run = evaluate(sums(3), model, ["tokens", "cost"], concurrency=1)

    usage = run.to_dict()["variants"]["default"]["usage"]
    assert (usage["input_tokens"], usage["cost_usd"], usage["known_cost_usd"]) == (None, None, 2)
    assert (run.metrics["cost"].value, run.metrics["cost"].not_applicable) == (1, 1)
    assert "at least $2.00" in str(run)


@pytest.mark.parametrize("fault", ["unauthorized", "quota"])
def test_a_bad_key_or_spent_quota_stops_the_run_with_one_message(project, provider, model, fault):
    provider.faults = {fault: 1}
    write_suite(project, sums(200), target=model, concurrency=4)

    stopped = fairtrial("run")

    assert stopped.code == 3
    assert provider.stats()["requests"] <= 4
    message = "Incorrect API key" if fault == "unauthorized" else "exceeded your current quota"
    assert (stopped.out + stopped.err).count(message) == 1

    provider.faults = {}
    resumed = fairtrial("run", "--resume", "--json")
    assert resumed.json["variants"]["default"]["trials"]["passed"] == 200


def test_a_judge_with_a_bad_key_stops_the_run_and_keeps_the_traces(project, provider, model):
    provider.faults = {"unauthorized": 1}
    write_suite(
        project,
        sums(300),
        target={"function": "builtins:str"},
        judge=model,
        metrics=["contains_answer"],
        concurrency=2,
    )

    stopped = fairtrial("run", "--json")

    assert stopped.code == 3
    assert "the judge cannot be used" in stopped.json["stopped"]
    assert 0 < stopped.json["variants"]["default"]["trials"]["ok"] < 20

    provider.faults, provider.reply = {}, RIGHT
    metrics = fairtrial("run", "--resume", "--json").json["variants"]["default"]["metrics"]
    assert metrics["contains_answer"]["scored"] == 300


def test_a_judge_that_never_answers_is_an_error_and_the_run_ends(project, provider, model):
    provider.script(RIGHT, RIGHT, Fault("stall"))
    judge = model | {"timeout": 2, "max_retries": 0}

    run = evaluate(sums(3), str, ["contains_answer"], judge=judge, concurrency=1)

    assert (run.metrics["contains_answer"].scored, run.metrics["contains_answer"].errors) == (2, 1)


def test_a_judge_that_cannot_be_reached_is_exit_3_even_with_no_gates(project, provider, model):
    provider.faults = {"server-error": 1}

    run = evaluate(sums(1), str, ["contains_answer"], judge=model | {"max_retries": 0})

    assert (run.verdict, run.report.exit_code) == ("ungated", 3)


def test_a_gate_on_cost_does_not_pass_while_a_cost_is_unknown(project, provider, model):
    provider.script(Fault("no-usage"))

    run = evaluate(sums(5), model, ["cost"], gates=[{"metric": "cost", "max": 2}])

    assert run.verdict == "inconclusive"
