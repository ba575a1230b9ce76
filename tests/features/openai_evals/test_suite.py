import json

import pytest

from fairtrial import run_suite
from fairtrial.core.errors import InputError
from fairtrial.features.openai_evals.suite import CLASSIFY, MATCH
from fairtrial.metrics.evals.spec import GraderSpec
from fairtrial.suite.load import load_suite
from tests.support.cli import fairtrial, write
from tests.support.openai_evals import MODEL, run_eval
from tests.support.provider import Fault, Raw

ROWS = [{"input": "Say yes", "ideal": "yes"}, {"input": "Say no", "ideal": ["nay", "no"]}]
SPEC = {
    "prompt": "GRADE {completion}",
    "choice_strings": "YN",
    "choice_scores": {"Y": 1, "N": 0},
    "input_outputs": {"input": "completion"},
}
GRADED = {"cls": CLASSIFY, "modelgraded_spec": "kind", "eval_type": "cot_classify"}


def registry(folder, rows=ROWS, cls=MATCH, spec=SPEC, **args):
    entry = {"class": cls, "args": {"samples_jsonl": "quiz/samples.jsonl", **args}}
    files = {
        "evals/quiz.yaml": json.dumps({"quiz": {"id": "quiz.dev.v0"}, "quiz.dev.v0": entry}),
        "data/quiz/samples.jsonl": rows,
        "modelgraded/kind.yaml": json.dumps({"kind": spec}),
    }
    write(folder, files)
    return "evals/quiz.yaml"


def config(folder, rows=ROWS, cls=MATCH, args=None, **keys):
    spec = {"cls": cls, "args": {"samples_jsonl": "x.jsonl", **(args or {})}}
    text = json.dumps({"eval_name": "x", "eval_spec": spec, **keys})
    write(folder, {"x.json": text, "x.jsonl": rows})
    return "x.json"


def accuracies(result):
    variants = result.json["variants"]
    return {name: variant["metrics"]["accuracy"]["value"] for name, variant in variants.items()}


def test_text_is_sent_as_a_system_message_at_temperature_zero(model, project):
    model.reply = "no, never"
    result = fairtrial("run", registry(project, max_tokens=5), "--model", MODEL, "--json")

    assert (result.json["suite"], accuracies(result)) == ("quiz", {"default": 0.5})
    said = [{"role": "system", "content": "Say yes"}]
    assert {"model": MODEL, "messages": said, "temperature": 0} in [r.body for r in model.requests]


def test_an_empty_reply_is_not_taken_for_the_last_examples_answer(model, project):
    shot = [{"role": "user", "content": "Say yes"}, {"role": "assistant", "content": "yes"}]
    write(project, {"data/shots.jsonl": [{"sample": shot}, {"sample": shot}]})
    rows = [{"input": [{"role": "system", "content": "Obey"}, shot[0]], "ideal": "yes"}]
    model.script("")

    run = run_eval(registry(project, rows, num_few_shot=1, few_shot_jsonl="shots.jsonl"))

    assert [said["content"] for said in model.requests[0].messages] == [
        *("Obey", "Say yes", "yes", "Say yes")
    ]
    assert run.metrics["accuracy"].value == 0


def test_one_of_several_evals_is_named_after_a_colon(model, project):
    entry = {"class": MATCH, "args": {"samples_jsonl": "s.jsonl"}}
    entries = {"a": "a.dev.v1", "a.dev.v0": entry, "a.dev.v1": entry}
    entries |= {"b": {"id": "b.dev.v0"}, "b.dev.v0": entry}
    write(project, {"evals/two.yaml": json.dumps(entries), "data/s.jsonl": ROWS})

    assert "several evals: a, b." in fairtrial("run", "evals/two.yaml", "--model", MODEL).err
    assert fairtrial("run", "evals/two.yaml:b", "--model", MODEL, "--json").json["suite"] == "b"
    assert 'Did you mean "a.dev.v0"' in fairtrial("run", "evals/two.yaml:a.dv.v0").err


def test_an_eval_runs_from_inside_its_folder(model, project, monkeypatch):
    registry(project)
    monkeypatch.chdir(project / "evals")

    assert run_eval("quiz.yaml").metrics["accuracy"].scored == 2


