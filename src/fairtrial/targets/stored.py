"""Answers that already exist, as traces."""

from typing import Any

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.case import Case
from fairtrial.core.trace import Trace
from fairtrial.targets.results import TOOL_CALL_KEYS, record_answer, record_tool_calls


def stored_trace(case: Case, output: dict[str, Any]) -> Trace:
    """The trace of a stored `answer`. The output's other keys reach metrics, as a function's do."""
    trace = TraceBuilder()
    if isinstance(case.input, str):
        trace.message("user", case.input)
    output = dict(output)
    # An empty cell says nothing, where an empty list says that there were no calls.
    if len(output) > 1 and any(output.get(key) not in (None, "") for key in TOOL_CALL_KEYS):
        record_tool_calls(trace, output)
    record_answer(trace, output)
    is_plain = isinstance(output["answer"], str) and len(output) == 1
    return trace.build(output={} if is_plain else output)
