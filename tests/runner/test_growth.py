"""The store's work grows in step with a run's size. It is counted in SQLite's own steps."""

import sqlite3

from fairtrial import run_suite
from fairtrial.store.merge import merge_stores
from fairtrial.store.prune import delete_runs
from fairtrial.store.store import Store
from tests.support.suites import sums, write_suite


def steps_of_each(folder, cases, steps):
    write_suite(folder, sums(cases), target={"function": "builtins:str"})
    at = {"suite": folder, "store": folder / "runs.db"}
    run_suite(**at, fail_fast=True, concurrency=1)
    with Store(at["store"]) as store:
        work = {
            "resume": lambda: run_suite(**at, resume=True),
            "rescore": lambda: run_suite(**at, rescore="latest", fail_fast=True),
            "only failed": lambda: run_suite(**at, only_failed=True, fail_fast=True),
            "shard": lambda: run_suite(**at, shard="1/2"),
            "merge": lambda: merge_stores([store.path], store),
            "delete": lambda: delete_runs(store, list(store.runs())[:2]),
        }
        for name, do in work.items():
            steps.clear()
            do()
            yield name, len(steps)


def test_four_times_the_cases_take_about_four_times_the_work(project, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **keywords):
        connection = connect(*arguments, **keywords)
        connection.set_progress_handler(lambda: steps.append(None), 100)
        return connection

    monkeypatch.setattr(sqlite3, "connect", counting)

    small = dict(steps_of_each(project / "small", 200, steps))
    large = dict(steps_of_each(project / "large", 800, steps))

    ratios = {name: large[name] / small[name] for name in small}
    assert {name: ratio for name, ratio in ratios.items() if ratio > 5} == {}
