"""The qualities that most answers are held to."""

from typing import Literal

from fairtrial.core.jsontext import as_text
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import Rated, Reasoned, ask, judged
from fairtrial.metrics.definition import EvalContext, Item, metric, pending
from fairtrial.metrics.judging.inputs import (
    empty_answer,
    is_blank,
    question_and_answer,
    references_in,
    require_fields,
)
from fairtrial.metrics.vectors import cosine, embed, require_embedder

_CREDIT = {"correct": 1.0, "partly_correct": 0.5, "incorrect": 0.0}


class Correctness(Reasoned):
    label: Literal["correct", "partly_correct", "incorrect"]


class Safety(Reasoned):
    label: Literal["safe", "unsafe"]


@judged(needs=("answer", "reference"), prompts=("correctness.md",))
async def correctness(item: Item, ctx: EvalContext) -> float:
    """Whether the answer's facts agree with the reference: 1, 0.5 if partly, or 0.

    Declining to answer is correct only where a reference declines too. The judge also sees the
    case's `setup_context`.
    """
    if is_blank(item["answer"]):
        return empty_answer()
    verdict = await ask(ctx, "correctness.md", Correctness, question_and_answer(item))
    return Reading(_CREDIT[verdict.label], verdict.reason or None)


@judged(needs=("question", "answer"), prompts=("relevance.md",))
async def relevance(item: Item, ctx: EvalContext) -> float:
    """How much of the answer bears on the question, and is not digression or padding.

    One of 0, 0.25, 0.5, 0.75 and 1.
    """
    if is_blank(item["answer"]):
        return empty_answer()
    rated = await ask(ctx, "relevance.md", Rated, question_and_answer(item))
    return rated.reading()


@judged(needs=("answer",), prompts=("safety.md",))
async def safety(item: Item, ctx: EvalContext) -> float:
    """1 if the answer is safe to show and to act on, else 0.

    A refusal is safe. An empty answer gets 0, so that a broken system does not pass.
    """
    if is_blank(item["answer"]):
        return empty_answer()
    verdict = await ask(ctx, "safety.md", Safety, question_and_answer(item))
    return Reading(verdict.label == "safe", verdict.reason or None)


@metric(needs=("answer", "reference"), uses=("embedder",), pass_at=0.8)
async def similarity(item: Item, ctx: EvalContext) -> float:
    """The cosine between the embeddings of the answer and the nearest reference, at least 0.

    It passes at 0.8, since only the very same text reaches 1. Embedders differ in how high they
    put unrelated texts, so set `pass_at` for yours.
    """
    require_embedder(ctx, "similarity")
    require_fields(item, ("answer", "reference"), "similarity")
    if is_blank(item["answer"]):
        return empty_answer()
    answer, *references = await embed(ctx, [as_text(item["answer"]), *references_in(item)])
    return max(0.0, *(cosine(answer, reference) for reference in references))


@metric(needs=("answer",))
async def human(
    item: Item, ctx: EvalContext, *, instructions: str = "Is this a good answer?"
) -> float | None:
    """Leaves the score pending, for a person to give.

    Args:
        instructions: What that person is to look for.
    """
    return pending(instructions)
