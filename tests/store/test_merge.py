import random

import pytest

from tests.support.cli import fairtrial, write
from tests.support.provider import Fault, Provider
from tests.support.suites import sums, write_suite

OF_ONE_SITTING = ("run", "started", "seconds")
STORES = ["1.db", "2.db", "3.db"]


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def suite(project, provider):
    """Thirty cases, twelve of them in groups of three; a fifth have a wrong reference."""
    cases = [
        case
        | ({"group": f"g{n // 3}"} if n < 12 else {})
        | ({"reference": "wrong"} if n % 5 == 0 else {})
        | ({"metrics": ["numeric"]} if n == 7 else {})
        for n, case in enumerate(sums(30))
    ]
    price = {"input": 0, "output": 1_000_000}
    model = {"model": "openai/mock", "base_url": provider.url, "price": price, "max_retries": 0}
    keys = {
        "variants": {"adds": model, "echoes": {"function": "builtins:str"}},
        "repeats": 2,
        "gates": [{"metric": "exact", "min": 0.8, "variant": "adds"}],
    }

    def rewrite(order=None, **changes):
        rows = random.Random(order).sample(cases, len(cases)) if order else cases
        write_suite(project, rows, **keys | changes)

    rewrite()
    return rewrite


def run_shard(number, *flags):
    return fairtrial("run", "--shard", f"{number}/3", "--store", f"{number}.db", "--json", *flags)


def merged(*paths):
    result = fairtrial("import", *paths, "--store", "merged.db", "--json")
    assert result.code == {"inconclusive": 3, "fail": 1}.get(result.json["verdict"], 0)
    return result.json


def refusal(*paths):
    result = fairtrial("import", *paths, "--store", "merged.db")
    assert result.code == 2
    return result.err


def trials(store):
    lines = fairtrial("export", "--store", store).lines
    return [(t["case"], t["variant"], t["repeat"], t["answer"], t["scores"]) for t in lines]


def lasting(report):
    return {key: value for key, value in report.items() if key not in OF_ONE_SITTING}


def test_merged_shards_give_the_report_of_one_run(suite):
    whole = fairtrial("run", "--store", "whole.db", "--json").json
    for number in (1, 2, 3):
        suite(order=number - 1)
        assert run_shard(number).code == 0

    report = merged(*reversed(STORES))

    assert (report["verdict"], report["spent"]["target"]["known_cost_usd"]) == ("pass", 60)
    assert lasting(report) == lasting(whole)
    assert trials("merged.db") == trials("whole.db")
    assert merged(*STORES)["run"] == report["run"]


def test_a_shard_keeps_groups_together_and_says_what_it_is(suite):
    report = run_shard(2).json
    ids = {trial[0] for trial in trials("2.db")}

    assert (report["verdict"], report["cases"]) == ("ungated", len(ids))
    assert f"This is shard 2/3, with {len(ids)} of the 30 cases" in report["notices"][0]
    groups = [{f"q{n}" for n in range(first, first + 3)} for first in (0, 3, 6, 9)]
    assert {len(ids & group) for group in groups} == {0, 3}


def test_a_missing_shards_trials_are_not_run_and_a_resume_plays_them(suite, provider):
    given = run_shard(1).json["cases"] + run_shard(3).json["cases"]

    report = merged("1.db", "3.db")

    counts = report["variants"]["adds"]["trials"]
    assert (counts["total"], counts["not_run"]) == (60, 60 - 2 * given)
    assert (report["verdict"], report["state"]) == ("inconclusive", "unfinished")
    assert "without the shard 2/3" in report["notices"][-1]
    assert fairtrial("run", "--resume", "--store", "merged.db").code == 0
    assert provider.stats()["requests"] == 60


def test_once_every_shard_is_imported_a_resume_pays_for_none_again(suite, provider):
    assert [run_shard(number).code for number in (1, 2, 3)] == [0, 0, 0]
    merged("1.db", "3.db")
    merged(*STORES)

    assert fairtrial("run", "--resume", "--store", "merged.db").code == 2
    assert provider.stats()["requests"] == 60


