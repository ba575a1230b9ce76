"""Runs on a scheduler and workers that were started by their own commands, in other folders."""

import re
import signal
import socket

import pytest

from tests.support.cli import fairtrial, finished, spawn, write
from tests.support.clusters import Cluster, wait_until
from tests.support.provider import Raw
from tests.support.suites import RIGHT, sums, write_suite

pytestmark = pytest.mark.slow

CONCURRENCY = 8
CHECKS = {
    "cluster_checks.py": """
        from pathlib import Path
        from cluster_rules.divisors import DIVISOR

        def remainder(item):
            return int(item["answer"]) % DIVISOR / int(Path("scale.txt").read_text())
    """,
    "cluster_rules/divisors.py": "DIVISOR = 7",
    "scale.txt": "10",
}


@pytest.fixture
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started.start()


def scores():
    return [
        (
            line["case"],
            line["answer"],
            {name: each["value"] for name, each in line["scores"].items()},
        )
        for line in fairtrial("export").lines
    ]


def run_until(provider, requests, *flags):
    process = spawn("run", "--json", *flags)
    wait_until(lambda: provider.stats()["requests"] >= requests or process.poll() is not None)
    assert process.poll() is None, finished(process)
    return process


def test_with_a_worker_killed_mid_run_the_scores_equal_the_local_runs(
    project, provider, model, cluster
):
    provider.latency_s = 0.03
    write(project, CHECKS)
    metrics = ["exact", "cluster_checks.py:remainder"]
    write_suite(project, sums(400), target=model, metrics=metrics, concurrency=CONCURRENCY)
    local = fairtrial("run", "--json").json
    expected = scores()
    cluster.add_workers(2)

    process = run_until(provider, 500, "--cluster", cluster.address)
    cluster.workers[0].kill()
    result = finished(process)

    assert result.code == 0, result.err
    assert scores() == expected
    assert expected[9] == ("q9", "10", {"exact": 1, "remainder": 0.3})
    assert result.json["variants"] == local["variants"]
    assert 800 <= provider.stats()["requests"] <= 800 + CONCURRENCY
    assert provider.stats()["peak_in_flight"] <= CONCURRENCY


def test_a_run_goes_from_here_to_a_cluster_and_back(project, provider, model, cluster):
    provider.latency_s = 0.03
    write_suite(project, sums(600), target=model, concurrency=CONCURRENCY, gates=["all_pass"])
    cluster.add_workers(2)
    there = ["--resume", "--cluster", cluster.address]

    for requests, flags, ending in [
        (100, [], signal.SIGKILL),
        (200, there, signal.SIGKILL),
        (300, there, signal.SIGINT),
    ]:
        process = run_until(provider, requests, *flags)
        process.send_signal(ending)
        assert "Traceback" not in finished(process).err

    assert fairtrial("run", "--resume").banner == "PASS: all 600 trials passed"
    assert provider.stats()["requests"] <= 600 + 3 * CONCURRENCY
    assert len(fairtrial("runs", "--json").json) == 1


def test_a_worker_whose_driver_dies_while_it_judges_is_free_for_the_resume(
    project, provider, model, cluster
):
    provider.reply = RIGHT
    cluster.add_workers(1)
    target, metrics = {"function": "builtins:str"}, ["contains_answer"]
    write_suite(project, sums(200), target=target, judge=model, metrics=metrics)
    process = run_until(provider, 40, "--cluster", cluster.address)
    process.kill()
    finished(process)

    report = fairtrial("run", "--resume", "--cluster", cluster.address, "--json").json

    assert report["variants"]["default"]["metrics"]["contains_answer"]["numerator"] == 200
    assert provider.stats()["requests"] <= 200 + 32


def test_the_caps_hold_across_workers_and_one_that_joins(project, provider, model, cluster):
    provider.reply, provider.latency_s = RIGHT, 0.1
    cluster.add_workers(2)
    target = {"function": "builtins:str"}
    write_suite(
        project,
        sums(100),
        target=target,
        judge=model | {"samples": 3},
        metrics=["contains_answer"],
        concurrency=3,
    )
    process = run_until(provider, 5, "--cluster", cluster.address)
    cluster.add_workers(1)
    assert finished(process).code == 0
    assert (provider.stats()["requests"], provider.stats()["peak_in_flight"]) == (300, 3)

    provider.requests.clear()
    write_suite(project, sums(33), target=model | {"requests_per_minute": 600})
    assert fairtrial("run", "--cluster", cluster.address).code == 0
    # Three start at once, and then ten a second. Three workers with the whole cap would take 1 s.
    assert provider.requests[-1].at - provider.requests[0].at > 2.5


def test_max_cost_and_stopping_early_work_on_a_cluster(project, provider, model, cluster):
    cluster.add_workers(2)
    gates = [{"metric": "exact", "min": 0.5, "confidence": 0.95}]
    write_suite(project, sums(1000), target=model, gates=gates, concurrency=4)

    capped = fairtrial("run", "--cluster", cluster.address, "--max-cost", 10.5, "--json")
    assert (capped.code, provider.stats()["requests"]) == (3, 10)

    early = fairtrial("run", "--cluster", cluster.address, "--stop-early", "--json")
    assert (early.code, early.json["early_stop"]["trials_saved"] > 800) == (0, True)


