"""Metrics for retrieval-augmented answers, by the definitions that RAGAS published."""

from fairtrial.metrics.rag.answers import answer_correctness, answer_relevancy, faithfulness
from fairtrial.metrics.rag.contexts import context_precision, context_recall

__all__ = [
    "answer_correctness",
    "answer_relevancy",
    "context_precision",
    "context_recall",
    "faithfulness",
]
