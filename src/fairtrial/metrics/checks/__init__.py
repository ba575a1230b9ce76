"""Metrics that code alone decides: no judge, no embedder, no cost."""

from fairtrial.metrics.checks.choices import choice
from fairtrial.metrics.checks.expressions import math
from fairtrial.metrics.checks.numbers import numeric
from fairtrial.metrics.checks.outcome import outcome
from fairtrial.metrics.checks.spending import cost, latency, tokens
from fairtrial.metrics.checks.text import exact, includes, regex, token_f1
from fairtrial.metrics.checks.validity import json_schema, json_valid

__all__ = [
    "choice",
    "cost",
    "exact",
    "includes",
    "json_schema",
    "json_valid",
    "latency",
    "math",
    "numeric",
    "outcome",
    "regex",
    "token_f1",
    "tokens",
]
