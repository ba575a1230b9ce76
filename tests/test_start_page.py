"""Start here and Deciding, followed in order in an empty folder, print what the pages show."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.support.cli import finished, spawn
from tests.support.data import ROOT

# A block, and the words that lead to it if they say to write a file.
BLOCK = re.compile(
    r"(?:(Save|Replace|Add to) `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE
)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def pattern_of(shown):
    """`...` stands for any lines."""
    lines = shown.splitlines(keepends=True)
    return "".join(r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in lines)


def first_page_of_the_viewer():
    viewer = spawn("view", "--no-open", "--port", 0)
    try:
        with urllib.request.urlopen(viewer.stdout.readline().strip()) as page:
            return page.read().decode()
    finally:
        viewer.terminate()
        finished(viewer)


@pytest.fixture
def follow(project, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "A reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")
    return follow_page


def follow_page(page_name):
    page = (ROOT / "docs" / page_name).read_text("utf-8")
    result, commands = None, 0

    for verb, name, language, text in BLOCK.findall(page):
        if name:
            with Path(name).open("a" if verb == "Add to" else "w", encoding="utf-8") as file:
                file.write(text)
        for command, shown in COMMAND.findall(text) if language == "console" else ():
            commands += 1
            if command == "echo $?":
                assert shown == f"{result.returncode}\n"
            elif command == "fairtrial view":
                assert "routing" in first_page_of_the_viewer()
            else:
                result = subprocess.run(command, shell=True, capture_output=True, text=True)
                assert result.returncode == ("\nFAIL: " in result.stdout), result.stderr
                assert re.fullmatch(pattern_of(shown), result.stdout), f"{command}\n{result.stdout}"

    assert commands == page.count("\n$ ")
    assert "--inconclusive pass" not in page


def test_each_command_of_start_here_prints_what_the_page_shows(follow):
    follow("start.md")

    assert "<testsuites" in Path("report.xml").read_text("utf-8")
    assert Path("report.md").read_text("utf-8").startswith("### FAIL")


@pytest.mark.slow
def test_each_command_of_deciding_prints_what_the_page_shows(follow):
    follow("deciding.md")
