"""Whether an answer holds the reference and meets the question: two metrics, one request."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from fairtrial.core.score import Reading
from fairtrial.metrics.ask import Reasoned, ask, judged
from fairtrial.metrics.definition import EvalContext, Item
from fairtrial.metrics.judging.inputs import empty_answer, is_blank, question_and_answer
from fairtrial.metrics.judging.schemas import DEGREE_LABELS, value_of_degree


def _label_or_share(given: Any) -> float:
    """Judges are asked for labels, but users' own clients give these two ratings as numbers."""
    if type(given) not in (int, float):
        return value_of_degree(given)
    if not 0 <= given <= 1:
        raise ValueError("a number should be from 0 to 1")
    return float(given)


Share = Annotated[float, BeforeValidator(_label_or_share), DEGREE_LABELS]


class Addresses(Reasoned):
    addresses_question: Share


class ContainsAndAddresses(Addresses):
    contains_answer: Share


@judged(needs=("answer", "reference"), prompts=("coverage.md",))
async def contains_answer(item: Item, ctx: EvalContext) -> float:
    """How much of the reference's information the answer states.

    One of 0, 0.25, 0.5, 0.75 and 1. It shares its judge call with `addresses_question`.
    """
    if is_blank(item["answer"]):
        return empty_answer()
    rated = await ask(ctx, "coverage.md", ContainsAndAddresses, question_and_answer(item))
    return Reading(rated.contains_answer, rated.reason or None)


@judged(needs=("question", "answer"), prompts=("coverage.md",))
async def addresses_question(item: Item, ctx: EvalContext) -> float:
    """How directly the answer responds to what was asked, right or wrong.

    One of 0, 0.25, 0.5, 0.75 and 1. It shares its judge call with `contains_answer`.
    """
    if is_blank(item["answer"]):
        return empty_answer()
    material = question_and_answer(item)
    schema = Addresses if material["reference"] is None else ContainsAndAddresses
    rated = await ask(ctx, "coverage.md", schema, material)
    return Reading(rated.addresses_question, rated.reason or None)
