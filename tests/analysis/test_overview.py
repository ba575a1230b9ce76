"""A listing says of a run what `show` does."""

import pytest

import fairtrial as package
from fairtrial.analysis import overview
from fairtrial.analysis import overview as ending
from fairtrial.analysis.overview import overview_of
from fairtrial.analysis.report import report_on
from fairtrial.core.case import Case, Trial
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.runner.external import Results, import_results
from fairtrial.store.labels import Label, add_labels, undo_label
from fairtrial.store.store import Store
from tests.support.cli import fairtrial, write
from tests.support.following import CHECKS, Follower, append, chat
from tests.support.labelled import answers, run_of, stored, traces_of
from tests.support.suites import sums, write_suite

pytestmark = pytest.mark.usefixtures("project")


def verdicts():
    """Of the latest run: as it is listed, and as it is shown."""
    listed = fairtrial("runs", "--json").json[0]
    return listed["verdict"], fairtrial("show", "--json").json["verdict"]


def assert_overview_is_kept(monkeypatch):
    monkeypatch.setattr(overview, "report_on", lambda _: pytest.fail("it was worked out again"))
    with stored() as run:
        assert overview_of(run).report == report_on(run)


def test_the_listed_verdict_follows_labels_as_they_are_given_and_taken_back():
    with stored(run_of(answers(1), ["human"], gates=["all_pass"])) as run:
        assert verdicts() == ("inconclusive", "inconclusive")
        for value, verdict in ((1, "pass"), (0, "fail")):
            add_labels(run, [Label(traces_of(run)[0], "human", value, "ann")])
            assert verdicts() == (verdict, verdict)
        undo_label(run, "ann")
        undo_label(run, "ann")
        assert verdicts() == ("inconclusive", "inconclusive")


def test_another_versions_verdict_is_worked_out_again(monkeypatch):
    with stored(run_of(answers(1), gates=["all_pass"])) as run:
        run.db.execute("UPDATE runs SET verdict = 'fail'")
    monkeypatch.setattr(package, "__version__", "99.0")
    assert verdicts() == ("pass", "pass")


def test_a_label_that_is_given_while_a_run_ends_is_in_its_overview(monkeypatch):
    def overtaken(run):
        report = report_on(run)
        add_labels(run, [Label(traces_of(run)[0], "human", 0, "ann")])
        return report

    monkeypatch.setattr(ending, "report_on", overtaken)
    run_of(answers(1), ["human"], gates=["all_pass"])
    assert verdicts() == ("fail", "fail")


def test_an_import_keeps_its_overview_and_is_finished_despite_an_error(monkeypatch):
    scores = {"right": Score(status="error", reason="the judge was away")}
    trial = Trial(case=Case(id="a", input="ask"), trace=Trace(), scores=scores)
    with Store(create=True) as store:
        assert import_results(store, Results("tool", "quiz", [trial])).run.state == "finished"
    assert_overview_is_kept(monkeypatch)


def test_merged_shards_keep_their_overview(project, monkeypatch):
    write_suite(project, sums(6), target={"function": "builtins:str"})
    for number in (1, 2):
        fairtrial("run", "--shard", f"{number}/2", "--store", f"{number}.db")
    assert fairtrial("import", "1.db", "2.db").code == 0
    assert_overview_is_kept(monkeypatch)


def test_a_followed_run_keeps_its_overview_when_it_stops(project, monkeypatch):
    suite = 'traces: app.jsonl\nmetrics: ["checks.py:good"]'
    write(project, {"suite.yaml": suite, "checks.py": CHECKS})
    append("app.jsonl", chat(1))
    with Follower() as follower:
        follower.scored(1)
        follower.stop()
    assert_overview_is_kept(monkeypatch)
