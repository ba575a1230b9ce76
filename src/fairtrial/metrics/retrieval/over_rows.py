"""Each measure as a plain function of many rows, one for each query.

A row that a measure does not apply to, such as one with no gold, is left out. With no row left,
the result is `None`. `k=None` takes all results. `min_grade` is the least grade that is gold.
"""

import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fairtrial.core.errors import InputError
from fairtrial.metrics.retrieval.queries import (
    Query,
    check_options,
    gold_citations,
    is_unanswered,
    milliseconds,
    ranking_of,
)
from fairtrial.metrics.retrieval.ranking import Ranking

T = TypeVar("T")
Rows = Iterable[Query]


def hit_at_k(rows: Rows, k: int | None, *, min_grade: float = 1) -> float | None:
    """The share of queries with a gold source among the first `k`."""
    return _mean(map(Ranking.hit, _rankings(rows, k, min_grade)))


def recall_at_k(rows: Rows, k: int | None, *, min_grade: float = 1) -> float | None:
    """The mean share of the gold sources that are among the first `k`."""
    return _mean(map(Ranking.recall, _rankings(rows, k, min_grade)))


def precision_at_k(rows: Rows, k: int | None, *, min_grade: float = 1) -> float | None:
    """The mean share of the first `k` ranks that hold a gold source."""
    return _mean(map(Ranking.precision, _rankings(rows, k, min_grade)))


def mrr(rows: Rows, k: int | None = 10, *, min_grade: float = 1) -> float | None:
    """The mean of 1 ÷ the first gold source's rank, or of 0 where that is beyond `k`."""
    return _mean(map(Ranking.reciprocal_rank, _rankings(rows, k, min_grade)))


def map_score(
    rows: Rows, k: int | None = 10, *, min_grade: float = 1, capped: bool = False
) -> float | None:
    """Mean average precision, over the number of gold sources; if `capped`, over at most `k`."""
    return _mean(ranking.average_precision(capped) for ranking in _rankings(rows, k, min_grade))


def ndcg(rows: Rows, k: int | None = 10) -> float | None:
    """Mean normalised discounted cumulative gain, with each grade above 0 as its own gain."""
    return _mean(map(Ranking.ndcg, _rankings(rows, k, 1)))


def no_answer_rate(rows: Rows) -> float | None:
    """The share of queries whose `no_answer` is true or whose `answer` is blank."""
    return _mean(_each(rows, is_unanswered))


def citation_precision(rows: Rows) -> float | None:
    """Gold citations ÷ citations, pooled over all rows."""
    return _mean(verdict for verdicts in _each(rows, gold_citations) for verdict in verdicts)


def mean_latency_ms(rows: Rows, field: str) -> float | None:
    """The mean of `field`, such as `search_ms` or `answer_ms`, over the rows that have it."""
    return _mean(_each(rows, lambda row: milliseconds(row, field)))


def _rankings(rows: Rows, k: int | None, min_grade: float) -> Iterator[Ranking]:
    check_options(k=k, min_grade=min_grade)
    return _each(rows, lambda row: ranking_of(row, k, min_grade))


def _each(rows: Rows, read: Callable[[Query], T | None]) -> Iterator[T]:
    for number, row in enumerate(rows, 1):
        try:
            value = read(row)
        except InputError as error:
            raise error.at(f"row {number}") from None
        if value is not None:
            yield value


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return statistics.fmean(listed) if listed else None
