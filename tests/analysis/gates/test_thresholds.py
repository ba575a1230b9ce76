"""Verdicts, from whole runs whose metric gives what each case tells it to."""

import pytest

from fairtrial import Reading, evaluate, metric
from fairtrial.metrics import pending

ERROR, NOT_APPLICABLE, PENDING = "error", "none", "pending"


def told(item):
    if item["gives"] == ERROR:
        raise RuntimeError("broken")
    if item["gives"] == PENDING:
        return pending("look at it")
    return None if item["gives"] == NOT_APPLICABLE else item["gives"]


@metric(range=(0, None), higher_is_better=False, pass_at=None)
def unbounded(item):
    return told(item)


@metric(per_event=True)
def events(item):
    if item["gives"] == ERROR:
        return told(item)
    hits, among = item["gives"]
    return Reading(hits / among, numerator=hits, denominator=among)


def run_of(values, gate, scorer=told):
    cases = [{"input": str(n), "gives": value} for n, value in enumerate(values)]
    gate = gate if "all_pass" in gate else {"metric": "m", **gate}
    return evaluate(cases, str, [{scorer: {"as": "m"}}], gates=[gate])


@pytest.mark.parametrize(
    ("values", "gate", "verdict"),
    [
        ([1] * 8 + [0] * 2, {"min": 0.8}, "pass"),
        ([1] * 7 + [0] * 3, {"min": 0.8}, "fail"),
        ([0.7, 0.1, 0.7, 0.1, 0.4], {"min": 0.4, "max": 0.4}, "pass"),
        ([1] * 3 + [0] * 7, {"max": 0.2}, "fail"),
        # Errors decide nothing unless they could change the outcome.
        ([1] * 9 + [ERROR], {"min": 0.8}, "pass"),
        ([1] * 7 + [0, ERROR, ERROR], {"min": 0.8}, "inconclusive"),
        ([1] * 7 + [0, 0, ERROR], {"min": 0.8}, "inconclusive"),
        ([1] * 5 + [0] * 4 + [ERROR], {"min": 0.8}, "fail"),
        ([1] * 2 + [ERROR] * 18, {"min": 0.5}, "inconclusive"),
        ([0] * 3 + [ERROR] * 7, {"min": 0.8}, "fail"),
        ([0] * 8 + [ERROR] * 2, {"max": 0.1}, "inconclusive"),
        ([1] * 7 + [PENDING] * 3, {"min": 0.8}, "inconclusive"),
        ([ERROR] * 3, {"min": 0, "min_scored": 0}, "pass"),
        # A system cannot win by saying nothing.
        ([1] + [NOT_APPLICABLE] * 9, {"min": 0.8}, "inconclusive"),
        ([1] * 5 + [NOT_APPLICABLE] * 5, {"min": 0.8}, "pass"),
        ([1] + [NOT_APPLICABLE] * 9, {"min": 0.8, "min_scored": 0.1}, "pass"),
        ([1] * 9 + [NOT_APPLICABLE], {"min": 0.8, "min_scored": 10}, "inconclusive"),
        ([NOT_APPLICABLE] * 3, {"min": 0, "min_scored": 0}, "inconclusive"),
        # Wilson's interval for 10 of 10 is [0.722, 1], and for 8 of 10 [0.490, 0.943].
        ([1] * 10, {"min": 0.72, "confidence": 0.95}, "pass"),
        ([1] * 10, {"min": 0.73, "confidence": 0.95}, "inconclusive"),
        ([1] * 8 + [0] * 2, {"min": 0.94, "confidence": 0.95}, "inconclusive"),
        ([1] * 8 + [0] * 2, {"min": 0.95, "confidence": 0.95}, "fail"),
        ([1] * 10 + [ERROR], {"min": 0.72, "confidence": 0.95}, "inconclusive"),
        ([1, 1], {"all_pass": True}, "pass"),
        ([1, 0.9], {"all_pass": True}, "fail"),
        ([1, ERROR], {"all_pass": True}, "inconclusive"),
        ([0, ERROR], {"all_pass": True}, "fail"),
        ([1, PENDING], {"all_pass": True}, "inconclusive"),
        ([1, NOT_APPLICABLE], {"all_pass": True}, "pass"),
        ([1, NOT_APPLICABLE, NOT_APPLICABLE], {"all_pass": True}, "inconclusive"),
    ],
)
def test_a_gates_verdict(project, values, gate, verdict):
    assert run_of(values, gate).verdict == verdict


@pytest.mark.parametrize(
    ("values", "verdict"),
    [([5] * 99 + [ERROR], "inconclusive"), ([50, 50, ERROR], "fail"), ([5, 9], "pass")],
)
def test_an_unknown_score_could_be_any_size_where_the_range_is_open(project, values, verdict):
    assert run_of(values, {"max": 10}, unbounded).verdict == verdict


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([[2, 2], [2, 2]], "inconclusive"),
        ([[9, 9], [0, 1]], "pass"),
        ([[1, 1], [1, 1], [1, 8]], "fail"),
        ([[50, 50], ERROR], "inconclusive"),
    ],
)
def test_a_per_event_gate_pools_events_and_needs_five(project, values, verdict):
    assert run_of(values, {"min": 0.6}, events).verdict == verdict


def test_an_interval_gate_says_how_many_more_cases_would_settle_it(project):
    (gate,) = run_of([1] * 8 + [0] * 2, {"min": 0.6, "confidence": 0.95}).report.gates

    assert gate.reason.startswith("[0.490, 0.943] holds 0.6; about ")
    assert gate.reason.endswith("more cases would settle it")


def test_a_near_miss_is_shown_with_enough_digits(project):
    (gate,) = run_of([0.79996], {"min": 0.8}).report.gates

    assert gate.reason == "0.79996 is below 0.8"


def test_a_gate_holds_for_every_variant_unless_it_names_one(project):
    def verdict(**gate):
        variants = {"good": str, "bad": str.upper}
        gates = [{"metric": "exact", "min": 1, **gate}]
        cases = [{"input": "a", "reference": "a"}]
        return evaluate(cases, variants=variants, metrics=["exact"], gates=gates).verdict

    assert (verdict(), verdict(variant="good"), verdict(variant="bad")) == ("fail", "pass", "fail")
