import pytest
import yaml

from fairtrial import run_suite
from fairtrial.core.errors import InputError
from fairtrial.features.openai_evals.export import write_openai_evals
from fairtrial.store.store import Store
from tests.support import openai_evals
from tests.support.cli import write
from tests.support.openai_evals import oaieval, rows_of, run_eval

model = openai_evals.model

CASES = [
    {"input": "France", "reference": "Paris"},
    {"input": "Switzerland", "reference": ["Bern", "Berne"]},
    {"input": "Peru", "reference": "Lima"},
    {"input": "Atlantis"},
]
SAID = {"France": "paris, of course", "Switzerland": "Bern", "Peru": "Lima beans", "Atlantis": "?"}


def exported(project, model, cases=CASES, **keys):
    model.reply = lambda request: SAID[request.prompt.split()[-1]]
    target = {"model": "gpt-4", "system": "Be brief.", "prompt": "The capital of {{ input }}"}
    suite = {"name": "Capitals v1.2", "cases": cases, "metrics": ["includes"], **keys}
    write(
        project,
        {"suite.yaml": yaml.safe_dump(suite | ({} if "variants" in keys else {"target": target}))},
    )
    run = run_suite()
    with Store() as store:
        return write_openai_evals(store.find(run.id), project / "out")


def test_a_sample_holds_the_messages_that_the_model_was_sent(project, model):
    written = exported(project, model)

    assert written.evals == ["fairtrial-capitals-v1-2"]
    rows = rows_of(project / "out/data/fairtrial-capitals-v1-2/samples.jsonl")
    assert [row["ideal"] for row in rows] == ["Paris", ["Bern", "Berne"], "Lima"]
    assert rows[0]["input"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "The capital of France"},
    ]


def test_what_cannot_be_carried_is_said(project, model):
    notices = " ".join(exported(project, model, metrics=["exact", "token_f1"]).notices)

    assert "stands for token_f1" in notices
    assert "1 case left out: there is no reference" in notices
    # Match takes "Lima beans", since it starts with the reference.
    assert "Match grades 1 of this run's 3 answers otherwise than exact did" in notices


@pytest.mark.parametrize(("ignore_case", "value"), [(True, 1), (False, 2 / 3)])
def test_an_export_runs_again_with_the_same_accuracy(ignore_case, value, project, model):
    written = exported(project, model, metrics=[{"evals.includes": {"ignore_case": ignore_case}}])

    assert not any("otherwise" in notice for notice in written.notices)
    run = run_eval("out/evals/fairtrial-capitals-v1-2.yaml")
    assert run.metrics["accuracy"].value == pytest.approx(value)


def test_only_variants_with_their_own_prompt_get_their_own_eval(project, model):
    variants = {
        "a": {"model": "gpt-4"},
        "b": {"model": "gpt-5"},
        "c": {"model": "gpt-4", "system": "Be brief."},
    }
    names = exported(project, model, name="x", variants=variants).evals

    assert names == ["fairtrial-x-a", "fairtrial-x-c"]


def test_a_run_with_nothing_to_carry_is_refused(project, model):
    with pytest.raises(InputError, match="there is no reference"):
        exported(project, model, cases=CASES[3:], metrics=["latency"])
    assert not list(project.glob("out/*/*"))


@pytest.mark.slow
def test_the_real_oaieval_runs_an_export(project, model):
    metrics = ["includes", "exact", "evals.fuzzy_match", "json_valid"]
    names = exported(project, model, metrics=metrics).evals

    marks = [[each["correct"] for each in oaieval(n, project / "out", project)] for n in names]

    assert marks == [[True] * 3, [False, True, True], [True] * 3, [False] * 4]
