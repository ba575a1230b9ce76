"""Answers that already exist, as traces."""

from typing import Any

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.case import Case
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Trace


def stored_trace(case: Case, output: dict[str, Any]) -> Trace:
    """The trace of a stored `answer`. The output's other keys reach metrics, as a function's do."""
    trace = TraceBuilder()
    if isinstance(case.input, str):
        trace.message("user", case.input)
    answer = output["answer"]
    trace.message("assistant", as_text(answer))
    is_plain = isinstance(answer, str) and len(output) == 1
    return trace.build(output={} if is_plain else output)
