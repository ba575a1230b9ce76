import asyncio
import statistics

import pytest

from fairtrial import InputError, evaluate, load_run
from fairtrial.api import compare
from fairtrial.core.errors import AccessDenied
from fairtrial.core.score import Scale
from fairtrial.stats.means import Groups
from fairtrial.stats.paired import estimate_difference
from tests.support.replays import gsm8k_systems, numbered, pairs, replay, spent, told

DROP = {"metric": "told", "max_drop": 0.02}


def stopping(systems, gate=DROP, **settings):
    calls = []
    return replay(systems, gates=[gate], stop_early=True, calls=calls, **settings), calls


def test_a_clear_regression_stops_with_the_sequences_interval_and_no_p_value(project):
    run, calls = stopping(pairs(losses=300, ties=300))
    report = run.report
    (found,) = report.comparisons

    assert (run.verdict, report.state, report.stopped) == ("fail", "finished", None)
    assert len(calls) < 300
    assert report.early_stop.calls_saved == 1200 - len(calls)
    assert (found.test, found.p_value, found.finding) == ("confidence sequence", None, "worse")
    assert found.low < -0.5 < found.high < -0.02
    assert report.variants["new"].metrics["told"].missing == 0
    assert f"saved {1200 - len(calls):,} target calls" in str(run)
    assert load_run().to_dict() == run.to_dict()
    assert compare(run)["told"].p_value is None


def test_the_order_is_seeded_and_not_the_files(project):
    first, again, other = (
        stopping({"one": [0] * 200}, "all_pass", concurrency=1, **settings)[1]
        for settings in ({}, {"cases": numbered(200)[::-1]}, {"name": "another"})
    )

    assert first[:2] == again[:2] != other[:2]
    assert first[:2] != [0, 1]


def test_groups_stay_together_and_count_once(project):
    cases = numbered(120, lambda number: {"group": f"g{number % 6}"})
    run, calls = stopping(pairs(losses=120), cases=cases, concurrency=1)
    groups = [number % 6 for number in calls]

    assert groups == sorted(groups, key=groups.index)
    assert run.report.early_stop is None, "six values settle nothing at an error of 1%"


def test_quick_answers_do_not_bias_it(project):
    async def right_but_slow(number):
        wrong = int(number) % 5 == 0
        await asyncio.sleep(0 if wrong else 0.05)
        return int(not wrong)

    gate = {"metric": "told", "min": 0.5}
    run = evaluate(numbered(1000), right_but_slow, [told], gates=[gate], stop_early=True)

    assert run.verdict == "pass"
    assert run.report.early_stop.calls_saved > 700


def test_only_a_gate_on_the_estimate_asks_about_this_runs_own_total(project):
    values = {"one": [1] * 168 + [0] * 132}
    gate = {"metric": "told", "min": 0.5}
    estimate, _ = stopping(values, gate, concurrency=1)
    interval, _ = stopping(values, gate | {"confidence": 0.95}, concurrency=1)

    assert estimate.verdict == "pass" and estimate.report.early_stop
    assert interval.report.early_stop is None


def test_the_last_look_gets_what_is_left_of_the_error(project):
    at_95, at_96 = (
        estimate_difference(Groups.of([0] * 30), Scale(), level).low for level in (0.95, 0.96)
    )
    gate = DROP | {"max_drop": -(at_95 + at_96) / 2}

    assert replay(pairs(ties=30), gates=[gate]).verdict == "pass"
    assert stopping(pairs(ties=30), gate)[0].verdict == "inconclusive"


@pytest.mark.parametrize("unknown", ["error", "n/a"])
def test_cases_with_no_score_do_not_let_it_pass_early(project, unknown):
    systems = {"old": [0, 1, 1] * 100, "new": [1, unknown, unknown] * 100}

    assert stopping(systems)[0].verdict == "inconclusive"


def test_it_stops_against_a_baseline_file(project):
    compare(replay({"default": [0, 1] * 200}), promote="main.json")
    gate = DROP | {"baseline": "main.json"}
    whole, _ = stopping({"default": [1] * 400}, gate)
    shrunk, _ = stopping({"default": [1] * 250}, gate)

    assert whole.verdict == "pass" and whole.report.early_stop
    assert whole.report.comparisons[0].left_out.only_baseline == 0
    assert shrunk.report.early_stop is None, "the lost cases could hide a drop"


def test_it_survives_a_resume(project):
    calls, denied = [], [True]

    async def wrong(number):
        if len(calls) == 5 and denied:
            raise AccessDenied("the key has expired")
        calls.append(number)
        return 0

    settings = {"gates": [{"metric": "told", "min": 0.1}], "concurrency": 1}
    first = evaluate(numbered(400), wrong, [told], stop_early=True, **settings)
    denied.clear()
    second = evaluate(numbered(400), wrong, [told], resume=True, **settings)

    assert (first.verdict, first.report.state) == ("inconclusive", "unfinished")
    assert (second.id, second.verdict, second.report.state) == (first.id, "fail", "finished")
    assert len(calls) == len(set(calls)) == 400 - second.report.early_stop.calls_saved < 200


def test_a_gate_that_no_sequence_can_settle_is_told_and_runs_whole(project):
    run, calls = stopping({"one": [5] * 100}, {"metric": "spent", "max": 1}, scorer=spent)

    assert "cannot end this run sooner" in run.report.notices[0]
    assert (run.verdict, len(calls)) == ("fail", 100)
    with pytest.raises(InputError, match="no gates"):
        replay({"one": [1]}, stop_early=True)


@pytest.mark.parametrize("seeds", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_gsm8ks_21_points_take_at_most_15_percent_of_the_calls(project, seeds):
    systems = gsm8k_systems("175b_verification", "175b_finetuning")
    runs = [stopping(systems, name=f"seed {seed}") for seed in range(seeds)]

    assert {run.verdict for run, _ in runs} == {"fail"}
    assert statistics.median(len(calls) for _, calls in runs) <= 0.15 * 2 * 1319
