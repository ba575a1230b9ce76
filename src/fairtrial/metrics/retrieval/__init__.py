"""Measures of a search system.

The functions here are synchronous, take a row for each query, and give the mean. A row that a
measure does not apply to, such as a row with no gold, is left out; with no row left, the result is
`None`. `METRICS` holds the same measures as metrics of one item, by their names in a suite.
"""

import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fairtrial.core.errors import InputError
from fairtrial.metrics.retrieval.per_item import METRICS
from fairtrial.metrics.retrieval.queries import (
    Query,
    Ranking,
    check_options,
    gold_citations,
    is_unanswered,
    milliseconds,
    ranking_of,
)

__all__ = [
    "METRICS",
    "citation_precision",
    "hit_at_k",
    "map_score",
    "mean_latency_ms",
    "mrr",
    "ndcg",
    "no_answer_rate",
    "precision_at_k",
    "recall_at_k",
]

T = TypeVar("T")
Rows = Iterable[Query]


def hit_at_k(rows: Rows, k: int | None, *, min_grade: float = 1) -> float | None:
    """Return the share of queries with a gold source among the first `k` results.

    Args:
        rows: A row for each query, with `retrieved` and `gold`.
        k: How many ranks count, or `None` for all the results.
        min_grade: The lowest grade that is gold.

    Example:
        >>> hit_at_k([{"retrieved": ["a", "b"], "gold": ["b"]}], k=2)
        1.0
    """
    return _mean(map(Ranking.hit, _rankings(rows, k, min_grade)))


def recall_at_k(rows: Rows, k: int | None, *, min_grade: float = 1) -> float | None:
    """Return the mean share of the gold sources that are among the first `k` results.

    Args:
        rows: A row for each query, with `retrieved` and `gold`.
        k: How many ranks count, or `None` for all the results.
        min_grade: The lowest grade that is gold.

    Example:
        >>> recall_at_k([{"retrieved": ["a", "b"], "gold": ["b"]}], k=1)
        0.0
    """
    return _mean(map(Ranking.recall, _rankings(rows, k, min_grade)))


def precision_at_k(rows: Rows, k: int | None, *, min_grade: float = 1) -> float | None:
    """Return the mean share of the first `k` ranks that hold a gold source.

    Args:
        rows: A row for each query, with `retrieved` and `gold`.
        k: How many ranks count, or `None` for all the results.
        min_grade: The lowest grade that is gold.

    Example:
        >>> precision_at_k([{"retrieved": ["a", "b"], "gold": ["b"]}], k=2)
        0.5
    """
    return _mean(map(Ranking.precision, _rankings(rows, k, min_grade)))


def mrr(rows: Rows, k: int | None = 10, *, min_grade: float = 1) -> float | None:
    """Return the mean reciprocal rank of the first gold source. A rank beyond `k` counts as 0.

    Args:
        rows: A row for each query, with `retrieved` and `gold`.
        k: How many ranks count, or `None` for all the results.
        min_grade: The lowest grade that is gold.

    Example:
        >>> mrr([{"retrieved": ["a", "b"], "gold": ["b"]}])
        0.5
    """
    return _mean(map(Ranking.reciprocal_rank, _rankings(rows, k, min_grade)))


def map_score(
    rows: Rows, k: int | None = 10, *, min_grade: float = 1, capped: bool = False
) -> float | None:
    """Return the mean average precision, dividing by the number of gold sources.

    Args:
        rows: A row for each query, with `retrieved` and `gold`.
        k: How many ranks count, or `None` for all the results.
        min_grade: The lowest grade that is gold.
        capped: Divide by at most `k`, so that 1 can be reached.

    Example:
        >>> map_score([{"retrieved": ["a", "b"], "gold": ["b"]}])
        0.5
    """
    return _mean(ranking.average_precision(capped) for ranking in _rankings(rows, k, min_grade))


def ndcg(rows: Rows, k: int | None = 10) -> float | None:
    """Return the mean normalised discounted cumulative gain, with each positive grade as the gain.

    Args:
        rows: A row for each query, with `retrieved` and `gold`.
        k: How many ranks count, or `None` for all the results.

    Example:
        >>> ndcg([{"retrieved": ["a", "b"], "gold": ["b"]}])
        0.63...
    """
    return _mean(map(Ranking.ndcg, _rankings(rows, k, 1)))


def no_answer_rate(rows: Rows) -> float | None:
    """Return the share of queries that the system did not answer.

    Args:
        rows: A row for each query. A true `no_answer` or a blank `answer` counts.

    Example:
        >>> no_answer_rate([{"answer": "Lyon"}, {"answer": ""}])
        0.5
    """
    return _mean(_each(rows, is_unanswered))


def citation_precision(rows: Rows) -> float | None:
    """Return the share of citations that are gold, pooled over all rows.

    Args:
        rows: A row for each query, with `citations` and `gold`.

    Example:
        >>> citation_precision([{"citations": ["a", "b"], "gold": ["b"]}])
        0.5
    """
    return _mean(verdict for verdicts in _each(rows, gold_citations) for verdict in verdicts)


def mean_latency_ms(rows: Rows, field: str) -> float | None:
    """Return the mean time of a stage, in milliseconds.

    Args:
        rows: A row for each query. A row that lacks the field is left out.
        field: The key to read, such as `search_ms` or `answer_ms`.

    Example:
        >>> mean_latency_ms([{"search_ms": 10}, {"search_ms": 30}], "search_ms")
        20.0
    """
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
