"""Scratch git repositories that hold an app and its suite, for the tests of `--base`."""

import subprocess

from fairtrial import load_run
from tests.support.cli import fairtrial, write

CASES = [{"id": f"c{n}", "input": f"word{n}", "reference": f"WORD{n}"} for n in range(3)]
IGNORED = ".env\n.venv/\n__pycache__/\nbuild/\ndist/\nindex/\nnode_modules/\n"


def git(folder, *arguments):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    command = ["git", *settings, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files):
    """Write the files and commit everything, in a new repository on `main` if there is none."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
        write(folder, {".gitignore": IGNORED})
    write(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A commit")


def suite(target, more=""):
    """The files of a suite of three cases."""
    text = f"cases: cases.jsonl\ntarget: {target}\nmetrics: [exact]\n{more}"
    return {"suite.yaml": text, "cases.jsonl": CASES}


def saying(word):
    """The source of a function that always gives one answer."""
    return f"def answer(text):\n    return {word!r}\n"


def run(*arguments):
    """One round against `main`."""
    return fairtrial("run", *arguments, "--base", "main", "--rounds", 1)


def answers(store=None):
    """The answers of the latest run, as a set for each variant."""
    found = {}
    for trial in load_run(store=store).trials():
        found.setdefault(trial.variant, set()).add(trial.trace.answer)
    return found
