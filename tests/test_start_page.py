"""docs/start.md, followed in order in an empty folder, prints what the page shows."""

import re
import shlex
import urllib.request
from pathlib import Path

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


def test_each_command_prints_what_the_page_shows(project):
    page = (ROOT / "docs" / "start.md").read_text("utf-8")
    result, commands = None, 0

    for verb, name, language, text in BLOCK.findall(page):
        if name:
            with Path(name).open("a" if verb == "Add to" else "w", encoding="utf-8") as file:
                file.write(text)
            continue
        assert language == "console" or "pip install" in text
        for command, shown in COMMAND.findall(text):
            commands += 1
            if command == "echo $?":
                assert shown == f"{result.code}\n"
            elif command == "fairtrial view":
                assert "routing" in first_page_of_the_viewer()
            else:
                result = finished(spawn(*shlex.split(command.removeprefix("fairtrial "))))
                assert result.code in (0, 3), result.err
                assert re.fullmatch(pattern_of(shown), result.out), f"{command}\n{result.out}"

    assert commands == page.count("\n$ ")
    assert "<testsuites" in Path("report.xml").read_text("utf-8")
    assert "PASS" in Path("report.md").read_text("utf-8")