def test_an_eval_resumes_without_asking_again(model, project):
    model.script("yes", Fault("unauthorized"))
    path = registry(project)
    assert fairtrial("run", path, "--model", MODEL, "--concurrency", 1).code == 3

    model.reply = "no"
    assert accuracies(fairtrial("run", path, "--resume", "--json")) == {"default": 1}
    assert len(model.requests) == 3


def test_with_no_model_nothing_is_called(model, project):
    result = fairtrial("run", registry(project))

    assert (result.code, model.requests) == (2, [])
    assert "--model" in result.err


def test_each_completion_function_is_a_variant(model, project):
    model.reply = lambda request: "yes" if request.body["model"] == "good" else "maybe"
    path = config(project, completion_fns=["openai/good", "openai/bad"])

    assert accuracies(fairtrial("run", path, "--json")) == {"openai/good": 0.5, "openai/bad": 0}


def test_other_models_do_not_run_under_a_configs_names(model, project):
    run = run_eval(config(project, completion_fns=["openai/good", "openai/bad"]))

    assert list(run.variants) == ["default"]
    assert {request.body["model"] for request in model.requests} == {MODEL}


def test_an_object_ideal_is_scored_by_its_fields_even_among_texts(model, project):
    rows = [
        {"input": {"issue": "full"}, "ideal": {"cause": "disk"}, "metadata": {"tags": ["io"]}},
        {"input": "Open a brace", "ideal": "{", "metadata": {"complexity": "low"}},
    ]
    model.reply = '{"cause": "disk", "fix": "prune"}'
    path = config(project, rows, completion_fns=[MODEL])

    assert accuracies(fairtrial("run", path, "--json")) == {MODEL: 1}
    for narrowing in (["--tag", "io"], ["--where", "complexity=low"]):
        trials = fairtrial("run", path, "--json", *narrowing).json["variants"][MODEL]["trials"]
        assert trials["total"] == 1


STORED = [
    {
        "input": {"issue": issue},
        "ideal": {"cause": cause},
        "fast_response": {"cause": "disk", "tokens_used": 90, "response_time": 1.5},
        "slow_response": {"cause": cause, "tokens_used": 400, "response_time": 8},
    }
    for issue, cause in [("full", "disk"), ("killed", "memory")]
]


@pytest.mark.parametrize("file", ["x.json", "x.jsonl"])
def test_stored_responses_are_variants_that_need_no_model(file, project):
    config(project, STORED)

    assert accuracies(fairtrial("run", file, "--json")) == {"fast": 0.5, "slow": 1}
    first = next(run_suite(file).trials()).trace
    assert (first.answer, first.duration_ms) == ({"cause": "disk"}, 1500)
    assert first.output["tokens_used"] == 90


def grader_says(model, verdict):
    model.reply = lambda request: verdict if "GRADE" in request.prompt else "Gladly."


def test_a_graders_score_is_the_accuracy_and_is_paid_for_once(model, project):
    grader_says(model, "No doubt it is kind.\nY")
    path = registry(project, ROWS[:1], **GRADED)

    run = run_eval(path)
    again = run_eval(path, rescore=run.id)

    assert (run.metrics["accuracy"].value, again.metrics["accuracy"].value) == (1, 1)
    _, grading = model.requests
    assert grading.prompt.startswith("GRADE Gladly.\n\n")
    assert grading.prompt.endswith("Y, N")


def test_an_unreadable_grader_is_an_error_that_a_resume_asks_again(model, project):
    grader_says(model, "hard to tell")
    path = registry(project, ROWS[:1], **GRADED)
    (trial,) = run_eval(path).trials()
    score = trial.scores["accuracy"]
    assert (score.status, score.raw) == ("error", ("hard to tell", "hard to tell"))

    grader_says(model, "N")
    assert run_eval(path, resume=True).metrics["accuracy"].value == 0
    assert len(model.requests) == 4


