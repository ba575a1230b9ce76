import pytest

from fairtrial import run_suite
from tests.support.provider import Fault
from tests.support.suites import RIGHT, sums, write_suite

PATIENCE = {"timeout": 3, "price": {"input": 1, "output": 1}}


@pytest.mark.parametrize(("silences", "scored"), [(1, 1), (2, 0)])
def test_a_judges_attempt_that_timed_out_is_a_call_of_unknown_cost(
    project, provider, model, silences, scored
):
    provider.script(*[Fault("stall")] * silences, RIGHT)
    target, judge = {"function": "builtins:str"}, model | PATIENCE
    write_suite(project, sums(1), target=target, judge=judge, metrics=["contains_answer"])

    run = run_suite()

    spent = run.report.spent["judge"]
    assert (spent.calls, spent.cost_usd) == (2, None)
    (trial,) = run.trials()
    assert trial.scores["contains_answer"].usage.cost_usd is None
    assert run.report.variants["default"].metrics["contains_answer"].scored == scored
