import json
import sys
import zipfile
from pathlib import Path

import pytest

from fairtrial import load_run
from tests.support.cli import fairtrial
from tests.support.peers import peer_python, run_peer

if sys.version_info < (3, 14):
    from backports.zstd import zipfile as zstandard_zip
else:
    zstandard_zip = zipfile

HEADER = {
    "version": 2,
    "status": "success",
    "eval": {"eval_id": "e1", "task": "quiz", "model": "openai/a"},
}


def sample(number, value, **keys):
    return {
        "id": number,
        "epoch": 1,
        "input": f"Question {number}",
        "target": "yes",
        "output": {"completion": "yes"},
        "scores": {"match": {"value": value}},
    } | keys


def json_log(name, samples, **header):
    Path(name).write_text(json.dumps(HEADER | header | {"samples": samples}), encoding="utf-8")
    return name


def zipped_log(name, samples, header="header.json", compression=93):
    with zstandard_zip.ZipFile(name, "w", compression) as archive:
        archive.writestr(
            header, json.dumps(HEADER if header == "header.json" else {"eval": HEADER["eval"]})
        )
        for each in samples:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
    return name


def imported(file):
    result = fairtrial("import", file, "--json")
    assert result.code == 0, result.err
    return load_run(result.json["run"])


@pytest.mark.parametrize("log", [json_log, zipped_log])
def test_grades_become_numbers_and_anything_else_an_error(log, project):
    numbers = {"C": 1, "P": 0.5, "I": 0, "N": 0, "Yes": 1, "false": 0, True: 1, "0.25": 0.25}
    others = ["good", "", None, [1], float("nan"), "inf", "c"]
    samples = [sample(n, value) for n, value in enumerate([*numbers, *others])]

    run = imported(log("any-name", samples))

    scores = [trial.scores["match"] for trial in run.trials()]
    assert [score.value for score in scores] == [*numbers.values(), *[None] * len(others)]
    assert run.metrics["match"].errors == len(others)


def test_a_sample_that_crashed_is_an_error_and_not_a_wrong_answer(project):
    crashed = sample(2, None, scores={}, error={"message": "Boom"})
    run = imported(json_log("a.json", [sample(1, "C"), crashed]))

    assert (run.metrics["match"].value, run.metrics["match"].errors) == (1, 1)
    assert [failure.message for failure in list(run.trials())[1].trace.failures] == ["Boom"]


@pytest.mark.parametrize(
    ("counted", "total", "reasoning"),
    [(15_235, 15_535, None), (6_147, 15_535, None), (15_235, 15_735, 200), (6_147, 0, None)],
    ids=["with the cache", "without", "with it, and reasoning apart", "no total"],
)
def test_cached_tokens_count_once_whichever_way_the_log_counts(project, counted, total, reasoning):
    usage = {"input_tokens": counted, "input_tokens_cache_read": 9_088, "output_tokens": 300}
    usage |= {"total_tokens": total, "reasoning_tokens": reasoning}

    run = imported(json_log("a.json", [sample(1, "C", model_usage={"openai/a": usage})]))

    assert next(run.trials()).trace.usage.input_tokens == 15_235


def test_two_logs_pair_whatever_their_messages_ids(project):
    def log(name, grades):
        samples = [
            sample(n, grade, input=[{"id": f"{name}{n}", "role": "user", "content": f"Q{n}"}])
            for n, grade in enumerate(grades)
        ]
        return imported(json_log(name, samples, eval=HEADER["eval"] | {"model": name})).id

    result = fairtrial("compare", log("a", "CIIIIIII"), log("b", "CCCCCCCI"), "--json")

    (comparison,) = result.json["comparisons"]
    # Six cases changed, all for the better: 2 × ½⁶.
    assert (comparison["pairs"], comparison["p_value"]) == (8, pytest.approx(2 / 64))


def test_a_graders_tokens_are_not_the_models_and_cached_ones_are_input(project):
    def call(**usage):
        return {"event": "model", "model": "openai/a", "output": {"usage": usage}}

    events = [
        call(input_tokens=100, input_tokens_cache_read=800, output_tokens=5),
        {"event": "span_begin", "type": "scorers"},
        call(input_tokens=7, output_tokens=7),
    ]
    messages = [{"role": "user", "content": "attachment://k"}]
    one = sample(1, "C", events=events, messages=messages, attachments={"k": "Long text"})
    (trial,) = imported(json_log("a.json", [one])).trials()

    assert (trial.trace.usage.input_tokens, trial.trace.usage.output_tokens) == (900, 5)
    assert trial.trace.messages[0].text == "Long text"


def test_an_unfinished_log_says_so_and_is_imported_once(project):
    file = zipped_log("a.eval", [sample(1, "C")], header="_journal/start.json")

    assert 'status is "started"' in fairtrial("import", file).out
    assert "was already run" in fairtrial("import", file).out


def test_without_the_extra_only_zstandard_is_refused(project, monkeypatch):
    new = zipped_log("new.eval", [sample(1, "C")])
    old = zipped_log("old.eval", [sample(1, "C")], compression=zipfile.ZIP_DEFLATED)
    monkeypatch.setitem(sys.modules, "backports.zstd.zipfile", None)

    assert fairtrial("import", old).code == 0
    if sys.version_info < (3, 14):
        assert 'the "inspect" extra' in fairtrial("import", new).err


def test_a_file_that_cannot_be_read_is_named(project):
    whole = Path(zipped_log("cut.eval", [sample(1, "C")])).read_bytes()
    Path("cut.eval").write_bytes(whole[:100])
    Path("other.json").write_text('{"results": [1]}')
    Path("empty.json").touch()
    messages = {
        "cut.eval": "damaged",
        "other.json": "cannot be imported",
        "empty.json": "cannot be imported",
        "gone.json": "no such file",
        json_log("bare.json", []): "no trials",
        json_log("odd.json", [{"id": 1}]): '"input" is missing',
    }
    for file, message in messages.items():
        result = fairtrial("import", file)
        assert (result.code, result.err.startswith(file)) == (2, True)
        assert message in result.err


@pytest.mark.slow
def test_logs_that_inspect_itself_writes(project):
    python = peer_python("inspect", "--compile-bytecode", "inspect-ai==0.3.298")
    script = Path(__file__).parents[2] / "support" / "inspect_peer.py"
    given = {"folder": str(project), "runs": [["eval", ["2"]], ["json", ["1", "2"]]]}
    logs = run_peer(python, script, given)
    runs = [imported(log["path"]) for log in logs]

    for run, log in zip(runs, logs, strict=True):
        ours = [run.metrics[name].value for name in ("includes", "shape.short", "shape.words")]
        assert ours == [log["means"][name] for name in ("includes", "short", "words")]
        assert (run.metrics["includes"].scored, run.metrics["includes"].errors) == (8, 2)
        # Inspect counts "cheerful" as 0.
        assert (run.metrics["mood"].value, log["means"]["mood"]) == (0.5, 0.125)
        added, _ = run.trials(case="4")
        assert [(call.name, call.result) for call in added.trace.tool_calls] == [("add", "5")]
        assert (added.trace.answer, added.trace.usage.input_tokens) == ("5", 80)
    comparisons = fairtrial("compare", runs[0].id, runs[1].id, "--json").json["comparisons"]
    includes = next(each for each in comparisons if each["metric"] == "includes")
    assert (includes["pairs"], includes["difference"]) == (4, -0.25)