def test_workers_use_their_own_key_and_it_reaches_no_log_or_store(
    project, provider, model, cluster, monkeypatch
):
    ours, theirs = "sk-of-the-driver-0123456789", "sk-of-the-workers-0123456789"
    debugging = {"DASK_LOGGING__DISTRIBUTED": "debug"}
    cluster.add_workers(2, TRIAL_API_KEY=theirs, **debugging)
    monkeypatch.setenv("TRIAL_API_KEY", ours)

    def echo(request):
        said = f"you sent {request.headers['authorization']}"
        if request.prompt == "0 + 1":
            return Raw(400, {"error": {"message": said}})
        return said if re.fullmatch(r"\d \+ 1", request.prompt) else RIGHT | {"reason": said}

    provider.reply, keyed = echo, model | {"api_key_env": "TRIAL_API_KEY"}
    write_suite(project, sums(6), target=keyed, judge=keyed, metrics=["contains_answer"])

    result = finished(spawn("run", "--cluster", cluster.address, "--transcript"))

    assert {each.headers["authorization"] for each in provider.requests} == {f"Bearer {theirs}"}
    stored = b"".join(path.read_bytes() for path in (project / ".fairtrial").iterdir())
    assert b"you sent Bearer [redacted]" in stored
    assert "fairtrial-" in cluster.logs()
    for key in (ours, theirs):
        assert key not in cluster.logs() + result.out + result.err
        assert key.encode() not in stored


def test_a_worker_that_lacks_the_key_is_named_before_any_call(
    project, provider, model, cluster, monkeypatch
):
    cluster.add_workers(1)
    monkeypatch.setenv("TRIAL_API_KEY", "sk-of-the-driver-0123456789")
    write_suite(project, sums(3), target=model | {"api_key_env": "TRIAL_API_KEY"})

    refused = fairtrial("run", "--cluster", cluster.address)

    assert (refused.code, provider.requests) == (2, [])
    assert re.search(r"the worker at tcp://127\.0\.0\.1:\d+: .*TRIAL_API_KEY", refused.err)
    assert fairtrial("runs", "--json").json == []


def test_losing_the_scheduler_leaves_a_run_that_resumes(project, provider, model, cluster):
    provider.latency_s = 0.03
    cluster.add_workers(1)
    write_suite(project, sums(300), target=model, concurrency=CONCURRENCY, gates=["all_pass"])
    process = run_until(provider, 50, "--cluster", cluster.address)

    cluster.scheduler.kill()
    lost = finished(process)

    assert (lost.code, lost.json["state"]) == (3, "unfinished")
    assert "Traceback" not in lost.err
    assert fairtrial("run", "--resume").banner == "PASS: all 300 trials passed"


def test_an_address_where_nothing_listens_is_bad_input(project, model, monkeypatch):
    monkeypatch.setattr("fairtrial.features.cluster.connect.CONNECT_SECONDS", 1)
    write_suite(project, sums(3), target=model)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        refused = fairtrial("run", "--cluster", f"tcp://127.0.0.1:{ours.getsockname()[1]}")

    assert (refused.code, "no Dask scheduler answers" in refused.err) == (2, True)


def test_a_file_that_workers_are_not_sent_is_named_and_is_no_failure(project, cluster, monkeypatch):
    app = """
        from pathlib import Path

        def answer(question):
            name = "../shared.txt" if question == "0 + 1" else "nowhere.txt"
            return (Path(__file__).parent / name).read_text()
    """
    write(project, {"shared.txt": "1", "evals/app.py": app})
    write_suite(project / "evals", sums(2), target={"function": "app.py:answer"})
    monkeypatch.chdir(project / "evals")
    cluster.add_workers(1)

    result = fairtrial("run", "--cluster", cluster.address, "--json")

    trials = result.json["variants"]["default"]["trials"]
    assert (result.code, trials["unavailable"], trials["failed"]) == (3, 1, 1)
    said = fairtrial("export").out
    assert f"not sent {project / 'shared.txt'}" in said
    assert "only the suite's folder" in said
    assert (
        fairtrial("run", "--resume", "--json").json["variants"]["default"]["trials"]["passed"] == 1
    )


def test_a_lost_worker_is_a_notice_in_the_report(project, provider, model, cluster):
    provider.latency_s = 0.1
    write_suite(project, sums(200), target=model, concurrency=CONCURRENCY)
    cluster.add_workers(2)
    process = run_until(provider, 40, "--cluster", cluster.address, "--max-cost", 1_000_000)

    cluster.workers[0].kill()

    result = finished(process)
    assert result.code == 0
    assert any("lost 1 worker" in notice for notice in result.json["notices"])
