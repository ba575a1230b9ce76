"""Count what a run's traces hold."""

from collections import Counter
from collections.abc import Iterator

from fairtrial.core.frozen import Frozen
from fairtrial.core.trace import Trace
from fairtrial.core.usage import Usage


class Totals(Frozen):
    """A total is `None` if some trace did not capture it. `at_least` then sums the others."""

    traces: int
    unreadable: int
    messages: int | None = None
    """System, user and assistant messages. What a log calls a tool message is a tool result."""
    model_calls: int | None = None
    tool_calls: int | None = None
    tool_results: int | None = None
    file_changes: int | None = None
    traces_without_tool_calls: int | None = None
    successes: int | None = None
    """Traces whose logged outcome is 1 or more."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    at_least: dict[str, int | float]
    messages_by_role: dict[str, int]
    calls_by_tool: dict[str, int]


class Census:
    """Adds up traces, one at a time."""

    def __init__(self) -> None:
        self._traces = 0
        self._sums: dict[str, float] = {}
        self._unknown: set[str] = set()
        self._roles: Counter[str] = Counter()
        self._tools: Counter[str] = Counter()

    def add(self, trace: Trace) -> None:
        self._traces += 1
        self._roles.update(message.role for message in trace.messages)
        self._tools.update(call.name for call in trace.tool_calls)
        if trace.unread:  # What was read still counts towards `at_least`.
            self._unknown.update(("messages", "tool_calls", "tool_results"))
        if "file_change" not in trace.captured:  # A log shows patches, not what commands wrote.
            patched = sum(step.kind == "file_change" for step in trace.steps)
            self._sums["file_changes"] = self._sums.get("file_changes", 0) + patched
        for name, count in _counts(trace):
            if count is None or count < 0:
                self._unknown.add(name)
            else:
                self._sums[name] = self._sums.get(name, 0) + count

    def totals(self, unreadable: int) -> Totals:
        whole = {name: total for name, total in self._sums.items() if name not in self._unknown}
        return Totals.model_validate(
            {
                **whole,
                "traces": self._traces,
                "unreadable": unreadable,
                "at_least": {name: n for name, n in self._sums.items() if n and name not in whole},
                "messages_by_role": dict(self._roles.most_common()),
                "calls_by_tool": dict(self._tools.most_common()),
            }
        )


def _counts(trace: Trace) -> Iterator[tuple[str, float | None]]:
    def if_captured(kind: str, count: int) -> int | None:
        return count if kind in trace.captured else None

    kinds, calls = Counter(step.kind for step in trace.steps), trace.tool_calls
    requests = [call.calls for call in trace.model_calls]
    answered = sum(call.result is not None or call.is_error is not None for call in calls)
    model_calls = if_captured("model_call", sum(filter(None, requests)))
    yield "messages", if_captured("message", kinds["message"])
    yield "model_calls", None if None in requests else model_calls
    yield "tool_calls", if_captured("tool_call", len(calls))
    yield "tool_results", if_captured("tool_call", answered)
    yield (
        "traces_without_tool_calls",
        None if trace.unread and not calls else if_captured("tool_call", not calls),
    )
    yield "file_changes", if_captured("file_change", kinds["file_change"])
    yield "successes", None if trace.outcome is None else trace.outcome >= 1
    usage = trace.usage
    yield from ((name, getattr(usage, name)) for name in Usage.model_fields)
