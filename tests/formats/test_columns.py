"""Files as Ragas (`to_csv`, `to_jsonl`) and DeepEval (`save_as`) write them."""

import json
import sqlite3
from contextlib import closing

import pytest

from fairtrial import InputError, evaluate, metric
from fairtrial.formats.cases import CaseFile
from tests.support.casefiles import cases_in, read, write

RAGAS = {
    "user_input": "q",
    "retrieved_contexts": ["c1"],
    "response": "old",
    "ground_truth": "right",
}
DEEPEVAL = {
    "input": "q",
    "actual_output": "old",
    "expected_output": "right",
    "retrieval_context": "a|b",
}
FILES = {
    "ragas.csv": "user_input,retrieved_contexts,response,reference\nq,\"['c1', 'c2']\",old,right\n",
    "ragas.jsonl": json.dumps(
        {
            "user_input": "q",
            "retrieved_contexts": ["c1", "c2"],
            "response": "old",
            "reference": "right",
        }
    ),
    "ragas-0.1.csv": "question,answer,contexts,ground_truth\nq,old,\"['c1'\n 'c2']\",right\n",
    "deepeval.csv": "input,actual_output,expected_output,retrieval_context,context,tools_called\n"
    'q,old,right,"c1|deepeval_source=a.md,deepeval_context=c2",,\n',
    "deepeval.jsonl": json.dumps(
        {
            "input": "q",
            "actual_output": "old",
            "expected_output": "right",
            "retrieval_context": "c1|c2",
            "context": None,
        }
    ),
    "deepeval-run.json": json.dumps(
        {
            "testCases": [
                {
                    "input": "q",
                    "actualOutput": "old",
                    "expectedOutput": "right",
                    "retrievalContext": ["c1", "c2"],
                }
            ],
            "metricsScores": [{"metric": "Faithfulness", "scores": [1]}],
        }
    ),
}


def seen_by_a_metric(path, target=None):
    seen = []

    @metric()
    def spy(item):
        seen.append([item["input"], item["answer"], item["reference"], item.get("contexts")])
        return 1

    evaluate(path, target, [spy])
    return seen


@pytest.mark.parametrize("name", FILES)
def test_with_no_target_the_stored_response_and_contexts_are_scored(project, name):
    path = write(project / name, FILES[name])
    assert seen_by_a_metric(path) == [["q", "old", "right", ["c1", "c2"]]]


@pytest.mark.parametrize("name", FILES)
def test_with_a_target_the_stored_response_and_contexts_are_not_scored(project, name):
    path = write(project / name, FILES[name])
    assert seen_by_a_metric(path, str.upper) == [["q", "Q", "right", None]]


@pytest.mark.parametrize("fields", [{}, {"answer": "response"}])
def test_a_stored_response_is_never_the_reference(fields):
    [case] = cases_in([{"user_input": "q", "response": "old"}], fields=fields)
    assert "reference" not in case


@pytest.mark.parametrize(
    ("row", "fields", "target", "expected"),
    [
        (DEEPEVAL, {}, str, ("12549ea7d2d8", "d33a162a69294450")),
        (DEEPEVAL, {"reference": "expected_output"}, str, ("12549ea7d2d8", "3fd9f91e8e8066e1")),
        (DEEPEVAL, {"answer": "actual_output"}, None, ("12549ea7d2d8", "c03f4ccba6f0b3fd")),
        (RAGAS, {"answer": "response"}, None, ("9311d5de80be", "fa642ceb09db3178")),
    ],
)
def test_a_file_that_the_first_release_read_keeps_its_ids_and_fingerprints(
    project, row, fields, target, expected
):
    """The expected values are those that the release stored."""
    source = CaseFile(path=write(project / "a.jsonl", json.dumps(row)), fields=fields)

    run = evaluate(source, target, store="a.db")

    with closing(sqlite3.connect("a.db")) as db:
        assert db.execute("SELECT id, fingerprint FROM cases").fetchall() == [expected]
    assert [trial.case.reference for trial in run.trials()] == ["right"]


def test_our_own_names_and_fields_win_over_another_tools():
    row = {"input": "a", "user_input": "b", "ideal": "c", "ground_truth": "d", "best": "e"}
    [case], reader = read([row])
    assert (case["input"], case["reference"], reader.notices) == ("a", "c", [])
    assert cases_in([row], fields={"reference": "best"})[0]["reference"] == "e"


def test_two_other_names_for_the_reference_get_a_notice():
    [case], reader = read([{"input": "q", "ground_truth": "a", "expected_output": "b"}])
    assert case["reference"] == "a"
    assert '"ground_truth" was used' in reader.notices[0]


def test_lists_of_references_and_of_context_ids_are_read(tmp_path):
    header = "user_input,response,ground_truths,retrieved_context_ids,reference_context_ids"
    path = write(tmp_path / "a.csv", f"{header}\nq,old,['a' 'b'],['d1' 'd2'],['d2']\n")
    fields = {"answer": "old", "retrieved": ["d1", "d2"], "gold": ["d2"]}
    assert cases_in(path, has_target=False) == [
        {"input": "q", "reference": ["a", "b"], "fields": fields}
    ]
    assert "retrieved" not in cases_in(path)[0]["fields"]


@pytest.mark.parametrize("name", ["reference", "ground_truth"])
def test_split_reaches_a_reference_by_either_name(tmp_path, name):
    path = write(tmp_path / "a.csv", "input,ground_truth\nq,a;b\n")
    assert cases_in(path, split={name: ";"})[0]["reference"] == ["a", "b"]


def test_old_ragas_contexts_reach_a_target_only_when_asked_for(project):
    path = write(project / "a.csv", FILES["ragas-0.1.csv"])
    model = {"model": "ollama/m", "prompt": "{{ contexts }} {{ input }}"}

    with pytest.raises(InputError, match=r"fields: \{contexts: contexts\}"):
        evaluate(path, model)
    assert cases_in(path, fields={"contexts": "contexts"})[0]["fields"]["contexts"] == ["c1", "c2"]
