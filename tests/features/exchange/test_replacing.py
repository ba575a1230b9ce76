import json
import shlex
from pathlib import Path

import pyarrow.parquet
import pytest

from fairtrial import evaluate, flush_recordings, record
from fairtrial.core.errors import InputError
from fairtrial.features.exchange.trackers import write_case_file
from tests.support.cli import fairtrial, write
from tests.support.rivals import as_command

CASES = [{"input": "a", "reference": "a", "answer": "a"}]


@pytest.fixture
def ran(project):
    suite = "name: own\ncases: cases.jsonl\nmetrics: [exact]"
    write(project, {"suite.yaml": suite, "cases.jsonl": CASES})
    assert fairtrial("run").code == 0


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "experiment", "otel"])
def test_an_export_takes_the_place_of_no_other_file(project, ran, format):
    write(project, {"other.csv": "case,input\n1,a\n"})
    pyarrow.parquet.write_table(pyarrow.table({"input": ["a"]}), "other.parquet")
    Path("link").symlink_to("cases.jsonl")
    with record(intent="a"):
        pass
    flush_recordings()
    ours = [".fairtrial/runs.db", ".fairtrial/recordings.jsonl"]

    for name in ("cases.jsonl", "suite.yaml", "link", "other.csv", "other.parquet", *ours):
        before = Path(name).read_bytes()
        result = fairtrial("export", "--format", format, "-o", name)
        assert (result.code, "for --output" in result.err) == (2, True), name
        assert Path(name).read_bytes() == before
    for name in (".fairtrial/runs.db-wal", ".fairtrial/runs.db-journal", ".fairtrial"):
        assert fairtrial("export", "--format", format, "-o", name).code == 2
    assert fairtrial("show").code == 0


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "experiment", "otel"])
def test_an_earlier_export_or_an_empty_file_is_replaced(project, ran, format):
    Path("out").touch()
    assert fairtrial("export", "--format", format, "-o", "out").code == 0
    first = Path("out").read_bytes()
    evaluate([{"input": "b", "reference": "c"}], str, ["exact"])
    assert fairtrial("export", "--format", format, "-o", "out").code == 0
    assert first not in (b"", Path("out").read_bytes())
    assert not list(project.glob(".*.part"))


def test_an_earlier_export_that_the_suite_reads_is_kept(project, ran):
    fairtrial("export", "-o", "trials.jsonl")
    write(project, {"suite.yaml": "traces: trials.jsonl\nmetrics: [includes]"})
    assert fairtrial("run").code == 0
    assert "suite names this file" in fairtrial("export", "-o", "trials.jsonl").err


def test_a_registry_whose_samples_the_suite_reads_is_kept(project, ran):
    export = ("export", "--format", "openai-evals", "-o")
    assert fairtrial(*export, "registry").code == fairtrial(*export, "registry").code == 0
    samples = "registry/data/fairtrial-own/samples.jsonl"
    write(project, {"suite.yaml": f"name: own\ncases: {samples}\nmetrics: [exact]", samples: CASES})
    assert fairtrial("run").code == 0

    assert "Name another folder" in fairtrial(*export, "registry").err
    assert json.loads(Path(samples).read_text()) == CASES[0]
    assert "Name a folder" in fairtrial(*export, "cases.jsonl").err


def test_imported_cases_replace_no_case_file_even_through_a_link(project, ran):
    Path("link.jsonl").symlink_to("cases.jsonl")
    with pytest.raises(InputError, match="exists and differs"):
        write_case_file([{"input": "b"}], Path("link.jsonl"))
    assert json.loads(Path("cases.jsonl").read_text()) == CASES[0]


@pytest.mark.parametrize("name", ["trials.json", "trials.html", "trials.xlsx"])
def test_json_lines_are_not_written_under_another_formats_extension(ran, name):
    result = fairtrial("export", "-o", name)
    assert (result.code, "give --format" in result.err, Path(name).exists()) == (2, True, False)


def test_nan_is_null_in_exports_and_recordings(project):
    evaluate([{"input": {"x": float("nan")}, "reference": "a"}], lambda _: "a", ["exact"])
    with record(intent={"x": float("nan")}, to="log.jsonl"):
        pass
    flush_recordings()

    (sample,) = fairtrial("export", "--format", "experiment").json["results"]["samples"]
    lines = [sample, *fairtrial("export").lines, json.loads(Path("log.jsonl").read_text())]
    assert [line["input"] for line in lines] == [{"x": None}] * 3


def test_earlier_comparative_results_are_replaced(project):
    variants = {name: {"function": lambda _: "a"} for name in ("old", "new")}
    judge = {"command": shlex.split(as_command("likes_length", project / "prompts.log"))}
    evaluate([{"input": "a"}], metrics=["comparative"], variants=variants, judge=judge)
    export = ("export", "--format", "comparative", "-o", "out")
    assert fairtrial(*export).code == 0
    assert set(json.loads(Path("out").read_text())["providers_evaluated"]) == {"old", "new"}
    assert fairtrial(*export).code == 0
