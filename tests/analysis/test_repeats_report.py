import pytest

from fairtrial import evaluate, score
from tests.support.data import real_data
from tests.support.replays import told


def repeats_of(*answers):
    """A run in which the nth case gives the nth list's answers, one a repeat."""
    left = [iter(each) for each in answers]
    cases = [{"id": f"c{number}", "input": str(number)} for number in range(len(answers))]
    run = evaluate(cases, lambda number: next(left[int(number)]), [told], repeats=len(answers[0]))
    return run.variants["default"].repeats


def test_three_passes_in_five(project):
    found = repeats_of([1, 1, 1, 0, 0]).metrics["told"]

    assert (found.pass_at_k[2].value, found.pass_all_k[2].value) == pytest.approx((0.9, 0.3))


def test_too_few_scored_repeats_give_null_and_are_counted(project):
    repeats = repeats_of([0, "error", "error", "error"])

    for found in (repeats.trials, repeats.metrics["told"]):
        assert found.pass_at_k[1].value == 0
        assert (found.pass_at_k[2].value, found.pass_at_k[2].too_few) == (None, 1)


def test_only_a_case_that_both_passed_and_failed_is_flaky(project):
    found = repeats_of([1, 1], [1, 0], [0, 0], [1, "error"]).trials

    assert (found.flaky, found.flaky_cases) == (1, ("c1",))


def test_a_run_without_repeats_reports_none(project):
    assert repeats_of([1], [0]) is None


def test_tau_benchs_published_figures(project):
    run = score(real_data("traces/tau-bench/gpt-4o-airline.json"), ["outcome"])
    (variant,) = run.variants.values()
    found = variant.repeats.metrics["outcome"]

    assert [round(rate.value, 3) for rate in found.pass_all_k.values()] == [0.42, 0.273, 0.22, 0.2]
    assert [round(rate.value, 4) for rate in found.pass_at_k.values()] == [0.42, 0.5667, 0.66, 0.72]
    assert found.flaky == 12 + 10 + 4
    assert "0.273" in str(run)
