from types import SimpleNamespace

import pytest

from fairtrial.store.store import Store
from fairtrial.viewer import results


@pytest.fixture
def clock(monkeypatch):
    """Each pass over a run takes `cost` seconds, and no other time goes by."""
    clock = SimpleNamespace(now=0, cost=0)
    overview_of = results.overview_of

    def costly(run):
        clock.now += clock.cost
        return overview_of(run)

    readers = dict.fromkeys(("monotonic", "thread_time", "time"), lambda: clock.now + 1e9)
    monkeypatch.setattr(results, "time", SimpleNamespace(**readers))
    monkeypatch.setattr(results, "overview_of", costly)
    return clock


@pytest.fixture
def running(store, runs):
    with Store(store) as opened:
        run = opened.find(runs.first)
        with opened.reopen(run, run.record) as running:
            yield opened, running


def mean_after_all_become(value, run):
    run.db.execute("UPDATE scores SET value = ? WHERE run = ?", (value, run.key))
    return results.snapshot_of(run).overview.report.summaries[0].value


def test_a_small_run_in_progress_is_always_up_to_date(clock, running):
    assert [mean_after_all_become(value, running[1]) for value in (0, 1)] == [0, 1]
    assert results.snapshot_of(running[1]).as_of is None


def test_a_costly_pass_serves_twenty_times_as_long_as_it_took(clock, running, site):
    _, run = running
    clock.cost = 2
    assert mean_after_all_become(0, run) == 0
    clock.now += 39
    assert mean_after_all_become(1, run) == 0
    assert "its figures are as of" in site.get(f"/runs/{run.id}").text
    clock.now += 1
    assert mean_after_all_become(1, run) == 1


def test_a_run_that_has_ended_is_shown_as_it_ended(clock, running):
    store, run = running
    clock.cost = 2
    mean_after_all_become(0, run)
    store.end(run, "finished", None, "ungated")
    assert mean_after_all_become(1, store.find(run.id)) == 1
