"""Whatever a user's metric does, it lands in one row of the status table."""

import asyncio
import functools
import sys

import numpy as np
import pytest

from fairtrial import InputError, Reading, evaluate, metric
from fairtrial.metrics import not_applicable, regex


def score_of(listing, target=str, case=None):
    (trial,) = evaluate([case or {"input": "hello"}], target, [listing]).trials()
    (score,) = trial.scores.values()
    return score


@pytest.mark.parametrize(
    ("result", "status", "value", "reason"),
    [
        (True, "scored", 1, ""),
        (np.bool_(False), "scored", 0, ""),
        (np.float32(0.5), "scored", 0.5, ""),
        (1 + 1e-12, "scored", 1, ""),
        (Reading(0.25, "a quarter"), "scored", 0.25, "a quarter"),
        (None, "not_applicable", None, ""),
        (float("nan"), "error", None, "nan"),
        (7, "error", None, "@metric(range="),
        ("0.5", "error", None, "returned a str"),
        ({"score": 1}, "error", None, "returned a dict"),
    ],
)
def test_what_a_metric_returns(project, result, status, value, reason):
    score = score_of(lambda item: result)

    assert (score.status, score.value) == (status, value)
    assert reason in (score.reason or "")


async def cancels(item):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "broken",
    [lambda item: item["absent"], lambda item: sys.exit(3), lambda _: next(iter([])), cancels],
)
def test_a_metric_that_raises_is_an_error_and_the_run_goes_on(project, broken):
    assert score_of(broken).status == "error"


def test_a_metric_that_hangs_is_an_error(project, monkeypatch):
    monkeypatch.setattr("fairtrial.metrics.scoring.USER_METRIC_SECONDS", 0.05)

    async def hangs(item):
        await asyncio.Event().wait()

    assert "gave nothing" in score_of(hangs).reason


def test_a_blocking_metric_can_say_why_it_does_not_apply(project):
    assert score_of(lambda item: not_applicable("too short")).reason == "too short"


def test_a_failed_trial_takes_the_worst_value_in_the_metrics_own_direction(project):
    @metric(range=(1, 5), higher_is_better=False)
    def harm(item):
        return 1

    @metric(range=(0, None), higher_is_better=False)
    def mistakes(item):
        return 0

    assert score_of(harm, int).value == 5
    assert score_of(mistakes, int).status == "error"


def test_a_target_adds_keys_but_cannot_replace_the_reference(project):
    seen = {}

    def target(asked):
        return {"answer": "wrong", "reference": "wrong", "contexts": ["c"]}

    score_of(lambda item: seen.update(item), target, {"input": "q", "reference": "right", "x": 1})

    expected = {"question": "q", "answer": "wrong", "reference": "right", "contexts": ["c"], "x": 1}
    assert seen.items() >= expected.items()


def test_pass_at_moves_the_pass_mark(project):
    def most(item):
        return 0.75

    def passed(options):
        return evaluate(["q"], str, [{most: options}]).variants["default"].trials.passed

    marks = [{}, {"pass_at": 0.75}, {"pass_at": 0.8}, {"pass_at": None}]
    assert list(map(passed, marks)) == [0, 1, 0, 1]
    with pytest.raises(InputError, match="0 to 1"):
        passed({"pass_at": 70})


def test_options_are_converted_by_their_annotations(project):
    def longer(item, *, than: int, word: str = ""):
        return len(item["answer"]) > than and word == "42"

    assert score_of({longer: {"than": "3", "word": 42}}).value == 1
    assert score_of(functools.partial(regex, pattern="^h")).value == 1
    with pytest.raises(InputError, match='the option "than" of longer is wrong'):
        score_of({longer: {"than": "three"}})


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ({"gold": ["x"]}, {"retrieved": ["y"], "gold": ["y"]}),
        ({"gold": ["x"], "retrieved": ["x"]}, {"sources": ["y"]}),
    ],
)
def test_a_target_is_scored_on_its_own_results_against_the_cases_truth(project, case, output):
    assert score_of("retrieval.recall", lambda _: output, {"input": "q", **case}).value == 0


def test_a_metric_that_changes_its_item_changes_no_others(project):
    def sorts(item):
        item["retrieved"].sort()
        return 1

    cases = [{"input": "q", "gold": ["z"]}]
    run = evaluate(cases, lambda _: {"retrieved": ["z", "a"]}, [sorts, "retrieval.mrr"])

    assert run.metrics["retrieval.mrr"].value == 1


def test_an_answer_that_cannot_be_written_is_a_failed_trial(project):
    run = evaluate(["q"], lambda _: 10**5000)

    assert [trial.trace.status for trial in run.trials()] == ["failed"]


def annotated(said: str):
    return "sorry" not in said


@pytest.mark.parametrize(
    ("function", "parameter"),
    [
        (lambda answer, reference: answer == reference, "answer"),
        (lambda output: "sorry" not in output, "output"),
        (lambda a, b: a == b, "b"),
        (lambda item, contexts: bool(contexts), "contexts"),
        (annotated, "said"),
    ],
)
def test_a_metric_written_to_take_parts_of_the_item_is_refused(project, function, parameter):
    with pytest.raises(InputError, match=f'takes "{parameter}", but a metric is called with'):
        score_of(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda row: 1,
        lambda item, _: 1,
        lambda item, eval_context: 1,
        lambda *given: 1,
        lambda item, expected=1: expected,
    ],
)
def test_other_names_for_the_item_and_its_context_are_taken(project, function):
    assert score_of(function).value == 1


def test_a_metric_that_needs_the_workspace_gets_the_files_as_each_turn_left_them(project):
    @metric(needs=("workspace",))
    def says_one(item):
        return item["workspace"] == {"notes": b"one", "seed": b"0"}

    def writes(chat, workspace):
        (workspace / "notes").write_text(chat[-1]["content"])
        return "done"

    case = {
        "files": {"seed": "0"},
        "turns": [{"say": "one", "metrics": [says_one]}, {"say": "two"}],
    }
    (trial,) = evaluate([case], writes, [says_one]).trials()

    values = {name: score.value for name, score in trial.scores.items()}
    assert values == {"turn1.says_one": 1, "says_one": 0}


def test_each_turns_metrics_see_that_turns_contexts(project):
    @metric(needs=("contexts",))
    def on_topic(item):
        return item["contexts"] == [f"about {item['question']}"]

    def search(chat):
        return {"answer": "ok", "contexts": [f"about {chat[-1]['content']}"]}

    case = {"turns": [{"say": say, "metrics": [on_topic]} for say in ("cats", "dogs")]}
    (trial,) = evaluate([case], search, []).trials()

    assert [score.value for score in trial.scores.values()] == [1, 1]


def test_what_a_metric_changes_is_seen_by_no_other_call(project):
    def spoils(item, *, words):
        call = item["trace"].tool_calls[0]
        found = [words.pop(), item["contexts"].pop(), call.arguments.pop("q")]
        return found == ["w", "c", 1]

    def search(_):
        return {"answer": "a", "tool_calls": [{"name": "find", "arguments": {"q": 1}}]}

    listed = [{spoils: {"words": ["w"], "as": name}} for name in ("first", "second")]
    run = evaluate([{"input": "x", "contexts": ["c"]}], search, listed, repeats=2)

    assert [[score.value for score in trial.scores.values()] for trial in run.trials()] == [
        [1, 1]
    ] * 2
