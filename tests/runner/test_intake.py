import base64
import json
import random
import sqlite3

import pytest

from fairtrial import InputError, evaluate, run_suite
from tests.support.cli import fairtrial, write
from tests.support.suites import sums, write_suite


def ids_by_content(cases):
    trials = evaluate(cases, str).trials()
    return sorted((trial.case.input, trial.case.reference, trial.case.id) for trial in trials)


def test_made_ids_survive_reordering_and_identical_rows_stay_separate(project):
    pairs = [("a", "1"), ("b", "2"), ("b", "3"), ("c", "4"), ("c", "4"), ("c", "4")]
    cases = [{"input": asked, "reference": expected} for asked, expected in pairs]

    first = ids_by_content(cases)

    assert len({case_id for _, _, case_id in first}) == 6
    assert ids_by_content(random.Random(1).sample(cases, 6)) == first


def test_a_made_id_survives_a_corrected_reference(project):
    before, after = (ids_by_content([{"input": "a", "reference": text}]) for text in "12")

    assert before[0][2] == after[0][2]


def test_an_answer_column_is_the_output_with_no_target_and_the_reference_with_one(project):
    stored = evaluate([{"question": "q", "answer": "yes", "ideal": "yes"}], metrics=["exact"])
    played = evaluate([{"question": "q", "answer": "Q"}], str.upper, ["exact"])

    assert stored.metrics["exact"].value == played.metrics["exact"].value == 1
    assert 'answer is "answer"' in str(stored)
    assert 'reference is "answer"' in str(played)


def test_stored_answers_are_joined_by_id_or_else_by_input(project):
    variants = {"by-id": {"answers": "a.jsonl"}, "by-input": {"answers": "b.csv"}}
    write_suite(project, sums(2), variants=variants)
    by_id = [{"id": "q1", "answer": "2"}, {"id": "q9", "answer": "x"}, {"id": "q0", "answer": "1"}]
    write(project, {"a.jsonl": by_id, "b.csv": "question,answer\n1 + 1,2\n0 + 1,\n"})

    run = run_suite()

    assert [own.metrics["exact"].value for own in run.variants.values()] == [1, 0.5]
    assert run.report.notices == ("a.jsonl:2: 1 answer of by-id matched no case, starting here.",)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["q0"], r'cases.jsonl:2: a has no answer for this case, "q1"'),
        (["q0", "q1", "q0"], r"a.jsonl:3: this is a second answer"),
    ],
)
def test_stored_answers_must_cover_each_case_once(project, answers, message):
    write_suite(project, sums(2), variants={"a": {"answers": "a.jsonl"}})
    write(project, {"a.jsonl": [{"id": case_id, "answer": "1"} for case_id in answers]})

    with pytest.raises(InputError, match=message):
        run_suite()


CASES = [
    {"id": "a", "input": "1", "tags": ["smoke", "fast"], "metadata": {"level": 1}, "topic": "law"},
    {"id": "b", "input": "2", "tags": ["smoke"], "metadata": {"level": 2}, "topic": "law"},
    {"id": "c", "input": "3", "metadata": {"level": 2, "tags": ["fast"]}, "topic": "art"},
]


@pytest.mark.parametrize(
    ("filters", "chosen"),
    [
        ({"where": {"topic": "law"}}, "ab"),
        ({"where": {"level": "2"}}, "bc"),
        ({"where": {"metadata.level": 2, "topic": "art"}}, "c"),
        ({"tag": "fast"}, "ac"),
        ({"tag": ["smoke", "fast"]}, "a"),
        ({"case": ["c", "a"]}, "ac"),
        ({"limit": 1, "where": {"level": 2}}, "b"),
        ({"limit": 9}, "abc"),
    ],
)
def test_filters_choose_cases(project, filters, chosen):
    assert "".join(trial.case.id for trial in evaluate(CASES, str, **filters).trials()) == chosen


def test_several_models_make_a_variant_each(project, provider, model):
    run = evaluate(sums(1), model, ["exact"], model=["openai/small", "openai/large"])

    assert list(run.variants) == ["openai/small", "openai/large"]
    assert {request.body["model"] for request in provider.requests} == {"small", "large"}


def test_an_image_is_stored_once_however_many_cases_and_runs_hold_it(project, provider, model):
    image = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(3000)
    url = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    picture = {"type": "image_url", "image_url": {"url": url}}
    cases = [
        {"input": [{"role": "user", "content": [{"type": "text", "text": text}, picture]}]}
        for text in ("one", "two")
    ]

    run = [evaluate(cases, model) for _ in range(2)][-1]

    assert all(url in str(request.body) for request in provider.requests)
    assert sqlite3.connect(run.store).execute("SELECT data FROM blobs").fetchall() == [(image,)]
    assert [list(trial.case.blobs.values()) for trial in run.trials()] == [[image], [image]]


