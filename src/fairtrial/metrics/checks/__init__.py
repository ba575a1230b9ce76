"""Metrics that code alone decides: no judge, no embedder, no cost."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairtrial.metrics.checks.choices import choice
    from fairtrial.metrics.checks.expressions import math
    from fairtrial.metrics.checks.json import json_schema, json_valid
    from fairtrial.metrics.checks.numbers import numeric
    from fairtrial.metrics.checks.text import exact, includes, regex, token_f1
    from fairtrial.metrics.checks.usage import cost, latency, outcome, tokens, ttft
else:
    # Each is imported on first use: compiling all their patterns would take a tenth of start-up.
    _MODULES = {
        "choices": ("choice",),
        "expressions": ("math",),
        "json": ("json_schema", "json_valid"),
        "numbers": ("numeric",),
        "text": ("exact", "includes", "regex", "token_f1"),
        "usage": ("cost", "latency", "outcome", "tokens", "ttft"),
    }

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
