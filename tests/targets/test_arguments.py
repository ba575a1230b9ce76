import pytest

from fairtrial import InputError, evaluate
from tests.support.cli import fairtrial, write

CSV = "question,reference,language,k\nHi,Salut,fr,2\n"


def run(project, app, cases=CSV, target="", *flags):
    suite = f'cases: cases.csv\nmetrics: [exact]\ntarget: {{function: "app.py:answer"{target}}}'
    write(project, {"app.py": app, "cases.csv": cases, "suite.yaml": suite})
    return fairtrial("run", *flags)


def answer_of(function, case, **settings):
    (trial,) = evaluate([case], {"function": function, **settings}, ["latency"]).trials()
    return trial.trace.answer


def test_required_parameters_are_filled_by_name_and_params_win(project):
    def answer(question, language, tone, *, id, k=3):
        return [question, language, tone, id, k]

    case = {"id": "q1", "input": "Hi", "language": "fr", "tone": "curt", "k": 9}
    assert answer_of(answer, case, params={"tone": "warm"}) == ["Hi", "fr", "warm", "q1", 3]


def test_the_input_goes_to_a_later_parameter_that_has_its_name(project):
    def answer(user, question):
        return [user, question]

    assert answer_of(answer, {"user": "ann", "question": "Hi"}) == ["ann", "Hi"]
    assert answer_of(answer, {"question": "Hi"}, params={"user": "bo"}) == ["bo", "Hi"]
    assert answer_of(answer, {"input": "cy", "question": "Hi"}) == ["cy", "Hi"]


def test_a_cell_takes_the_type_that_the_parameter_declares(project):
    def answer(q, k: int, strict: "bool", shops: list[str], limit: float | None, zip_code):
        return [k, strict, shops, limit, zip_code]

    case = {"input": "Hi", "k": "2", "strict": "false", "shops": '["a"]', "limit": ""}
    assert answer_of(answer, case | {"zip_code": "007"}) == [2, False, ["a"], None, "007"]
    with pytest.raises(InputError, match='case 1: the column "k" holds "two"'):
        answer_of(answer, case | {"zip_code": "", "k": "two"})


@pytest.mark.parametrize(
    "name",
    ["reference", "answer", "setup_context", "expected", "ground_truth", "gold", "expected_tools"],
)
def test_a_column_that_gives_the_answer_away_is_never_passed(project, name):
    cases = f"question,{name},ideal\nHi,Salut,Salut\n"
    result = run(project, f"def answer(question, {name}): return {name}", cases)

    assert result.code == 2
    assert f'a parameter "{name}", and a column of that name would give it the answer' in result.err


def test_a_label_is_passed_only_if_something_else_is_the_reference(project):
    def answer(text, label):
        return label

    assert answer_of(answer, {"input": "a", "label": "spam", "reference": "agree"}) == "spam"
    for case in ({"label": "spam"}, {"label": "spam", "reference": "spam"}):
        with pytest.raises(InputError, match="would give it the answer"):
            answer_of(answer, {"input": "a", **case})


def test_a_missing_column_is_named_before_any_call(project):
    result = run(project, "def answer(question, user_id): 1 / 0", "question,User ID\nHi,7\n")

    assert result.code == 2
    assert 'cases.csv:2: answer has a parameter "user_id"' in result.err
    assert '`fields: {user_id: "User ID"}`' in result.err


def test_an_edited_column_is_not_answered_from_the_cache(project):
    app = "def answer(question, language): return {'fr': 'Salut'}.get(language, 'Hello')"
    french, german = (
        run(project, app, CSV.replace("fr", language), ", cache: true", "--json").json
        for language in ("fr", "de")
    )

    values = [each["variants"]["default"]["metrics"]["exact"]["value"] for each in (french, german)]
    assert values == [1, 0]