def test_a_grader_is_told_once_why_its_reply_was_unusable_and_both_calls_count(model, project):
    model.script("Gladly.", "hard to tell", "Y")
    path = registry(project, ROWS[:1], **GRADED)

    run = run_eval(path)
    again = run_eval(path, rescore=run.id)

    (trial,) = run.trials()
    assert (trial.scores["accuracy"].value, again.metrics["accuracy"].value) == (1, 1)
    assert trial.scores["accuracy"].usage.output_tokens == 3 + 1
    _, first, retry = model.requests
    assert "none of the choices Y, N" in retry.prompt.removeprefix(first.prompt)
    assert "JSON" not in retry.prompt


def test_reasoning_that_was_cut_off_is_no_verdict(model, project):
    grader_says(model, "Now let me think about whether this is kind.\nY")
    model.script("Gladly.", Fault("length"), Fault("length"))

    assert run_eval(registry(project, ROWS[:1], **GRADED)).metrics["accuracy"].errors == 1


def test_a_verdict_that_comes_first_stands_though_the_reasons_were_cut_off(model, project):
    grader_says(model, "Y\nand here is a long account of why it is kind.")
    model.script("Gladly.", Fault("length"))
    path = registry(project, ROWS[:1], **GRADED | {"eval_type": "classify_cot"})

    assert (run_eval(path).metrics["accuracy"].value, len(model.requests)) == (1, 2)


def test_scores_beyond_one_are_not_called_accuracy(model, project):
    grader_says(model, "4")
    spec = SPEC | {"choice_strings": 12345, "choice_scores": "from_strings"}

    assert run_eval(registry(project, spec=spec, **GRADED)).metrics["score"].value == 4


def test_stored_completions_are_only_graded_and_metaeval_scores_the_grader(model, project):
    grader_says(model, "Y")
    rows = [{"input": "Hi", "completion": f"Reply {n}", "choice": c} for n, c in enumerate("YYYN")]

    metrics = run_eval(registry(project, rows, metaeval=True, **GRADED)).metrics

    assert (metrics["accuracy"].value, metrics["metascore"].value) == (1, 0.75)
    assert len(model.requests) == 4


def test_a_config_may_name_its_grader(model, project):
    grader_says(model, "Y")
    registry(project)
    args = {"modelgraded_spec": "kind", "eval_type": "classify"}
    path = config(project, ROWS[:1], CLASSIFY, args, completion_fns=[MODEL], judge="openai/fair")

    assert accuracies(fairtrial("run", path, "--json")) == {MODEL: 1}
    assert [request.body["model"] for request in model.requests] == [MODEL, "fair"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"cls": "evals.elsuite.translate:Translate"},
            '"evals.elsuite.translate:Translate" is not',
        ),
        ({"cls": "mine:Match"}, '"mine:Match" is not supported'),
        ({"num_few_shots": 2}, 'Did you mean "num_few_shot"'),
        ({"num_few_shot": "two"}, "whole number"),
        ({"num_few_shot": 2}, 'needs "few_shot_jsonl"'),
        ({"samples_jsonl": "gone.jsonl"}, "there is no file"),
        ({"rows": [*ROWS, {"input": "x", "idael": "y"}]}, 'jsonl:3: this sample has no "ideal"'),
        ({"rows": []}, "no samples"),
        ({"rows": "version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"cls": "evals.elsuite.basic.json_match:JsonMatch"}, 'the ideal "yes" is not JSON'),
        (GRADED | {"modelgraded_spec": "fact"}, 'the grader "fact" is in no file'),
        (GRADED | {"multicomp_n": 4}, "multicomp_n is not supported"),
        (GRADED | {"eval_type": None}, "Add `eval_type"),
        (GRADED | {"spec": SPEC | {"prompt": "{criteria}"}}, 'uses "criteria"'),
        (GRADED | {"spec": SPEC | {"prompt": "{input.__class__}"}}, 'uses "input.__class__"'),
        (GRADED | {"spec": SPEC | {"choice_scores": {"Y": 1}}}, '"N" has no score'),
        (GRADED | {"rows": [*ROWS, {"input": "x", "completion": "y"}]}, "only some samples"),
    ],
)
def test_a_fault_is_named_before_any_call(keys, message, model, project):
    with pytest.raises(InputError) as raised:
        run_eval(registry(project, **keys))

    assert message in str(raised.value)
    assert raised.value.place
    assert not model.requests


