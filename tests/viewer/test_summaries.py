import sqlite3
from contextlib import closing

import pytest

from fairtrial.analysis import overview
from fairtrial.analysis.overview import overview_of
from fairtrial.analysis.report import report_on
from fairtrial.core.base import Frozen
from fairtrial.store.labels import Label, add_labels
from fairtrial.store.store import Store
from fairtrial.store.summaries import cached_summary


class Count(Frozen):
    count: int


@pytest.fixture
def opened(store):
    with Store(store) as opened:
        yield opened


@pytest.fixture
def reports(monkeypatch):
    """The runs whose reports had to be worked out."""
    asked = []
    monkeypatch.setattr(overview, "report_on", lambda run: asked.append(run.id) or report_on(run))
    return asked


def label_first(run, metric):
    add_labels(run, [Label(next(run.plan()).trace, metric, 0, "ann")])


def test_a_run_keeps_its_whole_report_when_it_ends(opened, reports):
    for run in opened.runs():
        assert overview_of(run).report == report_on(run)
    assert reports == []


@pytest.mark.parametrize("loss", ["DELETE FROM summaries", "UPDATE summaries SET body = '{'"])
def test_a_lost_summary_is_worked_out_once(opened, runs, reports, loss):
    run = opened.find(runs.sums)
    before = overview_of(run)
    opened.db.execute(loss)
    assert overview_of(run) == overview_of(run) == before
    assert reports == [run.id]


def test_a_label_dates_its_own_runs_summary_and_no_other(opened, runs, reports):
    label_first(opened.find(runs.sums), "lenient")
    assert overview_of(opened.find(runs.sums)).report.corrected[0].labels == 1
    overview_of(opened.find(runs.first))
    assert reports == [runs.sums]


def test_a_resume_dates_the_summary(opened, runs):
    run = opened.find(runs.first)
    with opened.reopen(run, run.record) as running:
        opened.db.execute("UPDATE scores SET value = 0 WHERE run = ?", (run.key,))
        assert overview_of(running).report.state == "running"
        opened.end(running, "finished", None, "ungated")
    assert overview_of(opened.find(run.id)).report.summaries[0].value == 0


def test_a_change_made_during_the_work_dates_its_result(opened, runs):
    run = opened.find(runs.waiting)
    cached_summary(run, "count", Count, lambda: label_first(run, "human") or Count(count=1))
    assert cached_summary(run, "count", Count, lambda: Count(count=2)).count == 2


def test_a_locked_store_still_gives_the_summary(opened, store, runs):
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (
            cached_summary(opened.find(runs.sums), "count", Count, lambda: Count(count=1)).count
            == 1
        )