def test_a_merged_run_is_held_to_the_baseline_that_its_shards_had(suite):
    fairtrial("run", "--variant", "adds")
    fairtrial("compare", "latest", "--promote", "main.json")
    gates = [{"metric": "exact", "baseline": "main.json", "max_drop": 0.05, "about": "population"}]
    suite(variants={"adds": {"function": "builtins:str"}}, gates=gates)
    whole = fairtrial("run", "--store", "whole.db", "--json").json
    assert [run_shard(number).code for number in (1, 2, 3)] == [0, 0, 0]

    report = merged(*STORES)

    assert report["verdict"] == "fail"
    assert lasting(report) == lasting(whole)


def test_joined_shards_take_one_look_at_the_rounds_that_they_played(suite, provider):
    fairtrial("run", "--variant", "adds", "--promote", "main.json", "--rounds", 2)
    gates = [{"metric": "exact", "baseline": "main.json", "max_drop": 0.05}]
    suite(variants={"adds": {"function": "builtins:str"}}, gates=gates)
    assert [run_shard(number).code for number in (1, 2, 3)] == [0, 0, 0]

    report = merged(*STORES)

    outcome = report["gates"][0]["variants"]["adds"]
    assert (outcome["verdict"], outcome["about"], outcome["rounds"]) == ("fail", "suite", 2)
    assert (report["rounds"], report["state"]) == (None, "finished")


def test_a_shard_resumes_as_that_shard(suite, provider):
    provider.script(Fault("server-error"))
    assert [run_shard(number).code for number in (1, 2, 3)] == [3, 0, 0]
    assert merged(*STORES)["state"] == "unfinished"

    assert fairtrial("run", "--resume", "--store", "1.db").code == 0

    assert (merged(*STORES)["state"], provider.stats()["requests"]) == ("finished", 61)


def test_shards_in_one_store_merge_into_it_with_their_files(project):
    write(
        project, {"shard_agent.py": "def edit(text, workspace): (workspace / 'a').write_text(text)"}
    )
    checks = [{"file_contains": {"path": "a", "text": "new"}}]
    cases = [{"input": f"new {n}", "files": {"a": f"old {n}"}} for n in range(4)]
    write_suite(project, cases, target={"function": "shard_agent.py:edit"}, metrics=checks)
    for shard in ("1/2", "2/2"):
        assert fairtrial("run", "--shard", shard, "--store", "merged.db").code == 0

    run = merged("merged.db")["run"]

    rescored = fairtrial("run", "--rescore", run, "--store", "merged.db", "--json").json
    assert rescored["variants"]["default"]["trials"]["passed"] == 4


@pytest.mark.parametrize(
    ("changes", "differing"),
    [
        ({"name": "other"}, "suite"),
        ({"repeats": 1}, "cases or repeats"),
        ({"metrics": ["exact", "includes"]}, "metrics or judge"),
        ({"gates": []}, "gates"),
    ],
)
def test_shards_of_different_runs_are_refused(suite, changes, differing):
    run_shard(1)
    suite(**changes)
    run_shard(2)

    assert f"they differ in their {differing}" in refusal("1.db", "2.db")


def test_a_shard_given_twice_or_a_store_with_none_is_refused(suite):
    run_shard(1)
    fairtrial("run", "--limit", 1, "--store", "whole.db")

    assert "shard 1/3 is also in" in refusal("1.db", "1.db")
    assert "holds no shard" in refusal("1.db", "whole.db")
    assert "2.db: this is not a shard's store" in refusal("1.db", "2.db")
    assert fairtrial("runs", "--store", "merged.db", "--json").json == []


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["0/3"], "I from 1 to N"),
        (["4/3"], "I from 1 to N"),
        (["2"], "I from 1 to N"),
        (["1/23"], "fill only 22 shards"),
        (["1/2", "--stop-early"], "needs the whole run"),
    ],
)
def test_a_shard_that_cannot_be_is_bad_input(suite, flags, problem):
    refused = fairtrial("run", "--shard", *flags)

    assert (refused.code, problem in refused.err) == (2, True)
