"""Lengths of time, as people write them."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

_WRITTEN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|min|h|d)?\s*")
_SECONDS_IN = {"ms": 0.001, "s": 1, None: 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def seconds(written: Any) -> float:
    """`90s`, `500ms`, `2m`, `1h`, `7d` or a bare number of seconds, above zero."""
    if isinstance(written, int | float) and not isinstance(written, bool):
        length = float(written)
    elif isinstance(written, str) and (match := _WRITTEN.fullmatch(written)):
        length = float(match[1]) * _SECONDS_IN[match[2]]
    else:
        length = math.nan
    if not 0 < length < math.inf:
        raise ValueError(f"{written!r} is not a length of time. Write one such as 90s or 2m")
    return length


Seconds = Annotated[
    float,
    BeforeValidator(seconds),
    WithJsonSchema({"type": ["string", "number"], "examples": ["90s", "2m"]}),
]
