"""The real client of Weights & Biases, offline. Its own log says what `wandb sync` would send."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fairtrial.core.errors import InputError
from fairtrial.features.exchange import tables
from fairtrial.features.exchange import wandb as wandb_import
from tests.support.cli import fairtrial
from tests.support.trackers import LONG, cases_from, imported, played, trials_in

pytestmark = pytest.mark.usefixtures("no_hosted_service")

_BLOCK, _HEADER = 32768, 7


def records_in(path):
    """A `.wandb` file is a LevelDB log: blocks of fragments, each with a length and a kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(data):
        if (left := _BLOCK - at % _BLOCK) < _HEADER:
            at += left
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole += data[at + _HEADER : at + _HEADER + length]
        at += _HEADER + length
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def to_sync(project):
    """For each offline run: its id, config, summary, and its artifact's files."""
    for path in sorted(project.glob("wandb/offline-run-*/*.wandb")):
        records = list(records_in(path))
        (run,) = (record.run for record in records[:3] if record.HasField("run"))
        (artifact,) = (record.artifact for record in records if record.HasField("artifact"))
        summary = [item for record in records for item in record.summary.update]
        assert not any(record.HasField("stats") for record in records)
        yield {
            "id": run.run_id,
            "project": run.project,
            "config": {item.key: json.loads(item.value_json) for item in run.config.update},
            "summary": {item.key: json.loads(item.value_json) for item in summary},
            "files": {entry.path: Path(entry.local_path) for entry in artifact.manifest.contents},
        }


def test_an_export_holds_the_figures_every_row_and_the_whole_run(project, monkeypatch):
    report = played(project)
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 3)
    os.environ["WANDB_ERROR_REPORTING"] = "true"
    result = fairtrial("export", "--format", "wandb")
    assert result.code == 0 and "wandb sync" in result.out
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"

    (old,) = (run for run in to_sync(project) if run["config"]["variant"] == "old")
    assert (old["project"], old["config"]["run"]) == ("sums", report["run"])
    third = report["variants"]["old"]["metrics"]["third@3"]
    shown = [
        old["summary"][f"third@3{part}"] for part in ("", "/low", "/errors", "/not_applicable")
    ]
    assert shown == [third["value"], third["low"], 1, 1]
    assert "run/usage/cost_usd" not in old["summary"]

    rows = []
    for name in ("trials", "trials-2"):
        table = old["files"][f"{name}.table.json"]
        rows += cases_from(wandb_import, table, project / f"{name}.jsonl")
    assert [row["third@3"] for row in rows] == [1 / 3, None, None, 0, 1 / 3]
    assert [row["third@3.status"] for row in rows[1:3]] == ["error", "not_applicable"]
    assert rows[4]["answer"] == LONG

    shutil.copy(old["files"]["fairtrial.jsonl"], project / "fairtrial.jsonl")
    assert imported(wandb_import, project) == [True]
    assert trials_in(store="back.db") == {k: t for k, t in trials_in().items() if k[1] == "old"}


def test_a_second_export_has_the_same_ids(project):
    played(project)
    fairtrial("export", "--format", "wandb", "--project", "team")
    first = {(run["project"], run["id"]) for run in to_sync(project)}
    shutil.rmtree(project / "wandb")
    fairtrial("export", "--format", "wandb", "--project", "team")
    assert {(run["project"], run["id"]) for run in to_sync(project)} == first
    assert [name for name, _ in first] == ["team", "team"]


def test_a_table_that_the_client_logged_is_read_unless_it_was_cut(project):
    import wandb

    def table(count):
        return wandb.Table(["question", "ideal"], [[f"q{n}", f"a{n}"] for n in range(count)])

    with wandb.init(settings={"x_disable_stats": True, "x_disable_meta": True}) as run:
        run.log({"small": table(2), "large": table(10_001)})
    wandb.teardown()
    large, small = sorted(Path(run.dir).glob("media/table/*.table.json"))

    assert cases_from(wandb_import, small, project / "cases.jsonl") == [
        {"question": "q0", "ideal": "a0"},
        {"question": "q1", "ideal": "a1"},
    ]
    with pytest.raises(InputError, match="cut this table at 10,000 rows"):
        cases_from(wandb_import, large, project / "more.jsonl")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[1]", "not a valid W&B table"),
        ('{"columns": ["a"]}', '"data" is missing'),
        ('{"columns": ["a", "a"], "data": [[1, 2]]}', "same name"),
        ('{"columns": ["a"], "data": [[1], [1, 2]]}', "row 2"),
        ('{"columns": ["a"], "data": []}', "no rows"),
        pytest.param(
            json.dumps({"columns": ["a"], "data": [[1]] * 200_000, "nrows": 200_000}),
            "cut this table at 200,000",
            id="cut in an artifact",
        ),
    ],
)
def test_a_bad_table_is_located_and_leaves_no_file(project, text, problem):
    (project / "t.table.json").write_text(text)
    with pytest.raises(InputError, match=problem):
        cases_from(wandb_import, "t.table.json", project / "cases.jsonl")
    assert [path.name for path in project.iterdir()] == ["t.table.json"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("t.table.json --cases c.jsonl", "Name it with --from"),
        ("--from wandb t.table.json", "Add --cases"),
        ("--from wandb t.table.json --cases c.csv", "End the name in .jsonl"),
        ("--from wandb team/project/run --cases c.jsonl", "only W&B's files are read"),
        ("--from wandb t.table.json --cases c.jsonl --json", "makes no run"),
    ],
)
def test_import_flags_that_do_not_fit_are_told(project, arguments, problem):
    (project / "t.table.json").write_text('{"columns": ["input"], "data": [["a"]]}')
    result = fairtrial("import", *arguments.split())
    assert result.code == 2 and problem in result.err


def test_an_edited_case_file_is_not_replaced_and_twin_ids_are_told_apart(project):
    (project / "t.table.json").write_text('{"columns": ["id"], "data": [["a"], ["a"]]}')
    for _ in range(2):
        rows = cases_from(wandb_import, "t.table.json", project / "cases.jsonl")
        assert rows == [{"id": "a"}, {"id": "a~2"}]
    (project / "cases.jsonl").write_text("mine")
    with pytest.raises(InputError, match="exists and differs"):
        cases_from(wandb_import, "t.table.json", project / "cases.jsonl")
    assert (project / "cases.jsonl").read_text() == "mine"