def test_an_answer_whose_id_and_input_name_two_cases_is_refused(project):
    write_suite(project, sums(2), variants={"a": {"answers": "a.jsonl"}})
    write(project, {"a.jsonl": [{"id": "q0", "input": "1 + 1", "answer": "2"}]})

    with pytest.raises(InputError, match=r'a\.jsonl:1: .* the input of the case "q1"'):
        run_suite()


def test_a_key_that_is_nearly_one_of_a_cases_own_is_pointed_out(project):
    run = evaluate([{"input": "a", "reference": "a"}, {"input": "b", "refrence": "z"}], str)

    assert '"refrence" is kept as a plain field. Did you mean "reference"?' in run.report.notices


def test_a_target_is_never_sent_a_redacted_input(project, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "customer_name")
    monkeypatch.setenv("SHOP_KEY", "a1b2c3d4e5f6a7b8")

    (trial,) = evaluate(["sort by customer_name"], str).trials()

    assert trial.trace.answer == "sort by customer_name"
    with pytest.raises(InputError, match=r"case 1: .* of the environment variable SHOP_KEY"):
        evaluate(["use a1b2c3d4e5f6a7b8"], str)


def test_a_missing_reference_is_refused_with_the_columns_that_there_are(project):
    with pytest.raises(InputError, match='They have "Notes", "Right reply"'):
        evaluate([{"input": "a", "Right reply": "a", "Notes": "n"}], str, ["exact"])


def dry_run(project, suite, **files):
    for name, text in {"suite_yaml": suite, **files}.items():
        (project / name.replace("_", ".")).write_text(text)
    return fairtrial("run", "--dry-run")


def with_prompt(text):
    return f"cases: cases.csv\ntarget: {{model: ollama/m, prompt: '{text}'}}"


def test_a_prompts_comment_is_shown_in_a_notice(project):
    suite = with_prompt("Use anchors like {#intro} and {#end#}. {{ input }}")

    result = dry_run(project, suite, cases_csv="input\nq\n")

    shown = " ".join(result.out.split())
    assert result.code == 0
    assert "{#intro} and {#end#}" in shown
    assert "{% raw %}" in shown


@pytest.mark.parametrize(("name", "code"), [("context", 2), ("Query", 2), ("id", 0), ("other", 0)])
def test_single_braces_around_a_columns_name_end_the_run_before_any_call(project, name, code):
    suite = with_prompt(f"{{{name}}} {{{{ input }}}}")

    result = dry_run(project, suite, cases_csv="id,Query,context\n1,q,c\n")

    assert result.code == code
    assert (f"suite.yaml:2: {{{name}}} in this prompt" in result.err) == bool(code)


BY_ID = (
    "cases: [{id: a, input: p, reference: x}, {id: b, input: q, reference: y}]\n"
    "target: {answers: answers.csv}\nmetrics: [exact]"
)


def test_one_blank_answer_that_is_joined_by_id_is_the_empty_answer(project):
    dry_run(project, BY_ID, answers_csv="id,answer\na,x\nb,\n")

    run = run_suite("suite.yaml")

    assert [trial.trace.answer for trial in run.trials()] == ["x", ""]
    assert run.metrics["exact"].value == 0.5
    assert "no column is the input" not in str(run)


@pytest.mark.parametrize(
    ("suite", "answers", "column"),
    [
        (BY_ID, "id,answer\na,\nb, \n", "answer"),
        ("cases: answers.csv", "input,Answer,reference\np,,x\nq,,y\n", "Answer"),
        ("cases: answers.csv", "input,actual_output,expected_output\np,,x\n", "actual_output"),
    ],
)
def test_an_answer_column_that_was_never_filled_in_is_refused(project, suite, answers, column):
    result = dry_run(project, suite, answers_csv=answers)

    assert result.code == 2
    assert f'answers.csv:2: "{column}" is blank in every row' in result.err


@pytest.mark.parametrize(
    "scores",
    [
        {"accuracy": 1, "f1": 0.5},
        {"latency": 0.25},
        {"faithfulness": {"score": 1, "reason": "fine"}, "exact": {"score": 0}},
        [{"name": "exact", "value": 1}],
        '{"accuracy": 1}',
    ],
)
def test_a_results_files_own_metrics_are_named_and_the_advice_works(project, scores):
    row = json.dumps({"input": "q", "answer": "a", "metrics": scores})

    refused = dry_run(project, "cases: r.jsonl", r_jsonl=row)
    renamed = dry_run(project, "cases: {path: r.jsonl, fields: {old_scores: metrics}}")

    assert (refused.code, renamed.code) == (2, 0)
    assert 'r.jsonl:1: "metrics" here holds scores' in refused.err
    assert "`fields: {old_scores: metrics}`" in refused.err
