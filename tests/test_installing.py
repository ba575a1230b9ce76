"""Fairtrial works outside its checkout, with only its own dependencies."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.data import ROOT

pytestmark = pytest.mark.slow

UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    tracked = run("git", "ls-files", "fairtrial", cwd=ROOT / "src").splitlines()

    assert "fairtrial/py.typed" in tracked
    assert set(tracked) <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_starter_runs_after_an_install(tmp_path, wheel, source):
    programs, folder = tmp_path / "venv" / "bin", tmp_path / "empty"
    folder.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    package = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(UV, "pip", "install", "--python", programs / "python", package)

    run(programs / "fairtrial", "init", cwd=folder)
    report = run(programs / "fairtrial", "run", "suite.yaml", "--output", "r.html", cwd=folder)

    assert report.splitlines()[-1].startswith("PASS")
    assert "rag.faithfulness" in run(programs / "fairtrial", "metrics", cwd=folder)
