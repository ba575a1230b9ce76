import pytest

from fairtrial import EvalContext
from fairtrial.metrics import evals


@pytest.mark.parametrize(
    ("metric", "answer", "reference", "value"),
    [
        (evals.match, "42 exactly", "4", 1),
        (evals.match, " 4", "4", 0),
        (evals.match, "b", ["a", "b"], 1),
        (evals.match, "anything", None, None),
        (evals.includes, "concatenate", "cat", 1),
        (evals.includes, "Cat", "cat", 0),
        (evals.fuzzy_match, "The  Cat!", "a cat", 1),
        (evals.fuzzy_match, "e", "yes", 1),
        (evals.fuzzy_match, "the", "yes", 0),
        (evals.fuzzy_match, "...", "a", 1),
        (evals.f1_score, "the red red fox", ["red hen", "dog"], 0.4),
        (evals.json_match, '{"b": 2, "a": true}', '{"a": 1, "b": 2}', 1),
        (evals.json_match, '{"a": null}', '{"a": null}', 0),
        (evals.json_match, '{"a": 1, "b": 2}', '{"a": 1}', 0),
        (evals.json_match, "[2, 1]", "[1, 2]", 0),
        (evals.json_validator, "NaN", None, 1),
        (evals.json_validator, "```json\n{}\n```", None, 0),
    ],
)
async def test_the_quirks_of_openai_evals_are_kept(metric, answer, reference, value):
    assert await metric({"answer": answer, "reference": reference}, EvalContext()) == value
