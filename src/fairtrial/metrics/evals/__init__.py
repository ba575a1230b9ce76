"""The graders of OpenAI Evals, quirks included, so that an eval keeps its numbers."""

from fairtrial.metrics.evals.basic import (
    f1_score,
    fuzzy_match,
    includes,
    json_match,
    json_validator,
    match,
)
from fairtrial.metrics.evals.graded import choice, classify, rating

__all__ = [
    "choice",
    "classify",
    "f1_score",
    "fuzzy_match",
    "includes",
    "json_match",
    "json_validator",
    "match",
    "rating",
]
