import pytest

from tests.support.cli import fairtrial, write
from tests.support.labelled import answers, judged, read_csv, run_of, write_csv


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("logs.jsonl", "rank logs.jsonl --judge-cli cat"),
        ("mine.json", "calibrate latest --labels mine.json"),
        ("base.json", "compare base.json:default latest"),
        ("base.json", "compare latest --promote base.json"),
    ],
)
def test_an_output_never_replaces_what_the_command_reads(project, file, command):
    write(project, {file: "precious"})
    result = fairtrial(*command.split(), "--output", f"./{file}")
    assert (result.code, (project / file).read_text()) == (2, "precious")
    assert "would overwrite" in result.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_of_labels_replaces_an_older_one_and_never_a_sheet(project, encoding):
    run_of(answers(3), [judged])
    fairtrial("labels", "--sample", 3, "-o", "sheet.csv")
    write_csv("sheet.csv", [row | {"label": "pass"} for row in read_csv("sheet.csv")], encoding)
    filled = (project / "sheet.csv").read_bytes()

    assert "--import" in fairtrial("labels", "-o", "sheet.csv").err
    assert (project / "sheet.csv").read_bytes() == filled
    assert [fairtrial("labels", "-o", "all.csv").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", ["show", "compare latest latest", "rank latest"])
def test_a_report_on_a_stored_run_never_replaces_its_cases(project, command):
    cases = '[{"input": "a", "reference": "a"}]'
    suite = "{cases: cases.json, target: {function: 'builtins:str'}, metrics: [exact]}"
    write(project, {"cases.json": cases, "suite.yaml": suite})
    fairtrial("run")

    result = fairtrial(*command.split(), "--output", "cases.json")

    assert (result.code, (project / "cases.json").read_text()) == (2, cases)
    assert "names this file" in result.err
    assert [fairtrial("show", "--output", "report.json").code for _ in range(2)] == [0, 0]
