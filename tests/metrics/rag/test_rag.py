import asyncio

import pytest

from fairtrial.core.errors import InputError, JudgeError
from fairtrial.metrics import rag
from tests.support.judges import FakeEmbedder, each, judging, verdict

ITEM = {"question": "q", "answer": "a", "reference": "r", "contexts": ["one", "two", "three"]}
VECTORS = {"q": [1, 0], "a": [3, 4], "r": [4, 3], "same": [2, 0], "opposite": [-1, 0]}


def context(*replies):
    return judging(*replies, embedder=FakeEmbedder(VECTORS))


def claims(*texts):
    return {"claims": list(texts)}


def guess(question, label="committed"):
    return {"question": question, "label": label}


def statements(*labels):
    return {"statements": [{"statement": f"s{n}", **verdict(x)} for n, x in enumerate(labels)]}


async def test_faithfulness_keeps_each_claim_with_its_verdict():
    ctx = context(claims("九時に出る。", "It is free.", "It is red."), each("yes", "no", "yes"))
    reading = await rag.faithfulness(ITEM, ctx)
    assert (reading, reading.numerator, reading.denominator) == (2 / 3, 2, 3)
    assert reading.reason == "unsupported: It is free."
    assert reading.parts["claims"][0] == {
        "claim": "九時に出る。",
        "supported": True,
        "reason": "because",
    }


async def test_faithfulness_divides_by_the_claims_sent():
    with pytest.raises(JudgeError, match="1 verdicts for 2 items"):
        await rag.faithfulness(ITEM, context(claims("x", "y"), each("yes")))


async def test_faithfulness_does_not_apply_to_an_answer_with_no_claims():
    assert await rag.faithfulness(ITEM, context(claims())) is None


@pytest.mark.parametrize("name", ["faithfulness", "context_recall", "context_precision"])
@pytest.mark.parametrize("contexts", [[], [" ", ""], ""])
async def test_no_contexts_is_0_with_no_call(name, contexts):
    ctx = context()
    assert await getattr(rag, name)(ITEM | {"contexts": contexts}, ctx) == 0


async def test_contexts_given_as_one_text_are_one_context():
    ctx = context(verdict("yes"))
    assert await rag.context_precision(ITEM | {"contexts": "one text"}, ctx) == 1
    assert [call.material["context"] for call in ctx.client.calls] == ["one text"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        # TP 2, FP 1, FN 2: F1 is 4/7 and F2 is 10/19. The cosine is 0.96.
        ({}, 0.75 * 4 / 7 + 0.25 * 0.96),
        ({"weights": (1, 0), "beta": 2}, 10 / 19),
        ({"weights": (2, 2)}, (4 / 7 + 0.96) / 2),
    ],
)
async def test_answer_correctness_blends_the_f_score_and_the_cosine(options, expected):
    ctx = context(claims(*"abc"), claims(*"def"), each("yes", "yes", "no", "yes", "no", "no"))
    reading = await rag.answer_correctness(ITEM, ctx, **options)
    assert reading == pytest.approx(expected)
    assert [reading.parts[count] for count in ("tp", "fp", "fn")] == [2, 1, 2]


async def test_two_claimless_texts_are_not_a_perfect_match():
    assert await rag.answer_correctness(ITEM, context(claims())) is None


async def test_a_claimless_answer_gets_only_its_cosine_and_that_is_not_negative():
    item = {"answer": "opposite", "reference": "r"}
    assert await rag.answer_correctness(item, context(claims(), claims("x"))) == 0


async def test_the_answers_claims_are_asked_for_once_for_both_metrics():
    ctx = context(lambda call: claims("x") if "claims" in call.keys else call.valid_reply())
    await asyncio.gather(
        rag.faithfulness(ITEM, ctx), rag.answer_correctness(ITEM, ctx, weights=(1, 0))
    )
    assert len(ctx.client.calls) == 4


@pytest.mark.parametrize(
    ("guesses", "expected"),
    [
        ([guess("same"), guess("a", "evasive"), guess("r")], (1 + 0.6 + 0.8) / 3),
        ([guess("same", "evasive")], 0),
        ([guess("opposite")], 0),
    ],
)
async def test_answer_relevancy_is_the_mean_cosine_of_three_blind_guesses(guesses, expected):
    ctx = context(*guesses)
    assert await rag.answer_relevancy(ITEM, ctx) == pytest.approx(expected)
    assert [call.material for call in ctx.client.calls] == [{"answer": "a"}] * 3


async def test_a_guess_with_no_question_is_the_judges_fault():
    with pytest.raises(JudgeError, match="should not be empty"):
        await rag.answer_relevancy(ITEM, context(guess(" ")))


@pytest.mark.parametrize("name", ["answer_correctness", "answer_relevancy"])
async def test_a_missing_embedder_is_named_before_the_judge_is_paid(name):
    with pytest.raises(InputError, match=f"{name} needs an embedder"):
        await getattr(rag, name)(ITEM, judging())


async def test_context_recall_is_the_share_of_the_references_statements():
    assert await rag.context_recall(ITEM, context(statements("yes", "no", "no", "no"))) == 0.25
    assert await rag.context_recall(ITEM, context(statements())) is None


async def test_of_several_references_the_best_counts():
    ctx = context(statements("no"), statements("yes", "no"))
    assert await rag.context_recall(ITEM | {"reference": ["r", "s"]}, ctx) == 0.5


@pytest.mark.parametrize(
    ("labels", "expected"), [("no yes yes", 0.5833), ("yes yes no", 1), ("no no no", 0)]
)
async def test_context_precision_rewards_useful_contexts_that_come_first(labels, expected):
    ctx = context(*map(verdict, labels.split()))
    assert await rag.context_precision(ITEM, ctx) == pytest.approx(expected, abs=5e-5)
    assert "answer" not in ctx.client.calls[0].material


@pytest.mark.parametrize("contexts", [[], ["one"]])
async def test_declining_an_unanswerable_case_is_not_scored_as_a_miss(contexts):
    item = ITEM | {"answer": "I do not know.", "contexts": contexts, "tags": ["unanswerable"]}

    for metric in (rag.context_precision, rag.context_recall, rag.answer_relevancy):
        assert await metric(item, context()) is None
    assert await rag.faithfulness(item, context(claims())) is None
    assert await rag.faithfulness(item, context(claims("It is red."), each("no"))) == 0
