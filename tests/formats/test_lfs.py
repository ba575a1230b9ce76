"""A checkout without Git LFS has a short pointer in place of each large file."""

import pytest

from tests.support.casefiles import write
from tests.support.cli import fairtrial

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"
TARGET = "target: {command: [cat]}"
IMAGE = "{role: user, content: [{type: image, path: a.png}]}"
CASE_FILES = ["a.jsonl", "a.jsonl.gz", "a.json", "a.csv", "a.yaml", "a.xlsx", "a.parquet"]


@pytest.mark.parametrize(
    ("name", "suite"),
    [
        *((name, f"cases: {name}\n{TARGET}") for name in CASE_FILES),
        ("a.csv", "cases: [q]\ntarget: {answers: a.csv}"),
        ("a.jsonl", "traces: a.jsonl"),
        ("a.txt", "cases: {qrels: a.txt, run: a.txt}"),
        ("a.md", "cases: [q]\ntarget: {model: ollama/m, prompt: a.md}"),
        ("a.png", f"cases: [{{input: [{IMAGE}]}}]\n{TARGET}"),
        ("start/a.db", f"cases: [{{input: q, files: start}}]\n{TARGET}"),
    ],
)
def test_a_pointer_in_place_of_a_suites_file_is_named(project, name, suite):
    write(project / name, POINTER)
    write(project / "suite.yaml", suite)

    result = fairtrial("run", "--dry-run")

    assert result.code == 2
    assert f"{name}: " in result.err
    assert "Git LFS pointer" in result.err


@pytest.mark.parametrize(
    "command", [("import", "a.eval"), ("import", "a.json"), ("calibrate", "a.csv")]
)
def test_a_pointer_that_is_given_to_a_command_is_named(project, command):
    write(project / command[1], POINTER)

    result = fairtrial(*command)

    assert result.code == 2
    assert "Git LFS pointer" in result.err
