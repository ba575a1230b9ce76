"""Metrics that have a judge, an embedder or a person grade the answer."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError, create_model

from fairtrial.core.base import Frozen
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.score import Reading
from fairtrial.formats.text import read_text
from fairtrial.metrics.ask import Rated, Reasoned, YesOrNo, ask, ask_each, judged
from fairtrial.metrics.definition import EvalContext, Item, metric, pending
from fairtrial.metrics.judging.inputs import (
    empty_answer,
    is_blank,
    question_and_answer,
    references_in,
    require_fields,
)
from fairtrial.metrics.judging.schemas import DEGREE_LABELS, listing, value_of_degree
from fairtrial.metrics.judging.transcripts import transcript_of
from fairtrial.metrics.vectors import cosine, embed, require_embedder

__all__ = [
    "addresses_question",
    "contains_answer",
    "correctness",
    "human",
    "relevance",
    "rubric",
    "safety",
    "similarity",
]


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


_MOST_LABELS = 101


class Check(Frozen):
    """One line of a checklist."""

    text: str
    weight: float = Field(default=1.0, gt=0, allow_inf_nan=False)


Scale = list[int] | list[str] | dict[str, float]
Checklist = list[str | Check] | dict[str, float]


def _check_options(
    *,
    criteria: str | None = None,
    file: Path | None = None,
    scale: Scale | None = None,
    checklist: Checklist | None = None,
    **_: Any,
) -> None:
    if not _criteria(criteria, file) and not _checks(checklist):
        raise InputError("rubric has nothing to grade by. Give it criteria, a file or a checklist.")
    if checklist and scale is not None:
        raise InputError("a checklist's items are each met or not, so it has no scale. Drop one.")
    _checks(checklist)
    _values_of_labels(scale)


@judged(needs=("answer",), prompts=("rubric.md", "checklist.md"), check=_check_options)
async def rubric(
    item: Item,
    ctx: EvalContext,
    *,
    criteria: str | None = None,
    file: Path | None = None,
    scale: Scale | None = None,
    checklist: Checklist | None = None,
    reference: bool = True,
    whole_trace: bool = False,
) -> float:
    """How well the answer meets your own criteria, from 0 to 1.

    The judge also sees the case's `setup_context`.

    Args:
        criteria: What a good answer does, in your words. It is not a template.
        file: A Markdown file of criteria, taken as it is written.
        scale: By default, pass or fail. `[1, 5]` is a range of whole numbers, and
            `[poor, fair, good]` is labels from worst to best; either is spread evenly from 0 to 1.
            `{wrong: 0, close: 0.8, right: 1}` gives each label its value.
        checklist: Points that are each met or not, as texts or as `{text, weight}`. The value is
            the share of the weight that is met. One call marks them all.
        reference: `false` keeps the case's reference from the judge.
        whole_trace: Grade the transcript, with its tool calls, file changes and failures, and
            not the answer alone.

    Example:
        metrics: [{rubric: {criteria: Names the refund policy, scale: [1, 5]}}]
    """
    _check_options(criteria=criteria, file=file, scale=scale, checklist=checklist)
    material = question_and_answer(item) | {"transcript": None}
    if not reference:
        material["reference"] = None
    if whole_trace:
        require_fields(item, ("trace",), "rubric with whole_trace")
        material["transcript"] = transcript_of(item["trace"])
    if is_blank(item["answer"]) and not (whole_trace and item["trace"].tool_calls):
        return empty_answer()

    if checks := _checks(checklist):
        return await _by_checklist(ctx, material, _criteria(criteria, file), checks)
    values = _values_of_labels(scale)
    labels = tuple(sorted(values, key=values.__getitem__))
    told = {
        "criteria": _criteria(criteria, file),
        "labels": f"The labels, from worst to best: {', '.join(map(to_json, labels))}.",
    }
    verdict = await ask(ctx, "rubric.md", _verdict_among(labels), material, told=told)
    return Reading(values[verdict.label], verdict.reason or None, parts={"label": verdict.label})


async def _by_checklist(
    ctx: EvalContext, material: dict[str, Any], criteria: str, checks: Sequence[Check]
) -> Reading:
    texts = [check.text for check in checks]
    told = {"criteria": criteria}
    verdicts = await ask_each(ctx, "checklist.md", YesOrNo, material, texts, told=told)
    marked = list(zip(checks, verdicts, strict=True))
    met = math.fsum(check.weight for check, verdict in marked if verdict.yes)
    total = math.fsum(check.weight for check in checks)
    unmet = [check.text for check, verdict in marked if not verdict.yes]
    parts = [check.model_dump() | {"met": v.yes, "reason": v.reason} for check, v in marked]
    return Reading(met / total, listing("not met", unmet), parts={"checklist": parts})


def _criteria(criteria: str | None, file: Path | None) -> str:
    written = read_text(Path(file)) if file else ""
    return f"{written.strip()}\n\n{criteria or ''}".strip()


def _checks(checklist: Checklist | None) -> list[Check]:
    given: Sequence[Any]
    if isinstance(checklist, dict):
        given = [{"text": text, "weight": weight} for text, weight in checklist.items()]
    else:
        given = [checklist] if isinstance(checklist, str) else checklist or []
    try:
        checks = [Check(text=c) if isinstance(c, str) else Check.model_validate(c) for c in given]
    except ValidationError:
        checks = None
    if checks is None or not all(check.text.strip() for check in checks):
        raise InputError(
            "a checklist's item is wrong. Write each as text, or as {text: ..., weight: 2} "
            "with a weight above 0."
        )
    return checks


def _values_of_labels(scale: Scale | None) -> dict[str, float]:
    if scale is None:
        return {"fail": 0.0, "pass": 1.0}
    labels = [str(label) for label in scale]
    if not isinstance(scale, dict) and (ends := [end for end in scale if isinstance(end, int)]):
        if ends != sorted(ends) or ends[-1] - ends[0] >= _MOST_LABELS:
            raise InputError(
                f"a scale of numbers rises by at most 100, and {scale} does not. Fix it."
            )
        if len(scale) == len(ends) == 2:
            labels = [str(number) for number in range(ends[0], ends[1] + 1)]
    distinct = len({label.casefold() for label in labels})
    if isinstance(scale, str) or distinct < max(2, len(labels)):
        raise InputError("a scale needs two or more labels that differ. Write one such as [1, 5].")
    if not isinstance(scale, dict):
        return {label: rank / (len(labels) - 1) for rank, label in enumerate(labels)}
    if not all(0 <= value <= 1 for value in scale.values()):
        raise InputError("a label's value is outside the rubric's range. Keep each from 0 to 1.")
    return dict(zip(labels, scale.values(), strict=True))


@functools.lru_cache(maxsize=256)
def _verdict_among(labels: tuple[str, ...]) -> Any:
    one_of_them: Any = Literal[labels]
    return create_model("Verdict", __base__=Reasoned, label=(one_of_them, ...))
