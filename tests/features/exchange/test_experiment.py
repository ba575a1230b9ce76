import pytest

from tests.support.cli import fairtrial
from tests.support.trackers import played


def test_an_experiment_has_a_summary_and_every_sample_of_one_variant(project):
    run = played(project)["run"]
    experiment = fairtrial("export", "--format", "experiment", "--variant", "new").json

    assert (experiment["experiment_id"], experiment["dataset_name"]) == (f"{run}-new", "sums")
    assert experiment["evaluators"] == ["exact", "third@3", "big"]
    summary, samples = experiment["results"]["summary"], experiment["results"]["samples"]
    means = {"exact": 1, "third@3": 1 / 3, "big": 123456.789}
    assert summary["scores_by_evaluator"] == pytest.approx(means)
    assert summary["avg_score"] == pytest.approx(2 / 3)  # `big` does not run from 0 to 1.
    assert (summary["total_samples"], summary["cost_usd"]) == (5, None)
    assert summary["intervals"]["third@3"]["errors"] == 1

    first = samples[0]
    assert [first[key] for key in ("sample_id", "input", "output", "ideal")] == [
        *("c0", "q0", "a0", "a0")
    ]
    assert first["scores"]["third@3"] == {
        "key": "third@3",
        "score": 1 / 3,
        "comment": "a third",
        "confidence": None,
        "status": "scored",
    }
    assert [sample["scores"]["third@3"]["score"] for sample in samples[1:3]] == [None, None]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--format experiment -o kept", "Give --variant one of: old, new"),
        ("--format experiment --variant nwe -o kept", 'Did you mean "new"'),
        ("--variant new -o kept", "--variant has no meaning for --format jsonl"),
        ("--format otel --project x", "--project has no meaning"),
        ("--format otel --endpoint nowhere", "must be an http(s) address"),
        ("--format parquet", "Name it with --output"),
        ("--format openai-evals", "writes a folder"),
        ("--format mlflow -o kept", "Leave --output out"),
        ("--format comparative -o kept", "comparative"),
    ],
)
def test_flags_that_do_not_fit_are_told_and_spoil_no_file(project, arguments, problem):
    played(project)
    fairtrial("export", "-o", "kept")
    older = (project / "kept").read_text()
    result = fairtrial("export", *arguments.split())

    assert result.code == 2 and problem in result.err
    assert [path.read_text() for path in project.glob("*kept*")] == [older]
    assert not list(project.glob("*.part"))


def test_a_registry_of_openai_evals_is_written_to_a_folder_with_its_notices(project):
    played(project)
    result = fairtrial("export", "--format", "openai-evals", "-o", "registry")
    assert "third@3, big: left out" in result.out
    assert list(project.glob("registry/evals/*.yaml"))
