"""What a released version stored opens whole. Later versions may show more, and never less."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from fairtrial import compare
from fairtrial.store.database import DEFAULT_PATH
from tests.support.cli import fairtrial
from tests.support.old_store import FOLDER, contents


def assert_holds(now, then, path):
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, path
            assert_holds(now[key], value, (*path, key))
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, (*path, index))
    elif path[1] != "report" or path[-1] != "reason":  # A gate's wording may improve.
        assert now == (pytest.approx(then) if isinstance(then, float) else then), path


@pytest.mark.parametrize("version", [6])
def test_a_released_store_opens_whole(project, version):
    def unpacked(suffix):
        return gzip.decompress((FOLDER / f"format-{version}{suffix}").read_bytes())

    DEFAULT_PATH.parent.mkdir()
    DEFAULT_PATH.write_bytes(unpacked(".db.gz"))
    then = json.loads(unpacked(".json.gz"))

    # That release gave a target that reported no usage as free. It is unknown.
    for shown in then.values():
        if shown["report"]["suite"] in ("judged", "scenario"):
            unknown = dict.fromkeys(("calls", "input_tokens", "output_tokens", "cost_usd"))
            shown["report"]["spent"]["target"] |= unknown

    assert_holds(contents(), then, ())

    judged = next(run for run, shown in then.items() if shown["labels"])
    assert {each.pairs for each in compare("main", f"{judged}:model").comparisons} == {4}


@pytest.fixture
def released(project):
    shutil.copytree(FOLDER / "format-6-project", project, dirs_exist_ok=True)
    DEFAULT_PATH.parent.mkdir()
    DEFAULT_PATH.write_bytes(gzip.decompress(Path("runs.db.gz").read_bytes()))


def gate_on(metric, baseline):
    suite = Path("suite.yaml").read_text().partition("metrics:")[0]
    gate = f"{{metric: {metric}, max_drop: 0.2, baseline: {baseline}}}"
    Path("suite.yaml").write_text(f"{suite}metrics: [{metric}]\ngates: [{gate}]")


def test_a_released_run_resumes_in_place(released):
    before = fairtrial("show", "--json").json
    assert (before["state"], before["variants"]["default"]["trials"]["ok"]) == ("unfinished", 29)

    after = fairtrial("run", "--resume", "--json").json

    assert (after["run"], after["state"], after["verdict"]) == (before["run"], "finished", "pass")
    assert after["variants"]["default"]["trials"]["passed"] == 30


@pytest.mark.parametrize("baseline", ["baseline.json", "main"])
def test_a_released_baseline_gates(released, baseline):
    gate_on("exact", baseline)
    assert fairtrial("run").code == 0

    Path("app.py").write_text("def answer(question):\n    return 'no idea'\n")
    assert fairtrial("run").code == 1


@pytest.mark.parametrize("baseline", ["baseline.json", "main"])
def test_a_gate_on_a_metric_whose_version_rose_says_how_to_renew_the_baseline(released, baseline):
    gate_on("includes", baseline)

    result = fairtrial("run", "--json")

    assert result.code == 3
    advice = result.json["gates"][0]["reason"].split("`")[1]
    assert advice == f"fairtrial run --promote {baseline}"
    assert fairtrial(*advice.split()[1:]).code == 0
    assert fairtrial("run").code == 0
