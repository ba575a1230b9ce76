"""Metrics that code alone decides: no judge, no embedder, no cost."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairtrial.metrics.checks.choices import choice as choice
    from fairtrial.metrics.checks.classes import classification as classification
    from fairtrial.metrics.checks.expressions import math as math
    from fairtrial.metrics.checks.json import json_schema as json_schema
    from fairtrial.metrics.checks.json import json_valid as json_valid
    from fairtrial.metrics.checks.numbers import numeric as numeric
    from fairtrial.metrics.checks.text import exact as exact
    from fairtrial.metrics.checks.text import includes as includes
    from fairtrial.metrics.checks.text import regex as regex
    from fairtrial.metrics.checks.text import token_f1 as token_f1
    from fairtrial.metrics.checks.usage import cost as cost
    from fairtrial.metrics.checks.usage import latency as latency
    from fairtrial.metrics.checks.usage import outcome as outcome
    from fairtrial.metrics.checks.usage import tokens as tokens
    from fairtrial.metrics.checks.usage import ttft as ttft
else:
    # Each is imported on first use: compiling all their patterns would take a tenth of start-up.
    _MODULES = {
        "choices": ("choice",),
        "classes": ("classification",),
        "expressions": ("math",),
        "json": ("json_schema", "json_valid"),
        "numbers": ("numeric",),
        "text": ("exact", "includes", "regex", "token_f1"),
        "usage": ("cost", "latency", "outcome", "tokens", "ttft"),
    }
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
