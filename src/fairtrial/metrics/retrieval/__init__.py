"""Measures of a search system.

The functions here are synchronous, take a list of rows, and give the mean. `METRICS` holds the
same measures as metrics of one item, by the name that follows `retrieval.` in a suite.
"""

from fairtrial.metrics.retrieval.over_rows import (
    citation_precision,
    hit_at_k,
    map_score,
    mean_latency_ms,
    mrr,
    ndcg,
    no_answer_rate,
    precision_at_k,
    recall_at_k,
)
from fairtrial.metrics.retrieval.per_item import METRICS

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
