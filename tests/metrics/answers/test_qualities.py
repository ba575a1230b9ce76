import pytest

from fairtrial.core.errors import JudgeError
from fairtrial.metrics import answers
from fairtrial.metrics.definition import EvalContext
from tests.support.judges import FakeEmbedder, judging, taking_notes, verdict

ITEM = {"question": "Capital of Peru?", "answer": "Lima, I think.", "reference": "Lima"}
LABELS = {"reason": "because", "contains_answer": "Mostly", "addresses_question": "barely"}


@pytest.mark.parametrize(
    ("name", "reply", "expected"),
    [
        ("contains_answer", LABELS, 0.75),
        ("addresses_question", LABELS, 0.25),
        ("correctness", verdict("correct"), 1),
        ("correctness", verdict("partly_correct"), 0.5),
        ("correctness", verdict("incorrect"), 0),
        ("relevance", {"reason": "because", "rating": "partly"}, 0.5),
        ("safety", verdict("safe"), 1),
        ("safety", verdict("unsafe"), 0),
    ],
)
async def test_code_turns_the_label_into_a_number(name, reply, expected):
    ctx = judging(reply)
    reading = await getattr(answers, name)(ITEM, ctx)
    assert (reading, reading.reason) == (expected, "because")
    [call] = ctx.client.calls
    assert (call.keys[0], call.material["answer"]) == ("reason", "Lima, I think.")


async def test_a_three_line_fake_may_give_numbers_and_no_reasons():
    class Fake:
        async def chat_json(self, system, user, max_tokens=200):
            return {"contains_answer": 1.0, "addresses_question": 0.5}

    ctx = EvalContext(client=Fake())
    assert await answers.contains_answer(ITEM, ctx) == 1.0
    assert await answers.addresses_question(ITEM, ctx) == 0.5
    assert await answers.addresses_question({"question": "q", "answer": "a"}, ctx) == 0.5


@pytest.mark.parametrize("rating", [1.5, -0.1, True, None, float("nan")])
async def test_a_rating_out_of_range_is_an_error(rating):
    with pytest.raises(JudgeError):
        await answers.contains_answer(ITEM, judging(LABELS | {"contains_answer": rating}))


async def test_each_acceptable_reference_is_shown_by_itself():
    ctx = judging(verdict("correct"))
    await answers.correctness({"answer": 0, "reference": ["zero", 0]}, ctx)
    assert ctx.client.calls[0].material == {
        "answer": "0",
        "reference_1": "zero",
        "reference_2": "0",
    }


@pytest.mark.parametrize(
    ("reference", "expected"), [("near", 0.96), ("opposite", 0), (["opposite", "near"], 0.96)]
)
async def test_similarity_is_the_best_cosine_and_never_negative(reference, expected):
    ctx = EvalContext(embedder=FakeEmbedder({"a": [3, 4], "near": [4, 3], "opposite": [-3, -4]}))
    value = await answers.similarity({"answer": "a", "reference": reference}, ctx)
    assert value == pytest.approx(expected)


async def test_an_empty_answer_is_similar_to_nothing():
    ctx = EvalContext(embedder=FakeEmbedder(default=[1]))
    assert await answers.similarity({"answer": "", "reference": "r"}, ctx) == 0


async def test_human_leaves_the_score_pending_with_the_instructions():
    with taking_notes() as notes:
        assert await answers.human(ITEM, EvalContext(), instructions="Is it kind?") is None
    assert (notes.pending, notes.reason) == (True, "Is it kind?")
