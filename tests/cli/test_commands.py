import csv
import io
import json
import os
import pty
import subprocess
import sys

import jsonschema
import pytest
import yaml

import fairtrial as package
from tests.support.cli import COMMAND, fairtrial, finished, spawn, write
from tests.support.data import ROOT
from tests.support.provider import Provider, Raw
from tests.support.suites import sums, write_suite

ECHO = {"function": "builtins:str"}
HALF_RIGHT = [
    {"id": "right", "input": "same", "reference": "same"},
    {"id": "wrong", "input": "this", "reference": "that"},
]


def test_the_starter_runs_at_once_and_git_ignores_its_store(project):
    subprocess.run(["git", "init", "-q"], check=True)
    assert fairtrial("init").code == 0

    result = finished(spawn("run", "suite.yaml"))

    assert (result.code, result.banner[:5]) == (0, "PASS:")
    assert "10/10 trials" in result.err
    untracked = subprocess.run(["git", "status", "--short"], capture_output=True, text=True).stdout
    assert "suite.yaml" in untracked
    assert ".fairtrial" not in untracked


def test_init_overwrites_nothing(project):
    write(project, {"suite.yaml": "mine"})

    assert fairtrial("init").code == 2
    assert [path.name for path in project.iterdir()] == ["suite.yaml"]
    assert (project / "suite.yaml").read_text() == "mine"


def test_the_schema_takes_every_shipped_suite_and_refuses_a_slip(project):
    fairtrial("init")
    validator = jsonschema.Draft202012Validator(fairtrial("schema").json)
    suites = [project / "suite.yaml", *(ROOT / "examples").glob("**/suite.yaml")]

    for path in suites:
        validator.validate(yaml.safe_load(path.read_text(encoding="utf-8")))
    assert len(suites) > 1
    assert not validator.is_valid({"cases": "q.csv", "target": {"model": "m", "promt": "x"}})


def test_the_json_has_the_documented_shape(project):
    cases = [{"input": str(n), "answer": "yes", "reference": "yes"} for n in range(8)]
    cases += [{"input": str(n), "answer": "no", "reference": "yes"} for n in (8, 9)]
    write_suite(project, cases, gates=[{"metric": "exact", "min": 0.8}])

    report = fairtrial("run", "--json").json

    assert (report["suite"], report["verdict"], report["comparisons"]) == ("sums", "pass", [])
    variant = report["variants"]["default"]
    trials = {"total": 10, "ok": 10, "failed": 0, "timeout": 0, "unavailable": 0, "passed": 8}
    assert variant["trials"].items() >= trials.items()
    assert variant["usage"]["cost_usd"] is None
    exact = {"value": 0.8, "low": 0.490, "high": 0.943, "scored": 10, "not_applicable": 0}
    exact |= {"errors": 0, "pending": 0, "numerator": 8, "denominator": 10}
    assert {key: variant["metrics"]["exact"][key] for key in exact} == pytest.approx(
        exact, abs=1e-3
    )
    assert report["gates"][0].items() >= {"gate": "exact >= 0.8", "verdict": "pass"}.items()
    shown = fairtrial("show", "--json").json
    assert shown == report


@pytest.mark.parametrize("flags", [[], ["--json"], ["--output", "out/r.json"]])
def test_a_failed_gate_exits_1_however_it_is_reported(project, flags):
    write_suite(project, HALF_RIGHT, target=ECHO, gates=["all_pass"])

    assert fairtrial("run", *flags).code == 1
    if "--output" in flags:
        assert json.loads((project / "out/r.json").read_text())["verdict"] == "fail"


def test_a_failed_gate_exits_1_when_the_reader_has_gone(project):
    write_suite(project, HALF_RIGHT, target=ECHO, gates=["all_pass"])
    reader, writer = os.pipe()
    os.close(reader)

    result = subprocess.run([*COMMAND, "run"], stdout=writer, stderr=subprocess.PIPE, text=True)

    os.close(writer)
    assert result.returncode == 1
    assert "Error" not in result.stderr


def test_with_no_gates_wrong_answers_exit_0_and_nothing_but_crashes_exits_3(project):
    write_suite(project, HALF_RIGHT, target=ECHO)
    assert fairtrial("run").code == 0

    write_suite(project, HALF_RIGHT, target={"function": "builtins:int"})
    crashed = fairtrial("run")
    assert (crashed.code, crashed.banner) == (3, "INCONCLUSIVE: no trial was ok")


def test_what_a_target_prints_stays_out_of_the_json(project):
    noisy = """
        import os
        print("on import")

        def answer(question):
            print("from Python")
            os.system("echo from a child")
            return question
    """
    write(project, {"noisy.py": noisy})
    write_suite(project, HALF_RIGHT, target={"function": "noisy.py:answer"})

    result = finished(spawn("run", "--json"))

    assert result.json["verdict"] == "ungated"
    assert all(text in result.err for text in ("on import", "from Python", "from a child"))


def test_a_dry_run_counts_calls_and_makes_none(project):
    with Provider() as provider:
        model = {"model": "openai/mock", "base_url": provider.url}
        write_suite(
            project,
            sums(10),
            variants={"a": model, "b": model},
            judge=model | {"samples": 3},
            metrics=["exact", "contains_answer"],
            repeats=2,
        )

        result = fairtrial("run", "--dry-run")

    assert result.code == provider.stats()["requests"] == 0
    assert "40 trials, 40 target calls and about 120 judge calls" in result.banner
    assert not (project / ".fairtrial").exists()


