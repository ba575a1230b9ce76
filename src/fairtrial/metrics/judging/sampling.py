"""Repeat each judgement over samples and a panel's judges, and aggregate the results."""

import math
import statistics
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from fairtrial.clients.judges import members_of, name_of_judge
from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.errors import InputError
from fairtrial.core.score import SCORING, Reading
from fairtrial.metrics.definition import EvalContext

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Sample:
    client: Any
    """The context's client, which may be a panel."""
    judge: Any
    index: int


SAMPLE: ContextVar[Sample | None] = ContextVar("fairtrial_sample", default=None)


def require_judge(ctx: EvalContext | None, asker: str) -> None:
    if ctx is None or ctx.client is None:
        raise InputError(
            f'{asker} needs a judge. Pass EvalContext(client=JudgeClient("provider/model")), '
            'or give the suite a "judge".'
        )
    for judge in members_of(ctx.client):
        if not callable(getattr(judge, "chat_json", None)):
            raise InputError(
                f"{asker} needs a judge, and a {type(judge).__name__} has no chat_json method. "
                'Pass JudgeClient("provider/model").'
            )


async def in_each_sample(ctx: EvalContext, work: Callable[[Sample], Awaitable[T]]) -> list[T]:
    """Run the work in every sample, judge by judge. Inside a sample, run it in that sample only."""
    current = SAMPLE.get()
    if current is not None and current.client is ctx.client:
        return [await work(current)]

    async def within(sample: Sample) -> T:
        token, scoring = SAMPLE.set(sample), SCORING.set(sample)
        try:
            return await work(sample)
        finally:
            SAMPLE.reset(token)
            SCORING.reset(scoring)

    return await gather_or_cancel(
        within(Sample(ctx.client, judge, index))
        for judge in members_of(ctx.client)
        for index in range(ctx.runs)
    )


async def sampled(ctx: EvalContext, measure: Callable[[], Awaitable[float | None]]) -> float | None:
    """Return the median of `measure` over the samples, with a confidence. One failure fails all.

    A panel's value is the median of its judges' medians. The reason and parts are those of the
    sample nearest the median, and the parts gain `samples` and, for a panel, `votes`.
    """
    require_judge(ctx, "this metric")
    values = await in_each_sample(ctx, lambda _: measure())
    if len(values) == 1:
        return values[0]
    numbers = [value for value in values if value is not None]
    if any(math.isnan(number) for number in numbers):
        return math.nan
    votes = [_median(values[at : at + ctx.runs]) for at in range(0, len(values), ctx.runs)]
    median = _median(votes)
    if median is None:
        return None

    nearest = min(numbers, key=lambda number: abs(number - median))
    typical = nearest if isinstance(nearest, Reading) else Reading(nearest)
    parts = typical.parts
    if not isinstance(parts, dict):
        parts = {} if parts is None else {"parts": parts}
    parts = parts | {"samples": [None if value is None else float(value) for value in values]}
    if len(votes) > 1:
        names = map(name_of_judge, members_of(ctx.client))
        parts["votes"] = [{"judge": n, "value": v} for n, v in zip(names, votes, strict=True)]
    # A median that falls between two samples is not either one's count.
    counts = typical if typical == median else Reading(median)
    return Reading(
        median,
        typical.reason,
        confidence=confidence(numbers) * len(numbers) / len(values),
        numerator=counts.numerator,
        denominator=counts.denominator,
        parts=parts,
        steps=typical.steps,
        events=counts.events,
        hits=counts.hits,
    )


def confidence(values: Sequence[float]) -> float:
    """Return 1 − std ÷ mean, clamped to between 0 and 1, and 1 when the values all agree."""
    if len(set(values)) == 1:
        return 1.0
    mean = abs(statistics.fmean(values))
    return max(0.0, 1 - statistics.pstdev(map(float, values)) / mean) if mean else 0.0


def _median(values: Sequence[float | None]) -> float | None:
    """Return the median, or `None` if most samples say that the metric does not apply."""
    numbers = [float(value) for value in values if value is not None]
    return statistics.median(numbers) if 2 * len(numbers) >= len(values) else None


def most_typical(replies: Sequence[T]) -> T:
    """Return the reply nearest to all the others: the majority's label, or the median number."""
    if len(replies) == 1:
        return replies[0]
    return min(replies, key=lambda reply: sum(_distance(reply, other) for other in replies))


def _distance(one: Any, other: Any) -> float:
    if isinstance(one, BaseModel) and type(one) is type(other):
        names = [name for name in type(one).model_fields if not name.startswith("reason")]
        return sum(_distance(getattr(one, name), getattr(other, name)) for name in names)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return sum(map(_distance, one, other)) + abs(len(one) - len(other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return abs(one - other)
    return float(one != other)
