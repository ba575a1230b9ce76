"""Metrics that have a judge, an embedder or a person grade the answer."""

from fairtrial.metrics.answers.criteria import rubric
from fairtrial.metrics.answers.qualities import (
    addresses_question,
    contains_answer,
    correctness,
    human,
    relevance,
    safety,
    similarity,
)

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
