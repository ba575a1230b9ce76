import sys

import pytest

from fairtrial import evaluate
from tests.support.cli import fairtrial, write
from tests.support.suites import sums, write_suite

CASES = [{"id": name, "input": name, "reference": name} for name in ("a", "b", "c")]
FAILING_JUDGE = {"command": [sys.executable, "-c", "raise SystemExit(1)"]}


def raises(item):
    raise RuntimeError


def out_of_range(item):
    return 7


def silent(item):
    return None


def crashes_once(asked):
    return {"b": "b", "c": "c"}[asked]


def last_line(run):
    return str(run).splitlines()[-1]


@pytest.mark.parametrize("metric", [raises, out_of_range])
@pytest.mark.parametrize("target", [str, crashes_once])
def test_a_metric_that_gave_only_errors_makes_an_ungated_run_inconclusive(project, metric, target):
    run = evaluate(CASES, target, ["exact", metric])

    assert run.report.exit_code == 3
    assert last_line(run) == f"INCONCLUSIVE: {metric.__name__} gave only errors"


def test_only_errors_for_one_variant_is_enough(project):
    def reads_a_number(item):
        return int(item["answer"])

    variants = {"digits": lambda _: "1", "words": lambda _: "one"}

    assert evaluate(CASES, metrics=[reads_a_number], variants=variants).report.exit_code == 3


def test_a_judge_that_fails_on_every_call_exits_3_and_can_be_asked_again(project):
    target = {"function": "builtins:str"}
    write_suite(project, sums(2), target=target, judge=FAILING_JUDGE, metrics=["contains_answer"])

    result = fairtrial("run")

    assert (result.code, result.banner) == (3, "INCONCLUSIVE: contains_answer gave only errors")
    assert "If the errors are the judge's, --resume asks it again." in result.out


@pytest.mark.parametrize("target", [str, crashes_once])
def test_some_errors_among_scores_are_counted_and_exit_0(project, target):
    def wrong_or_raises(item):
        return 0 / (item["id"] != "b")

    run = evaluate(CASES, target, [wrong_or_raises])

    assert run.report.exit_code == 0
    assert "with 1 error in place of scores" in last_line(run)


def test_a_banner_names_a_metric_that_never_applied(project):
    assert "but silent scored none" in last_line(evaluate(CASES, str, [silent]))


def test_a_pass_names_an_ungated_metric_that_gave_only_errors(project):
    run = evaluate(CASES, str, ["exact", raises], gates=[{"metric": "exact", "min": 1}])

    assert run.verdict == "pass"
    assert last_line(run).endswith(", but raises gave only errors")


def test_a_metrics_own_errors_point_to_a_rescore_that_mends_them(project):
    write(project, {"checks.py": "def mine(item): return 7"})
    write_suite(project, sums(2), target={"function": "builtins:str"}, metrics=["checks.py:mine"])

    first = fairtrial("run", "--json")
    run = first.json["run"]

    assert f"--rescore {run}." in first.err
    assert "--resume" not in first.err

    write(project, {"mended.py": "def mine(item): return 0.7"})
    write_suite(project, sums(2), target={"function": "builtins:str"}, metrics=["mended.py:mine"])
    second = fairtrial("run", "--rescore", run, "--json")

    assert second.code == 0
    assert second.json["variants"]["default"]["metrics"]["mine"]["value"] == 0.7


def test_a_run_with_trials_left_and_errors_gives_both_steps(project):
    text = str(evaluate(sums(200), str, [raises], fail_fast=True, concurrency=1))

    assert "run the suite again with --resume." in text
    assert "--rescore" in text


def test_trials_that_no_pass_mark_checked_are_counted_beside_those_that_passed(project):
    run = evaluate([*CASES, {"input": "d"}], str, ["exact", "latency"], gates=["all_pass"])

    assert run.variants["default"].trials.unchecked == 1
    assert "Trials: 4 of 4 passed, 1 with no pass mark to meet" in str(run)
    assert last_line(run) == "PASS: all 4 trials passed, 1 with no pass mark to meet"


def test_a_trial_that_any_one_metric_checked_is_not_unchecked(project):
    def only_d(item):
        return True if item["input"] == "d" else None

    run = evaluate([*CASES, {"input": "d"}], str, ["exact", only_d])

    assert last_line(run) == "DONE: 4 of 4 trials passed; no gate applies"
