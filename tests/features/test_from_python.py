"""Each feature's workflow can be called from Python, and prints nothing."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from fairtrial import evaluate, load_run
from fairtrial.core.errors import InputError
from fairtrial.features.audit.run import audit
from fairtrial.features.calibration.run import calibrate
from fairtrial.features.exchange.run import export_run, import_runs
from fairtrial.features.fixtures.model import FixtureSettings
from fairtrial.features.fixtures.run import NoFixtures, run_fixtures
from fairtrial.features.labels.csv import draw_sample, import_labels
from fairtrial.features.leaderboard.run import rank_logs, rank_run
from fairtrial.runner.options import RunOptions
from fairtrial.store.store import Store
from tests.support.cli import write
from tests.support.suites import write_suite

# `exact` passes the first three, and a person the first two.
ANSWERS = [
    {"id": f"q{n}", "input": f"Q{n}", "reference": "yes", "answer": answer, "human": human}
    for n, (answer, human) in enumerate([("yes", 1), ("yes", 1), ("yes", 0), ("no", 0)])
]


@pytest.fixture(autouse=True)
def prints_nothing(project, capfd):
    yield
    assert capfd.readouterr() == ("", "")


def chat(model, case):
    messages = [{"role": "user", "content": case}, {"role": "assistant", "content": "Done."}]
    return {"id": case, "model": model, "messages": messages}


def test_the_workflows_do_not_load_the_command_line():
    workflows = (audit, calibrate, export_run, import_runs, run_fixtures, import_labels, rank_logs)
    imports = ", ".join(each.__module__ for each in workflows)
    script = f"import sys, {imports}; assert not {{'click', 'fairtrial.cli'}} & set(sys.modules)"

    subprocess.run([sys.executable, "-c", script], check=True)


def test_calibrating_a_suite_runs_it_and_compares_the_scores_with_a_column(project):
    write_suite(project, ANSWERS)

    report, complete = calibrate("suite.yaml", labels="human")

    assert complete
    assert report.judges[0].agreement.agreed.value == 3 / 4
    with pytest.raises(InputError, match="--limit runs a suite"):
        calibrate("latest", limit=2)


def test_a_stored_run_is_ranked(project):
    variants = {"wrong": lambda question: "no", "right": lambda question: "yes"}
    evaluate([{"input": "Q", "reference": "yes"}], variants=variants, metrics=["exact"])

    with Store() as store:
        leaderboard = rank_run(store.find())

    assert [entry.variant for entry in leaderboard.overall.entries] == ["right", "wrong"]


def test_logs_are_ranked_as_a_new_run(project):
    write(project, {f"logs/{model}.jsonl": [chat(model, "one")] for model in "ab"})

    leaderboard = rank_logs("logs", store="ranks.db")

    assert len(leaderboard.overall.entries) == 2
    assert load_run(store="ranks.db").id == leaderboard.run


def test_logs_are_audited(project):
    write(project, {"log.jsonl": [chat("a", "one"), chat("a", "two")]})

    report = audit("log.jsonl", min_events=1)

    assert (report.audit.read.traces, report.audit.min_events) == (2, 1)


def test_fixtures_are_run_and_counted(project):
    files = {"fixtures/system-prompt.md": "Decide."}
    for number in (1, 2):
        files[f"fixtures/case-{number}/report.md"] = f"Report {number}"
        files[f"fixtures/case-{number}/expected.json"] = json.dumps({"n": number})
    write(project, files)
    settings = FixtureSettings(cli=[sys.executable, "-c", """print('{"n": 1}')"""])

    result = run_fixtures("fixtures", settings, RunOptions(exact=True))

    assert result.counts == {"PASS": 1, "FAIL": 1}
    with pytest.raises(NoFixtures, match="no case matches"):
        run_fixtures("fixtures", settings, RunOptions(tag="absent"))


def test_labels_are_drawn_and_imported_once(project):
    evaluate(ANSWERS, metrics=["exact"])
    write(project, {"labels.csv": "case,label\nq0,pass\nq1,fail\n"})

    with Store() as store:
        run = store.find()

        assert len(draw_sample(run, size=3).items()) == 3
        assert import_labels(run, Path("labels.csv"), "ann") == (2, 0)
        assert import_labels(run, Path("labels.csv"), "ann") == (0, 2)


def test_a_run_is_exported_to_a_stream_or_a_file(project):
    evaluate(ANSWERS, metrics=["exact"])
    stream = io.StringIO(newline="")

    export_run("latest", stream, "csv")
    export_run("latest", Path("trials.csv"))

    assert len(stream.getvalue().splitlines()) == 1 + len(ANSWERS)
    assert Path("trials.csv").read_bytes().decode() == stream.getvalue()


def test_an_inspect_log_is_imported_once(project):
    samples = [{"id": 1, "input": "Q", "scores": {"match": {"value": "C"}}}]
    log = {"status": "success", "eval": {"task": "quiz", "model": "a"}, "samples": samples}
    write(project, {"log.json": json.dumps(log)})

    (first,), (second,) = import_runs(["log.json"]), import_runs(["log.json"])

    assert (first.is_new, second.is_new, second.run) == (True, False, first.run)
    assert load_run(first.run).metrics["match"].value == 1
