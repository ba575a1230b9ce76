import math

import pytest

from fairtrial.analysis.report import report_on
from fairtrial.core.case import Case, Trial
from fairtrial.core.errors import InputError
from fairtrial.core.score import Scale, Score
from fairtrial.core.trace import Trace
from fairtrial.runner.external import Results, import_results
from fairtrial.store.record import MetricRecord
from fairtrial.store.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db", create=True) as opened:
        yield opened


def trial(case, status="ok", **values):
    scores = {name: Score(status="scored", value=value) for name, value in values.items()}
    return Trial(case=Case(id=case, input=f"ask {case}"), trace=Trace(status=status), scores=scores)


def stored(store, trials, **fields):
    return import_results(store, Results("tool", "quiz", iter(trials), **fields))


def test_scored_trials_become_a_finished_run(store):
    trials = [trial("a", right=1), trial("b", right=0), trial("c", right=1), trial("d", right=1)]
    run = stored(store, trials, metrics={"right": Scale(pass_at=1)}).run

    assert run.state == "finished"
    assert [each.passed for each in run.trials()] == [True, False, True, True]
    assert report_on(run).variants["default"].metrics["right"].value == 0.75


def test_the_same_results_in_any_order_are_stored_once(store):
    trials = [trial("a", right=1), trial("b", right=0)]
    first, again = stored(store, trials), stored(store, trials[::-1])

    assert (first.is_new, again.is_new, again.run.id) == (True, False, first.run.id)
    assert stored(store, [trial("a", right=1), trial("b", right=1)]).is_new
    assert stored(store, trials, origin="another run").is_new


def test_a_metric_keeps_its_fingerprint_until_its_definition_changes(store):
    def record(value, **fields):
        return stored(store, [trial("a", right=value)], **fields).run.record.metrics["right"]

    assert record(1) == record(0)
    assert record(1) != record(1, definitions={"right": {"ignore_case": True}})


@pytest.mark.parametrize("value", [math.nan, math.inf, 7, None])
def test_a_value_that_cannot_be_averaged_is_an_error(store, value):
    run = stored(store, [trial("a", right=value)], metrics={"right": Scale(pass_at=1)}).run
    (only,) = run.trials()

    assert (only.scores["right"].status, only.scores["right"].value) == ("error", None)
    assert only.passed is None


def test_an_undeclared_metric_is_unbounded_once_a_value_leaves_0_to_1(store):
    run = stored(store, [trial("a", words=12, share=0.5), trial("b", words=1, share=1)]).run

    assert run.record.metrics["words"].scale == Scale(low=None, high=None)
    assert run.record.metrics["share"].scale == Scale()


def test_a_missing_score_is_an_error_only_where_the_trial_failed(store):
    run = stored(store, [trial("a", right=1), trial("b"), trial("c", status="failed")]).run

    statuses = [each.scores["right"].status for each in run.trials()]
    assert statuses == ["scored", "not_applicable", "error"]


def test_a_metric_of_some_cases_gives_the_others_no_score(store):
    own = MetricRecord(fingerprint="f", source="regex", scale=Scale(), per_case=True)
    run = stored(store, [trial("a", own=1), trial("b")], metrics={"own": own}).run

    assert run.record.metrics["own"] == own
    assert [list(each.scores) for each in run.trials()] == [["own"], []]


def test_two_trials_of_one_case_are_its_repeats(store):
    run = stored(store, [trial("", right=1), trial("", right=0)]).run

    assert run.record.cases == 1
    assert [each.repeat for each in run.trials()] == [0, 1]


def test_results_with_no_trials_are_refused(store):
    with pytest.raises(InputError, match="no trials"):
        stored(store, [])
    assert not list(store.runs())
