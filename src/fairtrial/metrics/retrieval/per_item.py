"""Each measure as a metric of one item, for suites."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Literal

from fairtrial.core.score import Reading
from fairtrial.metrics.binding import options_of
from fairtrial.metrics.checks.matching import any_of
from fairtrial.metrics.definition import EvalContext, F, Item, metric, not_applicable
from fairtrial.metrics.retrieval.queries import (
    Ranking,
    check_options,
    gold_citations,
    is_unanswered,
    milliseconds,
    ranking_of,
)

_RANKS_SHOWN = 10
_OPTIONS = {
    "k": "How many ranks count, filled or not; null for all the results.",
    "min_grade": "The least grade that is gold.",
    "capped": "Divide by at most k, so that 1 can be reached. trec_eval does not.",
}


def _ranked(function: F) -> F:
    """Declare a ranking metric with `@metric`, and add an `Args:` section to the docstring."""
    options = "".join(f"\n    {name}: {_OPTIONS[name]}" for name in options_of(function))
    summary, _, example = (inspect.getdoc(function) or "").partition("\n\n")
    function.__doc__ = f"{summary}\n\nArgs:{options}\n\n{example}"
    return metric(needs=("retrieved|sources", "gold|reference"), check=check_options)(function)


@_ranked
async def hit(
    item: Item, ctx: EvalContext, *, k: int | None = 10, min_grade: float = 1
) -> float | None:
    """Whether a gold source is among the first k results.

    Example:
        metrics: [{retrieval.hit: {k: 5}}]
    """
    return _measure(Ranking.hit, ranking_of(item, k, min_grade))


@_ranked
async def recall(
    item: Item, ctx: EvalContext, *, k: int | None = 10, min_grade: float = 1
) -> float | None:
    """The share of the gold sources that are among the first k results.

    Example:
        metrics: [{retrieval.recall: {k: 5}}]
    """
    return _measure(Ranking.recall, ranking_of(item, k, min_grade))


@_ranked
async def precision(
    item: Item, ctx: EvalContext, *, k: int | None = 10, min_grade: float = 1
) -> float | None:
    """The share of the first k ranks that hold a gold source.

    Example:
        metrics: [{retrieval.precision: {k: 5}}]
    """
    return _measure(Ranking.precision, ranking_of(item, k, min_grade))


@_ranked
async def mrr(
    item: Item, ctx: EvalContext, *, k: int | None = 10, min_grade: float = 1
) -> float | None:
    """Reciprocal rank: 1 ÷ the rank of the first gold source, or 0 if that is beyond k.

    Example:
        metrics: [{retrieval.mrr: {k: 5}}]
    """
    return _measure(Ranking.reciprocal_rank, ranking_of(item, k, min_grade))


@_ranked
async def average_precision(
    item: Item, ctx: EvalContext, *, k: int | None = 10, min_grade: float = 1, capped: bool = False
) -> float | None:
    """Average precision: the precision at each gold result, summed, ÷ the number of gold sources.

    Example:
        metrics: [{retrieval.map: {k: 5, capped: true}}]
    """
    return _measure(lambda found: found.average_precision(capped), ranking_of(item, k, min_grade))


@_ranked
async def ndcg(item: Item, ctx: EvalContext, *, k: int | None = 10) -> float | None:
    """Normalised DCG: the sum of grade ÷ log2(rank + 1) over the first k results ÷ the best sum.

    Example:
        metrics: [{retrieval.ndcg: {k: 5}}]
    """
    return _measure(Ranking.ndcg, ranking_of(item, k))


@metric(needs=("answer|no_answer",), higher_is_better=False)
async def no_answer_rate(item: Item, ctx: EvalContext) -> float | None:
    """Whether the system gave no answer: 1 if `no_answer` is true or the answer is blank.

    Example:
        metrics: [retrieval.no_answer_rate]
    """
    unanswered = is_unanswered(item)
    if unanswered is None:
        return not_applicable('there is neither "answer" nor "no_answer"')
    return Reading(1, "no answer was given") if unanswered else 0.0


@metric(needs=("citations",), per_event=True)
async def citation_precision(item: Item, ctx: EvalContext) -> float | None:
    """The share of `citations` that are gold, pooled over all trials.

    Example:
        metrics: [retrieval.citation_precision]
    """
    verdicts = gold_citations(item)
    if not verdicts:
        return not_applicable("there are no citations, or no gold to check them against")
    gold, total = sum(verdicts), len(verdicts)
    reason = f"{gold} of {total} citations are gold"
    return Reading(gold / total, reason, numerator=gold, denominator=total)


@metric(
    needs=("search_ms|answer_ms",), range=(0, None), higher_is_better=False, pass_at=None, unit="ms"
)
async def mean_latency_ms(
    item: Item, ctx: EvalContext, *, field: Literal["search_ms", "answer_ms"] = "search_ms"
) -> float | None:
    """The time that the system reported for one stage, in milliseconds.

    Args:
        field: `search_ms` or `answer_ms`.

    Example:
        metrics: [{retrieval.mean_latency_ms: {field: answer_ms}}]
    """
    taken = milliseconds(item, field)
    return not_applicable(f'there is no "{field}"') if taken is None else taken


def _measure(measure: Callable[[Ranking], float], ranking: Ranking | None) -> float | None:
    if ranking is None:
        return not_applicable("the case has no gold sources")
    ranks = ranking.gold_ranks
    within = f"the first {ranking.k}" if ranking.k else "the results"
    reason = f"{len(ranks)} of {len(ranking.gold)} gold sources in {within}"
    if ranks:
        listed = ", ".join(map(str, ranks[:_RANKS_SHOWN]))
        reason += f", ranked {listed}{'…' if len(ranks) > _RANKS_SHOWN else ''}"
    elif ranking.gold:
        reason += f"; expected {any_of(sorted(ranking.gold))}"
    return Reading(measure(ranking), reason)


METRICS: dict[str, Callable[..., Awaitable[float | None]]] = {
    "hit": hit,
    "recall": recall,
    "precision": precision,
    "mrr": mrr,
    "map": average_precision,
    "ndcg": ndcg,
    "no_answer_rate": no_answer_rate,
    "citation_precision": citation_precision,
    "mean_latency_ms": mean_latency_ms,
    # The plain functions' names are aliases. A metric's first name here is its own.
    "hit_at_k": hit,
    "recall_at_k": recall,
    "precision_at_k": precision,
    "map_score": average_precision,
}
