"""Convert a trial to spans under OpenTelemetry's GenAI conventions."""

import base64
import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import as_text, to_json, without_nulls
from fairtrial.core.trace import Image, Message, ModelCall, Step, ToolCall
from fairtrial.logs.jsonl import facts_of
from fairtrial.logs.span import Span
from fairtrial.logs.spans.conventions import usage_attributes
from fairtrial.logs.values import Json
from fairtrial.store.stored_run import StoredRun

OPERATION = "gen_ai.operation.name"
_FINISH = {
    "done": "stop",
    "tool_calls": "tool_call",
    "cut_off": "length",
    "refused": "content_filter",
}
# Spans have no order but their times, and some stores keep only microseconds.
_TICK_NS = 1000


def trial_spans(run: StoredRun, trial: Trial) -> list[Span]:
    """Return the trial's spans, the root first. The same trial always gets the same ids."""
    writer = _SpanWriter(run, trial)
    steps = trial.trace.steps
    for index, step in enumerate(steps):
        writer.add(step, steps[index + 1 : index + 2])
    return writer.finish()


def _trace_id(run: StoredRun, trial: Trial) -> str:
    # A resumed run plays an unavailable trial again, and that is another trace.
    was_reached = trial.trace.status != "unavailable"
    return _hex([run.id, trial.case.id, trial.variant, trial.repeat, was_reached], 32)


@dataclass(slots=True)
class _Thread:
    """The main agent or a sub-agent, and what it has heard since its last request."""

    span_id: str
    unsent: list[Message] = field(default_factory=list)
    context: list[Json] = field(default_factory=list)
    """Its last reply, and that reply's tool results."""
    last_request: list[Json] = field(default_factory=list)
    call: ModelCall | None = None
    """A call whose reply is the next step."""
    last_start_ns: int = 0


