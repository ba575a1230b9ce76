"""Make a trace of what a recording captured."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fairtrial.capture.calls import ModelCallInFlight
from fairtrial.capture.scope import LiveSpan, error_message
from fairtrial.clients.outages import find_outage
from fairtrial.core.errors import CallTimedOut, Unavailable
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Failure, Message, Status, Trace
from fairtrial.logs.span import Span
from fairtrial.logs.spans import span_trial
from fairtrial.logs.spans.conventions import SEEN
from fairtrial.logs.values import dig, parsed

_ROOT = "recording"
_STATUS: dict[str, Status] = {"error": "failed", "timeout": "timeout", "unavailable": "unavailable"}


def failure_of(error: BaseException | None) -> Failure | None:
    """Return the failure that an exception stands for, or `None` for an orderly exit."""
    if error is None or isinstance(error, GeneratorExit):
        return None
    if isinstance(error, SystemExit) and not error.code:
        return None
    if isinstance(error, asyncio.CancelledError):
        return Failure(kind="error", message="it was cancelled")
    # Each SDK has a class of its own, and few derive from `TimeoutError`.
    names = (kind.__name__ for kind in type(error).__mro__)
    if isinstance(error, CallTimedOut) or any("Timeout" in name for name in names):
        return Failure(kind="timeout", message=error_message(error))
    away = False
    with suppress(Exception):  # Such as an error whose `__str__` fails.
        away = isinstance(error, Unavailable) or find_outage(error) is not None
    return Failure(kind="unavailable" if away else "error", message=error_message(error))


def ended_by(trace: Trace, failure: Failure) -> Trace:
    """Return the trace ended by `failure`, without any call's duplicate of that failure."""
    others = [
        one
        for one in trace.failures
        if one.recovered or not (one.message in failure.message or failure.message in one.message)
    ]
    return trace.model_copy(
        update={"status": _STATUS[failure.kind], "failures": (*others, failure)}
    )


@dataclass(frozen=True, slots=True)
class Captured:
    """A recording's calls as they stood when it ended."""

    spans: Sequence[Span]
    failures: Sequence[Failure]
    """Of the requests that were seen. Only the last request's is not marked as recovered."""
    start_ns: int
    end_ns: int

    @property
    def outage(self) -> Failure | None:
        """Return the last model call's failure, if it was an outage."""
        ends = (one for one in self.failures[-1:] if not one.recovered)
        return next((one for one in ends if one.kind == "unavailable"), None)

    @classmethod
    def of(cls, calls: Sequence[tuple[LiveSpan, str | None]], start: int, end: int) -> "Captured":
        """Read the calls. A span's parent is its own or its wrapped tool, whichever is nearer."""
        read = [(call.read(), tool) for call, tool in calls]
        tools = {span.span_id: tool for span, tool in read}
        spans = [Span("", _ROOT, start_ns=start, end_ns=end)]
        for span, tool in read:
            own = span.parent_id in tools and tools[span.parent_id] == tool
            parent = span.parent_id if own else tool if tool in tools else _ROOT
            spans.append(replace(span, parent_id=parent))
        failures: list[Failure] = []
        last = None
        for (call, _), (span, _) in zip(calls, read, strict=True):
            if isinstance(call, ModelCallInFlight):
                retries, failure = call.retries, call.outage
            elif SEEN in span.attributes:
                retries, failure = (), span.attributes[SEEN].failure
            else:
                continue
            failures += [last.model_copy(update={"recovered": True})] if last else []
            failures += retries
            last = failure
        return cls(spans, [*failures, last] if last else failures, start, end)

    def trace(self, intent: Any, output: dict[str, Any], failure: Failure | None) -> Trace:
        trace = self._of_spans()
        failures, status = [*self.failures, *trace.failures], trace.status
        last = next((one for one in self.failures[-1:] if not one.recovered), None)
        if last and (failure or self.outage):  # One failure stands for the call and the exception.
            failures = [one for one in failures if one is not last]
            if self.outage and (failure is None or failure.kind == "error"):
                failure = last  # Whatever the application made of it, it had no model.
        elif last:
            status = "failed"
        if failure is None and "answer" in output:  # The application got past them.
            failures = [one.model_copy(update={"recovered": True}) for one in failures]
            status = "ok"
        trace = _with_ends(trace, intent, output.get("answer")).model_copy(
            update={
                "status": status,
                "failures": tuple(failures),
                "output": trace.output | output,
                "started_at": self.start_ns / 1e9,
                "duration_ms": (self.end_ns - self.start_ns) / 1e6,
            }
        )
        return ended_by(trace, failure) if failure else trace

    def model(self, trace: Trace) -> str | None:
        """Return the first model that was requested, since a failed call has no other name."""
        for span in self.spans:
            given = span.attributes
            if (seen := given.get(SEEN)) and seen.request and seen.asked_for:
                return str(seen.asked_for)
            operation = given.get("gen_ai.operation.name") or given.get("openinference.span.kind")
            asked = dig(parsed(given.get("llm.invocation_parameters")), "model")
            name = given.get("gen_ai.request.model") or given.get("llm.request.model_name") or asked
            if name and "embedding" not in str(operation).lower():
                return str(name)
        return next((call.model for call in trace.model_calls if call.model), None)

    def _of_spans(self) -> Trace:
        try:
            trial = span_trial(self.spans, _ROOT)
        except ValueError as error:  # Then nothing is claimed about its calls.
            return Trace(captured=(), metadata={"unreadable_spans": str(error)})
        return trial.trace.model_copy(update={"metadata": {}}) if trial else Trace()


def _with_ends(trace: Trace, intent: Any, answer: Any) -> Trace:
    """Return the trace with the intent and the answer as messages, unless calls showed them."""
    steps = list(trace.steps)
    if intent is not None and not trace.user_messages:
        steps.insert(0, Message(id="intent", kind="message", role="user", text=as_text(intent)))
    replies = [m.text for m in trace.messages if m.role == "assistant" and m.agent is None]
    if answer is not None and replies[-1:] != [as_text(answer)]:
        steps.append(Message(id="answer", kind="message", role="assistant", text=as_text(answer)))
    captured = trace.captured
    if trace.tool_calls and not trace.model_calls and "message" not in captured:
        captured = ("message", *captured)
    return trace.model_copy(update={"steps": tuple(steps), "captured": captured})
