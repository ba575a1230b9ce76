import itertools

from fairtrial import evaluate
from tests.support.cli import fairtrial
from tests.support.provider import Fault
from tests.support.suites import RIGHT, sums, write_suite


def test_rescoring_makes_a_new_run_and_needs_neither_the_target_nor_its_key(
    project, provider, model, monkeypatch
):
    write_suite(project, sums(5), target=model)
    first = fairtrial("run", "--json").json
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    keyless = model | {"api_key_env": "NO_SUCH_KEY"}
    write_suite(project, sums(5), target=keyless, metrics=["numeric", "tokens"])

    second = fairtrial("run", "--rescore", first["run"][:6], "--json").json

    assert provider.stats()["requests"] == 5
    assert second["run"] != first["run"]
    assert second["variants"]["default"]["metrics"]["numeric"]["numerator"] == 5
    assert second["variants"]["default"]["usage"] == first["variants"]["default"]["usage"]
    assert second["spent"]["target"]["cost_usd"] == 0
    assert list(fairtrial("export", first["run"]).lines[0]["scores"]) == ["exact"]


def test_rescoring_takes_corrected_references_and_leaves_out_changed_inputs(project, model):
    cases = sums(3)
    write_suite(project, [cases[0] | {"reference": "wrong"}, *cases[1:]], target=model)
    fairtrial("run")
    write_suite(project, [*cases[:2], cases[2] | {"input": "7 + 7"}], target=model)

    report = fairtrial("run", "--rescore", "latest", "--json").json

    exact = report["variants"]["default"]["metrics"]["exact"]
    assert (exact["numerator"], exact["denominator"]) == (2, 2)
    assert report["notices"][0].startswith("Left out: 1 case of run")


def test_rescoring_with_the_same_judge_calls_nothing_and_spends_nothing(project, provider, model):
    provider.reply = RIGHT
    first = evaluate(sums(4), str, ["contains_answer"], judge=model)

    second = evaluate(sums(4), str, ["contains_answer"], judge=model, rescore=first.id)

    assert provider.stats()["requests"] == first.report.spent["judge"].calls == 4
    assert (second.report.spent["judge"].calls, second.report.spent["judge"].cost_usd) == (0, 0)
    assert second.metrics["contains_answer"].value == 1


def test_a_judges_errors_are_not_cached(project, provider, model):
    provider.faults, provider.reply = {"server-error": 1}, RIGHT
    settings = {"metrics": ["contains_answer"], "judge": model | {"max_retries": 0}}
    first = evaluate(sums(3), str, **settings)
    provider.faults = {}

    second = evaluate(sums(3), str, **settings, rescore=first.id)

    assert first.metrics["contains_answer"].errors == second.metrics["contains_answer"].scored == 3


def test_repeats_and_samples_are_each_their_own_call(project, provider, model):
    counter = itertools.count(1)
    provider.script(RIGHT, RIGHT | {"contains_answer": 0.0}, RIGHT)
    provider.reply = RIGHT

    run = evaluate(
        sums(1),
        lambda _: str(next(counter)),
        ["contains_answer"],
        judge=model | {"samples": 3},
        repeats=3,
        concurrency=1,
    )

    trials = list(run.trials())
    assert [trial.trace.answer for trial in trials] == ["1", "2", "3"]
    assert provider.stats()["requests"] == 9
    assert trials[0].scores["contains_answer"].confidence < 1


def test_a_target_is_cached_only_when_asked_and_by_repeat(project, provider, model):
    for _ in range(2):
        evaluate(sums(2), model, ["exact"])
    assert provider.stats()["requests"] == 4

    provider.script(Fault("context-length"))
    runs = [evaluate(sums(2), model | {"cache": True}, ["exact"], repeats=2) for _ in range(2)]

    assert provider.stats()["requests"] == 4 + 4 + 1
    assert [run.report.spent["target"].cost_usd for run in runs] == [3, 1]
    assert runs[1].metrics["exact"].value == 1


def test_only_failed_plays_each_variants_own_failures(project, provider, model):
    variants = {"model": model, "echo": {"function": "builtins:str"}}
    cases = [*sums(3), {"id": "same", "input": "hello", "reference": "hello"}]
    write_suite(project, cases, variants=variants, concurrency=1)
    provider.script("1", "wrong")
    fairtrial("run")

    again = fairtrial("run", "--only-failed", "--json").json

    played = [(line["case"], line["variant"]) for line in fairtrial("export").lines]
    assert played == [("q0", "echo"), ("q1", "echo"), ("q1", "model"), ("q2", "echo")]
    assert "do not speak for the whole suite" in again["notices"][0]


def test_rescoring_says_when_it_scores_other_text_than_the_user_may_expect(project, monkeypatch):
    monkeypatch.setenv("LEAKED_KEY", "k3y-0123456789abcdef")
    cases = [{"input": "q", "answer": "it is k3y-0123456789abcdef"}]
    evaluate(cases, metrics=["json_valid"])

    stored, redacted = evaluate(cases, metrics=["json_valid"], rescore="latest").report.notices

    assert "whatever the files now hold" in stored
    assert "1 trace held a secret" in redacted