class _SpanWriter:
    def __init__(self, run: StoredRun, trial: Trial) -> None:
        self.run, self.trial, self.trace = run, trial, trial.trace
        self.trace_id = _trace_id(run, trial)
        self.origin_ns = round((self.trace.started_at or run.started) * 1e6) * 1000
        self.clock_ns = self.origin_ns
        self.spans: dict[str, Span] = {}
        self.main = _Thread(self._id("root"), last_start_ns=self.origin_ns)
        self.threads: dict[tuple[str, str | None], _Thread] = {}
        self.thread_of: dict[str, _Thread] = {}
        self.asked_by: dict[str | None, list[ToolCall]] = {}
        for call in self.trace.tool_calls:
            self.asked_by.setdefault(call.parent, []).append(call)

    def add(self, step: Step, following: tuple[Step, ...]) -> None:
        thread = self.thread_of[step.id] = self._thread(step)
        after = next((one for one in following if one.agent == step.agent), None)
        speaks_next = after.role if after and after.kind == "message" else None
        if step.kind == "model_call" and speaks_next == "assistant":
            thread.call = step
        elif step.kind == "model_call":
            self._chat(thread, step, None)
        elif step.kind == "tool_call":
            self._tool(thread, step)
        elif step.kind == "file_change":
            self._plain(thread, step)
        elif step.role != "assistant" or self._is_example(thread, step, speaks_next):
            thread.unsent.append(step)
        else:
            self._chat(thread, thread.call, step)

    def finish(self) -> list[Span]:
        problem = self._problem()
        if problem and self.main.unsent:
            self._chat(self.main, None, None, problem)
        for thread in (self.main, *self.threads.values()):
            for message in thread.unsent:
                self._plain(thread, message)
        for thread in reversed(self.threads.values()):
            self._fit_to_children(thread.span_id)
        return [self._root(problem), *self.spans.values()]

    def _is_example(self, thread: _Thread, reply: Message, speaks_next: str | None) -> bool:
        """Return whether a reply was part of the first request, as in a few-shot prompt."""
        is_opening = not thread.call and not thread.context and reply.id not in self.asked_by
        return is_opening and speaks_next == "user" and "model_call" in self.trace.captured

    def _thread(self, step: Step) -> _Thread:
        if step.agent is None:
            return self.main
        if step.kind in ("tool_call", "file_change") and step.parent in self.thread_of:
            return self.thread_of[step.parent]
        key = (step.agent, step.parent)
        if key not in self.threads:
            outer = self.spans.get(self._id(step.parent))
            start = outer.start_ns + _TICK_NS if outer else self.clock_ns
            thread = self.threads[key] = _Thread(self._id(key), last_start_ns=start)
            self.spans[thread.span_id] = Span(
                self.trace_id,
                thread.span_id,
                outer.span_id if outer else self.main.span_id,
                f"invoke_agent {step.agent}",
                start,
                start,
                {OPERATION: "invoke_agent", "gen_ai.agent.name": step.agent},
            )
        return self.threads[key]

    def _chat(
        self,
        thread: _Thread,
        call: ModelCall | None,
        reply: Message | None,
        error: str | None = None,
    ) -> None:
        # Only what is new: the whole history in every request would grow with its square.
        # A reader takes all of the first request as new, so that one repeats no reply.
        repeated = thread.context if thread.last_request else []
        request = repeated + [self._message(message) for message in thread.unsent]
        if thread.unsent and request == thread.last_request:  # It would pass for a retry.
            request = thread.last_request + request
        attributes: Json = {OPERATION: "chat", "gen_ai.input.messages": to_json(request)}
        thread.last_request, thread.unsent, thread.call = request, [], None
        if reply:
            thread.context = [self._message(reply)]
            attributes["gen_ai.output.messages"] = to_json(thread.context)
        if call:
            attributes["gen_ai.request.model"] = call.model
            attributes["gen_ai.response.finish_reasons"] = call.stop and [_FINISH[call.stop]]
            attributes |= usage_attributes(call.usage)
        attributes["fairtrial.model_calls"] = call.calls if call else 0
        name = f"chat {call.model}" if call and call.model else "chat"
        span = self._span(thread, call or reply, name, attributes, error)
        thread.last_start_ns = span.start_ns

    def _tool(self, thread: _Thread, call: ToolCall) -> None:
        attributes = {
            OPERATION: "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": _text(call.arguments),
            "gen_ai.tool.call.result": _text(call.result),
            "error.type": "tool_error" if call.is_error else None,
        }
        error = "" if call.is_error else None
        self._span(thread, call, f"execute_tool {call.name}", attributes, error)
        if call.result is not None and thread.context:
            part = {"type": "tool_call_response", "id": call.id, "response": call.result}
            thread.context = [*thread.context, {"role": "tool", "parts": [part]}]

    def _plain(self, thread: _Thread, step: Step) -> None:
        """Add a span that the conventions lack, for a file change or an unanswered message."""
        self._span(thread, step, step.kind, {"fairtrial.step": step.to_json()})

    def _span(
        self,
        thread: _Thread,
        step: Step | None,
        name: str,
        attributes: Json,
        error: str | None = None,
    ) -> Span:
        start = self.clock_ns + _TICK_NS
        if step and step.start_ms is not None:
            start = self.origin_ns + round(step.start_ms * 1e6)
        start = max(start, thread.last_start_ns + _TICK_NS)
        end = start + round((step.duration_ms or 0 if step else 0) * 1e6)
        self.clock_ns = max(self.clock_ns, end)
        span_id = self._id(step.id if step else "failure")
        attributes = without_nulls(attributes | {"fairtrial.turn": step and step.turn})
        span = Span(self.trace_id, span_id, thread.span_id, name, start, end, attributes, (), error)
        self.spans[span_id] = span
        return span

    def _fit_to_children(self, span_id: str) -> None:
        ends = [span.end_ns for span in self.spans.values() if span.parent_id == span_id]
        self.spans[span_id] = replace(self.spans[span_id], end_ns=max(ends))

    def _root(self, problem: str | None) -> Span:
        row = facts_of(self.trial)
        own = ("case", "variant", "repeat", "status", "passed")
        attributes = {
            OPERATION: "invoke_agent",
            "gen_ai.agent.name": self.run.record.suite,
            "gen_ai.input.messages": _as_messages("user", row["input"]),
            "gen_ai.output.messages": _as_messages("assistant", row["answer"]),
            "error.type": problem and self.trace.status,
            "fairtrial.run": self.run.id,
            "fairtrial.reference": _text(row["reference"]),
            **{f"fairtrial.{name}": row[name] for name in own},
        }
        end = self.origin_ns + round((self.trace.duration_ms or 0) * 1e6)
        return Span(
            trace_id=self.trace_id,
            span_id=self.main.span_id,
            name=f"invoke_agent {self.run.record.suite}",
            start_ns=self.origin_ns,
            end_ns=max(end, self.clock_ns),
            attributes=without_nulls(attributes),
            events=[
                ("exception", {"exception.type": one.kind, "exception.message": one.message})
                for one in self.trace.failures
            ],
            error=problem,
        )

    def _problem(self) -> str | None:
        if self.trace.status == "ok":
            return None
        fatal = (failure.message for failure in self.trace.failures if not failure.recovered)
        return f"{self.trace.status}: {next(fatal, '')}".removesuffix(": ")

    def _message(self, message: Message) -> Json:
        parts: list[Json] = [{"type": "text", "content": message.text}] if message.text else []
        parts += map(self._image, message.images)
        parts += (
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
            for call in self.asked_by.get(message.id, ())
        )
        return {"role": message.role, "parts": parts}

    def _image(self, image: Image) -> Json:
        part = {"modality": "image", "mime_type": image.media_type}
        data = self.trace.blobs.get(image.blob or "") or self.trial.case.blobs.get(image.blob or "")
        if data is None:
            return {"type": "uri", "uri": image.url, **part}
        return {"type": "blob", "content": base64.b64encode(data).decode(), **part}

    def _id(self, name: Any) -> str:
        return _hex([self.trace_id, name], 16)


def _as_messages(role: str, value: Any) -> str | None:
    parts = [{"type": "text", "content": as_text(value)}]
    return None if value is None else to_json([{"role": role, "parts": parts}])


def _text(value: Any) -> str | None:
    return None if value is None else as_text(value)


def _hex(value: Any, digits: int) -> str:
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:digits]
