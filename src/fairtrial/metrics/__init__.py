"""The metrics. Each is a plain function: `await metric(item, ctx)`.

The families are modules of their own: `rag`, `findings`, `retrieval` and `agent`.
"""

from fairtrial.metrics.answers import (
    addresses_question,
    contains_answer,
    correctness,
    human,
    relevance,
    rubric,
    safety,
    similarity,
)
from fairtrial.metrics.checks import (
    choice,
    cost,
    exact,
    includes,
    json_schema,
    json_valid,
    latency,
    numeric,
    outcome,
    regex,
    token_f1,
    tokens,
)
from fairtrial.metrics.notes import not_applicable, pending
from fairtrial.metrics.rivals import comparative, pairwise
from fairtrial.metrics.scenario import (
    command_succeeds,
    file_absent,
    file_contains,
    file_exists,
    mentions,
    tool_calls,
    turns_completed,
)
from fairtrial.metrics.structured import fields

__all__ = [
    "addresses_question",
    "choice",
    "command_succeeds",
    "comparative",
    "contains_answer",
    "correctness",
    "cost",
    "exact",
    "fields",
    "file_absent",
    "file_contains",
    "file_exists",
    "human",
    "includes",
    "json_schema",
    "json_valid",
    "latency",
    "mentions",
    "not_applicable",
    "numeric",
    "outcome",
    "pairwise",
    "pending",
    "regex",
    "relevance",
    "rubric",
    "safety",
    "similarity",
    "token_f1",
    "tokens",
    "tool_calls",
    "turns_completed",
]
