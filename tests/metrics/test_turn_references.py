"""A turn's own `reference`."""

import pytest

from fairtrial import Case, InputError, evaluate, load_run
from fairtrial.core.case import Turn
from tests.support.cli import fairtrial, write


def shout(messages):
    return messages[-1]["content"].upper()


def values_of(case, metrics=(), target=shout):
    (trial,) = evaluate([case], target, metrics).trials()
    return {name: score.value for name, score in trial.scores.items()}, trial.passed


def test_a_turns_metric_uses_the_turns_reference_or_else_the_cases(project):
    turns = [
        {"say": "a", "reference": "A", "metrics": "exact"},
        {"say": "b", "metrics": "exact"},
        {"say": "c", "reference": ["x", "y"], "metrics": "exact"},
    ]
    expected = {"turn1.exact": 1, "turn2.exact": 1, "turn3.exact": 0}
    assert values_of({"turns": turns, "reference": "B"}) == (expected, False)
    assert values_of({"turns": turns})[0] == expected | {"turn2.exact": None}


def test_the_suites_metrics_that_need_a_reference_score_every_turn_that_has_one(project):
    turns = [{"say": "a", "reference": "wrong"}, "b", {"say": "c", "reference": "C"}]
    values, passed = values_of({"turns": turns}, ["exact", "turns_completed"])
    assert values == {"exact": 1, "turns_completed": 1, "turn1.exact": 0, "turn3.exact": 1}
    assert passed is False


def test_the_final_answer_is_never_held_to_an_earlier_turns_reference(project):
    turns = [{"say": "a", "reference": "A"}, "b"]
    assert values_of({"turns": turns}, ["exact"])[0] == {"exact": None, "turn1.exact": 1}
    assert values_of({"turns": turns, "reference": "B", "metrics": ["exact"]})[1] is True


def test_a_turns_own_listing_replaces_the_suites(project):
    turn = {"say": "a", "reference": "A", "metrics": [{"includes": {"as": "own"}}, "exact"]}
    assert values_of({"turns": [turn]}, ["exact"])[0] == {"exact": 1, "own": 1, "turn1.exact": 1}


def test_a_reference_that_a_metric_cannot_read_is_refused_before_any_call(project):
    turns = [{"say": "1", "reference": "no number"}, {"say": "2", "reference": 2}]
    with pytest.raises(InputError, match="no number"):
        values_of({"turns": turns}, ["numeric"])


def test_only_a_given_reference_changes_a_cases_fingerprint():
    cases = [Case(turns=(Turn(say="a", reference=given),)) for given in (None, "A", "B")]
    assert len({case.fingerprint() for case in cases}) == 3
    assert cases[0].fingerprint() == "c1b1cb92a30bdd41"


def test_the_target_never_sees_it_and_a_corrected_one_is_rescored(project):
    suite = """
        cases: [{id: one, turns: [{say: "1.10", reference: %s}, {say: b}]}]
        target: {function: "app.py:answer"}
        metrics: [exact]
    """
    app = """
        def answer(messages):
            print(messages, file=open("seen.txt", "a"))
            return messages[-1]["content"]
    """
    write(project, {"suite.yaml": suite % "hidden", "app.py": app})
    fairtrial("run")
    assert load_run().metrics["turn1.exact"].value == 0
    seen = (project / "seen.txt").read_text()

    write(project, {"suite.yaml": suite % "1.10"})
    fairtrial("run", "--rescore", "latest")

    assert load_run().metrics["turn1.exact"].value == 1
    assert (project / "seen.txt").read_text() == seen and "hidden" not in seen