def test_show_gives_the_failures_or_one_case(project):
    write_suite(project, sums(7) + HALF_RIGHT, target=ECHO)
    summary = fairtrial("run").out

    assert ("q2" in summary, "q3" in summary) == (True, False)
    assert "wrong" in fairtrial("show", "--failures").out
    assert len(fairtrial("show", "--failures", "--json").json) == 8
    assert [line["answer"] for line in fairtrial("show", "--case", "right", "--json").json] == [
        "same"
    ]
    assert 'Did you mean "right"?' in fairtrial("show", "--case", "rigth").err
    assert fairtrial("show", "zzz").code == 2


def test_runs_are_listed_newest_first_with_what_they_recorded(project):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "start"], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    for name, tags in [("first", ["nightly"]), ("second", [])]:
        write_suite(project, HALF_RIGHT, target=ECHO, name=name, tags=tags, description="why")
        fairtrial("run", "--store", "elsewhere/my.db")

    def suites(*flags):
        listed = fairtrial("--store", "elsewhere/my.db", "runs", "--json", *flags).json
        return [entry["suite"] for entry in listed]

    assert suites() == suites("--commit", commit[:7]) == ["second", "first"]
    assert suites("--tag", "nightly") == suites("--suite", "first") == ["first"]
    assert suites("--limit", 1) == ["second"]
    shown = fairtrial("show", "--json", "--store", "elsewhere/my.db").json
    assert (shown["description"], shown["git_commit"]) == ("why", commit)
    assert shown["version"] == package.__version__
    assert fairtrial("runs", "--json").json == []


def test_hostile_text_stays_text_in_the_terminal_and_the_csv(project):
    answers = ["\x1b[2J[bold red]x[/]", '=HYPERLINK("x")', "-12", "half \ud83d"]
    write_suite(project, [{"input": "q", "answer": text, "reference": "r"} for text in answers])
    fairtrial("run")

    shown = fairtrial("show", "--failures").out
    rows = list(csv.DictReader(io.StringIO(fairtrial("export", "--format", "csv").out)))

    assert "\x1b" not in shown
    assert r"\x1b[2J[bold red]x[/]" in shown
    assert [row["answer"] for row in rows[1:3]] == ['\'=HYPERLINK("x")', "-12"]
    assert [line["answer"] for line in fairtrial("export").lines] == answers


def test_a_key_reaches_no_store_or_report_even_when_it_is_echoed(project, monkeypatch):
    key = "sk-test-0123456789abcdef"
    monkeypatch.setenv("MY_MODEL_CREDENTIAL", key)
    with Provider(reply=f"your key is {key}") as provider:
        provider.script(Raw(400, {"error": {"message": f"bad request from {key}"}}))
        model = {
            "model": "openai/m",
            "base_url": provider.url,
            "api_key_env": "MY_MODEL_CREDENTIAL",
        }
        write_suite(project, sums(2), target=model)

        result = fairtrial("run", "--transcript", "--output", "r.json")

    assert provider.requests[0].headers["authorization"] == f"Bearer {key}"
    assert "[redacted]" in result.out
    written = b"".join(path.read_bytes() for path in project.rglob("*") if path.is_file())
    assert key not in result.out + result.err
    assert key.encode() not in written


def test_help_and_import_load_nothing_heavy():
    script = """
import sys, fairtrial
from fairtrial.cli.main import main
main(["--help"], standalone_mode=False)
print(sorted({"pydantic", "rich", "yaml", "aiohttp", "asyncio", "sqlite3"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert "run" in output
    assert output.splitlines()[-1] == "[]"


def test_a_terminal_gets_a_live_bar(project):
    write_suite(project, HALF_RIGHT, target=ECHO)
    ours, theirs = pty.openpty()

    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    subprocess.run([*COMMAND, "run"], stdout=subprocess.PIPE, stderr=theirs, env=environment)

    drawn = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    assert "━" in drawn
    assert "2/2 trials · exact 0.500 · 0 errors" in drawn


def test_init_leaves_no_toy_in_a_project_and_says_where_to_get_one(project):
    write(project, {"requirements.txt": "openai"})

    said = fairtrial("init").out

    written = {path.name for path in project.iterdir()}
    assert written == {"requirements.txt", "suite.yaml", "suite.schema.json"}
    jsonschema.validate(
        yaml.safe_load((project / "suite.yaml").read_text()), fairtrial("schema").json
    )
    assert "fairtrial init starter" in said
    fairtrial("init", "starter")
    assert (project / "starter/shop_bot.py").exists()


def test_the_header_names_only_the_columns_whose_role_is_not_plain(project):
    write(project, {"suite.yaml": "cases: c.csv\nmetrics: [exact]"})
    write(project, {"c.csv": "id,question,answer,reference\na,b,c,c"})
    assert 'Columns: input is "question", answer is "answer"' in fairtrial("run").out.splitlines()

    write(project, {"c.csv": "id,input,reference\na,b,B"})
    write(
        project, {"suite.yaml": "cases: c.csv\ntarget: {function: 'builtins:str'}\nmetrics: exact"}
    )
    result = fairtrial("run")
    assert (result.code, "Columns" in result.out) == (0, False)
