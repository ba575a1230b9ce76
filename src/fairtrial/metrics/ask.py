"""The one path from a metric to a judge.

    @judged(needs=("answer",), prompts=("polite.md",))
    async def polite(item: Item, ctx: EvalContext) -> float:
        verdict = await ask(ctx, "polite.md", YesOrNo, item)
        return Reading(verdict.yes, verdict.reason)

Delimiting, validation, the retry, the cache, sampling, panels and cost all happen here.
"""

import functools
import sys
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from fairtrial.clients.chat import Request
from fairtrial.core.errors import InputError
from fairtrial.formats.prompts import Prompt
from fairtrial.metrics.definition import EvalContext, Item, metric
from fairtrial.metrics.judging.calls import JsonQuestion, PlainQuestion, T, call_judge
from fairtrial.metrics.judging.inputs import require_fields
from fairtrial.metrics.judging.prompts import Items, find_prompt, prompt_fingerprint, render_prompt
from fairtrial.metrics.judging.sampling import in_each_sample, most_typical, require_judge, sampled
from fairtrial.metrics.judging.schemas import (
    M,
    Rated,
    Reasoned,
    YesOrNo,
    item_name,
    one_for_each,
    ratio,
    shape_of,
)

__all__ = [
    "Rated",
    "Reasoned",
    "YesOrNo",
    "ask",
    "ask_each",
    "judged",
    "prompt_fingerprint",
    "ratio",
    "sampled",
]

F = TypeVar("F", bound=Callable[..., Awaitable[float | None]])


def ask(
    ctx: EvalContext,
    prompt: str | Path | Prompt,
    schema: type[M],
    material: Mapping[str, Any],
    *,
    told: Mapping[str, Any] | None = None,
    check: Callable[[M], None] | None = None,
    draw: int = 0,
) -> Coroutine[Any, Any, M]:
    """Await the judge's reply as a `schema`. Raises `JudgeError` if a retry cannot be used either.

    Within `@judged` or `sampled` this is one call. Anywhere else it takes every sample, and
    gives the most typical reply.

    Args:
        prompt: A template, or the name of a `.md` file beside the calling code.
        schema: A pydantic model of the reply. Put a reason first, then labels as a `Literal`.
        material: Values for the template, such as the item. Each arrives between delimiters.
        told: Values that are the user's own instructions, and go into the template as they are.
        check: Raises `ValueError` for a reply that fits the schema and is still unusable.
        draw: Tells apart requests that are the same and must have a reply each.
    """
    # This function is not `async` so that it sees its caller, even under `gather`.
    require_judge(ctx, "this metric")
    found = find_prompt(ctx, prompt, sys._getframe(1).f_code.co_filename)
    return _ask(ctx, found, schema, material, told or {}, check, draw)


def ask_each(
    ctx: EvalContext,
    prompt: str | Path | Prompt,
    schema: type[M],
    material: Mapping[str, Any],
    items: Sequence[Any],
    *,
    told: Mapping[str, Any] | None = None,
) -> Coroutine[Any, Any, list[M]]:
    """Await one `schema` for each of the `items`, in order, from one call; no call for no items.

    The template shows them as `{{ items }}`, tagged `item_1`, `item_2` and so on.
    """
    require_judge(ctx, "this metric")
    found = find_prompt(ctx, prompt, sys._getframe(1).f_code.co_filename)
    if "items" not in found.variables:
        raise InputError("the prompt never shows {{ items }}. Add that.", str(found.path or ""))

    async def each() -> list[M]:
        if not items:
            return []
        shown = {**material, "items": Items(items)}
        reply = one_for_each(schema, tuple(map(item_name, range(len(items)))))
        verdicts = await _ask(ctx, found, reply, shown, told or {}, None, 0)
        return [verdict for _, verdict in verdicts]

    return each()


async def _ask(
    ctx: EvalContext,
    prompt: Prompt,
    schema: type[M],
    material: Mapping[str, Any],
    told: Mapping[str, Any],
    check: Callable[[M], None] | None,
    draw: int,
) -> M:
    wording = render_prompt(ctx, prompt, shape_of(schema).shown, material, told)
    question = JsonQuestion(wording, schema, check, draw)
    replies = await in_each_sample(ctx, lambda one: call_judge(ctx, one.judge, one.index, question))
    return most_typical(replies)


async def ask_as_written(
    ctx: EvalContext, request: Request, read: Callable[[str], T], *, verdict_comes_first: bool
) -> T:
    """`ask` for another tool's grader, whose messages go as they are and get plain text back.

    It is one call, so it belongs within `@judged`.

    Args:
        read: Gives the verdict in a reply, or raises `JudgeError`.
        verdict_comes_first: A reply that was cut off can then still be read.
    """
    question = PlainQuestion(request, read, verdict_comes_first)
    (verdict,) = await in_each_sample(
        ctx, lambda one: call_judge(ctx, one.judge, one.index, question)
    )
    return verdict


def judged(
    *,
    needs: tuple[str, ...] = (),
    uses: tuple[str, ...] = ("judge",),
    judge_calls: str = "1",
    **declared: Any,
) -> Callable[[F], F]:
    """`@metric` for one that asks a judge: it is worked out once a sample, and gives the median.

    A missing judge or field raises `InputError` before any call.
    """

    def declare(function: F) -> F:
        @functools.wraps(function)
        async def over_samples(item: Item, ctx: EvalContext, **options: Any) -> float | None:
            require_judge(ctx, function.__name__)
            require_fields(item, needs, function.__name__)
            return await sampled(ctx, lambda: function(item, ctx, **options))

        described = metric(needs=needs, uses=uses, judge_calls=judge_calls, **declared)
        return cast(F, described(over_samples))

    return declare
