"""The real ragas package and our metrics are given the same verdicts and vectors."""

import math
import random
from pathlib import Path

import pytest

from fairtrial.metrics import rag
from tests.support.judges import FakeEmbedder, each, judging, verdict
from tests.support.peers import peer_python, run_peer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

GUESSES = ["guess 0", "guess 1", "guess 2"]


def scenario(seed, **fixed):
    chance = random.Random(seed)

    def flags(least, most):
        return [chance.random() < 0.6 for _ in range(chance.randint(least, most))]

    useful = flags(1, 7)
    contexts = [f"context {rank}" for rank in range(len(useful))]
    return {
        "item": {"question": "q", "answer": "a", "reference": "r", "contexts": contexts},
        "answer_claims": flags(0, 6),
        "reference_claims": flags(1, 6),
        "useful": useful,
        "evasive": flags(3, 3),
        "vectors": {text: [chance.random() for _ in range(5)] for text in [*"qar", *GUESSES]},
        "weights": chance.choice([[0.75, 0.25], [1.0, 0.0], [2.0, 3.0]]),
        "beta": chance.choice([0.5, 1.0, 2.0]),
    } | fixed


RANDOM = [scenario(seed) for seed in range(200)]
OPPOSED = {"q": [1], "a": [1], "r": [-1]} | dict.fromkeys(GUESSES, (-1,))
DIFFERING = [
    scenario(0, answer_claims=[], reference_claims=[], weights=[1.0, 0.0]),
    scenario(0, answer_claims=[False], vectors=OPPOSED, evasive=[False] * 3, weights=[0.75, 0.25]),
]


@pytest.fixture(scope="module")
def theirs():
    # ragas 0.4.0 imports a module that langchain-community 0.4.2 dropped.
    python = peer_python("ragas", "ragas==0.4.0", "langchain-community==0.4.1")
    return run_peer(python, Path(__file__).with_name("ragas_side.py"), RANDOM + DIFFERING)


def labels(flags):
    return ["yes" if flag else "no" for flag in flags]


async def ours(name, given):
    answered, expected = labels(given["answer_claims"]), labels(given["reference_claims"])
    claims = [{"claims": [f"c{n}" for n in range(len(side))]} for side in (answered, expected)]
    replies = {
        "faithfulness": [claims[0], each(*answered)],
        "answer_correctness": [*claims, each(*answered, *expected)],
        "answer_relevancy": [
            {"question": question, "label": "evasive" if flag else "committed"}
            for question, flag in zip(GUESSES, given["evasive"], strict=True)
        ],
        "context_recall": [{"statements": [{"statement": "s", **verdict(x)} for x in expected]}],
        "context_precision": map(verdict, labels(given["useful"])),
    }
    ctx = judging(*replies[name], embedder=FakeEmbedder(given["vectors"]))
    options = {key: given[key] for key in ("weights", "beta") if name == "answer_correctness"}
    return await getattr(rag, name)(given["item"], ctx, **options), len(ctx.client.calls)


@pytest.mark.parametrize("name", rag.__all__)
async def test_the_value_is_the_same_and_takes_no_more_calls(theirs, name):
    for given, results in zip(RANDOM, theirs, strict=False):
        value, calls = await ours(name, given)
        expected = results[name]["value"]
        assert value == (None if math.isnan(expected) else pytest.approx(expected, abs=1e-9)), given
        assert calls <= results[name]["calls"]
    assert len({results[name]["value"] for results in theirs}) > 10


@pytest.mark.parametrize(
    ("index", "name", "their_value", "our_value"),
    [
        (0, "answer_correctness", 1, None),
        (1, "answer_correctness", -0.25, 0),
        (1, "answer_relevancy", -1, 0),
    ],
)
async def test_the_documented_differences_are_real(theirs, index, name, their_value, our_value):
    assert theirs[len(RANDOM) + index][name]["value"] == their_value
    assert (await ours(name, DIFFERING[index]))[0] == our_value
