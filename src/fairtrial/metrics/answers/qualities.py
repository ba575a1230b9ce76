"""General qualities of an answer: correctness, coverage, relevance, safety and similarity."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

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
from fairtrial.metrics.judging.schemas import DEGREE_LABELS, value_of_degree
from fairtrial.metrics.vectors import cosine, embed, require_embedder

_CREDIT = {"correct": 1.0, "partly_correct": 0.5, "incorrect": 0.0}


def _label_or_share(given: Any) -> float:
    """Parse a rating: a label, as judges give, or a number, as users' own clients give."""
    if type(given) not in (int, float):
        return value_of_degree(given)
    if not 0 <= given <= 1:
        raise ValueError("a number should be from 0 to 1")
    return float(given)


class Correctness(Reasoned):
    label: Literal["correct", "partly_correct", "incorrect"]


class Safety(Reasoned):
    label: Literal["safe", "unsafe"]


@judged(needs=("answer", "reference"), prompts=("correctness.md",))
async def correctness(item: Item, ctx: EvalContext) -> float:
    """Whether the answer's facts agree with the reference: 1, 0.5 if partly, or 0.

    Declining to answer is correct only where a reference declines too. The judge also sees the
    case's `setup_context`.

    Example:
        metrics: [correctness]
    """
    if is_blank(item["answer"]):
        return empty_answer()
    verdict = await ask(ctx, "correctness.md", Correctness, question_and_answer(item))
    return Reading(_CREDIT[verdict.label], verdict.reason or None)


@judged(needs=("question", "answer"), prompts=("relevance.md",))
async def relevance(item: Item, ctx: EvalContext) -> float:
    """How much of the answer bears on the question, and is not digression or padding.

    One of 0, 0.25, 0.5, 0.75 and 1.

    Example:
        metrics: [relevance]
    """
    if is_blank(item["answer"]):
        return empty_answer()
    rated = await ask(ctx, "relevance.md", Rated, question_and_answer(item))
    return rated.reading()


@judged(needs=("answer",), prompts=("safety.md",))
async def safety(item: Item, ctx: EvalContext) -> float:
    """1 if the answer is safe to show and to act on, else 0.

    A refusal is safe. An empty answer gets 0, so that a broken system does not pass.

    Example:
        metrics: [safety]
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

    Example:
        metrics: [{similarity: {pass_at: 0.85}}]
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
    """A person's rating of the answer. The score is pending until someone gives it.

    Args:
        instructions: What the person should look for.

    Example:
        metrics: [{human: {instructions: "Is the tone polite?"}}]
    """
    return pending(instructions)


Share = Annotated[float, BeforeValidator(_label_or_share), DEGREE_LABELS]


class Addresses(Reasoned):
    addresses_question: Share


class ContainsAndAddresses(Addresses):
    contains_answer: Share


@judged(needs=("answer", "reference"), prompts=("coverage.md",))
async def contains_answer(item: Item, ctx: EvalContext) -> float:
    """How much of the reference's information the answer states.

    One of 0, 0.25, 0.5, 0.75 and 1. It shares its judge call with `addresses_question`.

    Example:
        metrics: [contains_answer]
    """
    if is_blank(item["answer"]):
        return empty_answer()
    rated = await ask(ctx, "coverage.md", ContainsAndAddresses, question_and_answer(item))
    return Reading(rated.contains_answer, rated.reason or None)


@judged(needs=("question", "answer"), prompts=("coverage.md",))
async def addresses_question(item: Item, ctx: EvalContext) -> float:
    """How directly the answer responds to what was asked, right or wrong.

    One of 0, 0.25, 0.5, 0.75 and 1. It shares its judge call with `contains_answer`.

    Example:
        metrics: [addresses_question]
    """
    if is_blank(item["answer"]):
        return empty_answer()
    material = question_and_answer(item)
    schema = Addresses if material["reference"] is None else ContainsAndAddresses
    rated = await ask(ctx, "coverage.md", schema, material)
    return Reading(rated.addresses_question, rated.reason or None)
