"""Metrics that code alone decides: no judge, no embedder, no cost."""

from fairtrial.metrics.checks.choices import choice
from fairtrial.metrics.checks.expressions import math
from fairtrial.metrics.checks.json import json_schema, json_valid
from fairtrial.metrics.checks.numbers import numeric
from fairtrial.metrics.checks.text import exact, includes, regex, token_f1
from fairtrial.metrics.checks.usage import cost, latency, outcome, tokens, ttft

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
    "ttft",
]
