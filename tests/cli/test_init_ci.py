import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.cli import fairtrial, write
from tests.support.skipping import lacking
from tests.support.suites import write_suite

WORKFLOW = ".github/workflows/fairtrial.yml"


@pytest.mark.parametrize("target", [None, {"model": "openai/gpt-5"}])
def test_the_workflow_passes_actionlint(project, target):
    if not shutil.which("actionlint"):
        lacking("actionlint is not installed")
    if target:
        write_suite(project, [], target=target)

    assert fairtrial("init", "--ci", "github").code == 0

    linted = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
    assert ('--model "$MODEL"' in (project / WORKFLOW).read_text()) == bool(target)
    assert (project / "questions.csv").exists() != bool(target)


@pytest.mark.parametrize(
    ("wrong_before", "wrong_now", "code"), [(0, 2, 0), (0, 20, 1), (None, 2, 0)]
)
def test_a_pull_request_is_blocked_only_by_a_shown_regression(
    project, wrong_before, wrong_now, code
):
    if not shutil.which("jq"):
        lacking("jq is not installed")
    for folder, wrong in ((project / ".base", wrong_before), (project, wrong_now)):
        if wrong is not None:
            cases = [
                {"input": str(n), "answer": str(n >= wrong), "ideal": "True"} for n in range(40)
            ]
            write_suite(folder, cases, gates=["all_pass"])
    fairtrial("init", "--ci", "github")
    job = yaml.safe_load((project / WORKFLOW).read_text())["jobs"]["evaluate"]
    write(
        project, {"step.sh": next(s["run"] for s in job["steps"] if "Quick" in s.get("name", ""))}
    )
    environment = os.environ | {key: str(value) for key, value in job["env"].items()}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment["GITHUB_STEP_SUMMARY"] = str(project / "summary")

    step = subprocess.run(
        ["bash", "-e", "step.sh"], env=environment, capture_output=True, text=True
    )

    assert step.returncode == code, step.stderr
    assert ("### Comparison" in (project / "summary").read_text()) == (wrong_before is not None)


def test_a_second_workflow_is_refused_with_a_fix_that_works(project):
    assert "requirements.txt" in fairtrial("init", "--ci", "github").out

    again = fairtrial("init", "--ci", "github")

    assert again.code == 2
    assert again.err.endswith("Move it to have a new one.\n")