def test_a_model_that_lacks_a_stored_response_is_not_scored_on_fewer_cases(project):
    short = {key: value for key, value in STORED[1].items() if key != "slow_response"}
    result = fairtrial("run", config(project, [STORED[0], short]))

    assert result.code == 2
    assert 'x.jsonl:2: this sample has no "slow_response"' in result.err


def test_an_ordinary_suite_is_left_as_it_is(project):
    write(project, {"suite.yaml": "cases: [hello]\ntarget: {model: openai/a}"})
    suite = load_suite("suite.yaml")

    assert suite.with_models(("openai/b",), None) == (suite, ("openai/b",))


PLAIN = [
    {"input": "2+2", "ideal": "4", "a_response": "4", "b_response": "5"},
    {"input": "2+3", "ideal": 5, "a_response": 5, "b_response": {"answer": "5"}},
]


@pytest.mark.parametrize("file", ["x.jsonl", "x.json"])
def test_a_stored_response_may_be_plain_text_or_a_number(file, project):
    config(project, PLAIN)

    assert accuracies(fairtrial("run", file, "--json")) == {"a": 1, "b": 0.5}


def test_a_null_response_is_named_as_null(project):
    result = fairtrial("run", config(project, [PLAIN[0], PLAIN[1] | {"a_response": None}]))

    assert 'x.jsonl:2: this sample has null for "a_response"' in result.err


def test_a_registrys_eval_still_asks_the_model_when_a_text_field_ends_in_response(model, project):
    run_eval(registry(project, [ROWS[0] | {"expected_response": "yes"}]))

    assert len(model.requests) == 1


FUZZY = "evals.elsuite.basic.fuzzy_match:FuzzyMatch"


def reasoning_model(request):
    """It rejects a temperature as OpenAI's do, and thinks for 2,000 tokens before it answers."""
    if "temperature" in request.body:
        message = "Unsupported parameter: 'temperature' is not supported with this model."
        return Raw(400, {"error": {"message": message}})
    if request.body.get("max_completion_tokens", 10**6) < 2000:
        return Raw(200, {"choices": [{"message": {"content": ""}, "finish_reason": "length"}]})
    return "Y" if "GRADE" in request.prompt else "yes"


@pytest.mark.parametrize("keys", [{}, {"cls": FUZZY, "max_tokens": 5}, GRADED])
def test_an_eval_runs_on_a_reasoning_model(keys, model, project):
    model.reply = reasoning_model
    run = run_eval(registry(project, ROWS[:1], **keys))
    assert run.metrics["accuracy"].value == 1


def test_a_cap_in_the_users_own_config_stands(model, project):
    model.reply = reasoning_model
    path = config(project, ROWS[:1], FUZZY, {"max_tokens": 50}, completion_fns=[MODEL])
    assert accuracies(fairtrial("run", path, "--json")) == {MODEL: 0}
    assert [request.body["max_completion_tokens"] for request in model.requests] == [50, 50]


@pytest.mark.parametrize("cap", ["max_tokens", "max_completion_tokens"])
def test_the_judges_own_params_win_over_the_graders(cap, model, project):
    grader_says(model, "Y")
    registry(project)
    args = {"modelgraded_spec": "kind", "eval_type": "classify"}
    judge = {"model": "openai/fair", "params": {"temperature": None, cap: 9000}}
    path = config(project, ROWS[:1], CLASSIFY, args, completion_fns=[MODEL], judge=judge)

    assert accuracies(fairtrial("run", path, "--json")) == {MODEL: 1}
    sent = model.requests[-1].body
    assert {name: sent[name] for name in sent.keys() - {"model", "messages"}} == {cap: 9000}


@pytest.mark.parametrize(
    ("reply", "choices", "chosen"),
    [
        ("Answer: D", "ABCDE", "D"),
        ("Based on this, **E**", "ABCDE", "E"),
        ("10", [str(number) for number in range(1, 11)], "10"),
        ("Nope", "YN", "N"),
    ],
)
def test_a_choice_that_is_a_whole_word_wins_over_the_start_of_a_word(reply, choices, chosen):
    spec = GraderSpec(prompt="Grade", choice_strings=choices, eval_type="cot_classify")
    assert spec.read(reply)[0] == chosen
