"""Turn the spans of one trace into steps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.messages import Call, Result, Transcriber, Utterance, stop_of
from fairtrial.logs.span import Span
from fairtrial.logs.spans.conventions import Activity, SeenCall, read_activity
from fairtrial.logs.trials import failure_from, logged_trial, status_of
from fairtrial.logs.values import expecting, first_of

_OPERATION_KEYS = ("gen_ai.operation.name", "llm.request.type", "openinference.span.kind")


def span_trial(spans: Sequence[Span], place: str, answer: Any = None) -> Trial | None:
    """Return the trial of one trace's spans, or `None` if none is about a model or a tool.

    The spans may come in any order, with repeats. Raises `InputError` for a malformed span.
    """
    builder = TraceBuilder()
    documents = write_spans(builder, spans)
    if not builder.steps and not documents and all(map(_is_plain, spans)):
        return None
    if not any(step.kind == "message" for step in builder.steps):
        builder.captured.discard("message")

    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    output = {"answer": answer, "contexts": documents or None}
    trace = builder.build(
        status_of(builder),
        output={key: value for key, value in output.items() if value is not None},
        started_at=start / 1e9 or None,
        duration_ms=(end - start) / 1e6 if start and end else None,
        metadata={"spans": len({span.span_id for span in spans})},
    )
    # The name that was asked for, since a failed call has no other.
    in_order = sorted(spans, key=lambda span: (span.start_ns, span.span_id))
    variant = next(filter(None, map(_requested_model, in_order)), None)
    return logged_trial(trace, place, case_id=spans[0].trace_id, variant=variant)


def write_spans(builder: TraceBuilder, spans: Sequence[Span]) -> list[str]:
    """Add the steps and failures of some spans, and return the documents that they retrieved."""
    tree = _Tree(spans)
    writer = _Writer(builder, tree)
    for span, activity in tree.distinct_activities():
        with expecting(f'span "{span.name}"'):
            writer.add(span, activity)
    writer.finish()
    return writer.documents


class _Tree:
    """The spans in the order they started, with what each means."""

    def __init__(self, spans: Iterable[Span]) -> None:
        ordered = sorted(spans, key=lambda span: (span.start_ns, -span.end_ns))
        self.spans = {span.span_id: span for span in ordered}
        self.activities: dict[str, Activity] = {}
        for span in self.spans.values():
            with expecting(f'span "{span.name}"'):
                if activity := read_activity(span):
                    self.activities[span.span_id] = activity
        seen = [key for key, found in self.activities.items() if isinstance(found, SeenCall)]
        if 0 < len(seen) < len(self.activities):
            for span_id in list(self.activities):
                if any(self._describes(span_id, one) for one in seen):
                    del self.activities[span_id]

    def _describes(self, span_id: str, seen_id: str) -> bool:
        """Return whether a span tells of a request that was seen, or of the call that sent it.

        Many instrumentations never make their span the current one, so parents do not show this.
        """
        span, told, seen = self.spans[span_id], self.activities[span_id], self.activities[seen_id]
        if told.kind != "model" or isinstance(told, SeenCall):
            return False
        counts = {told.usage.output_tokens, seen.usage.output_tokens}
        sent = self.spans[seen_id]
        is_during = span.start_ns <= sent.start_ns <= (span.end_ns or sent.start_ns)
        is_inside = any(outer == span_id for outer, _ in self.ancestors(sent))
        return is_inside or (is_during and (None in counts or len(counts) == 1))

    def ancestors(self, span: Span) -> Iterator[tuple[str, Activity]]:
        """Yield the activities around a span, nearest first, up to and including the first tool."""
        parent = span.parent_id
        for _ in self.spans:  # Bounded, in case parents form a ring.
            if parent not in self.spans:
                return
            if activity := self.activities.get(parent):
                yield parent, activity
                if activity.kind == "tool":
                    return
            parent = self.spans[parent].parent_id

    def distinct_activities(self) -> Iterator[tuple[Span, Activity]]:
        """Yield each call once: a model's by its innermost span, a tool's by its outermost."""
        inside: dict[str, list[str]] = {}
        for span_id, activity in self.activities.items():
            for outer_id, outer in self.ancestors(self.spans[span_id]):
                if activity.kind == outer.kind == "model":
                    inside.setdefault(outer_id, []).append(span_id)
        innermost = {
            outer: [one for one in inner if one not in inside] for outer, inner in inside.items()
        }

        reply_ids = set()
        for span_id, activity in self.activities.items():
            span = self.spans[span_id]
            if span_id in inside or self._repeats_its_tool(span, activity):
                continue
            for outer_id, outer in self.ancestors(span):
                if innermost.get(outer_id) == [span_id]:
                    activity = _merged(activity, outer)
            identity = (activity.reply_id, activity.usage.input_tokens)
            if activity.reply_id is None or identity not in reply_ids:
                reply_ids.add(identity)
                yield span, activity

    def _repeats_its_tool(self, span: Span, activity: Activity) -> bool:
        """Return whether a span is a tool server's duplicate of its client's span."""
        outer = next((found.call for _, found in self.ancestors(span)), None)
        return bool(activity.call and outer and activity.call.name == outer.name)


def _merged(inner: Activity, outer: Activity) -> Activity:
    counts = outer.usage.model_dump() | inner.usage.model_dump(exclude_none=True)
    return replace(
        inner,
        name=inner.name or outer.name,
        request=inner.request or outer.request,
        reply=inner.reply or outer.reply,
        stop=inner.stop or outer.stop,
        usage=Usage.model_validate(counts),
    )


@dataclass(slots=True)
class _Thread:
    """The main agent, or the one that runs inside a tool."""

    transcriber: Transcriber
    first_request: list[Utterance] | None = None
    silent_reply: str | None = None
    """The latest reply, if it shows neither text nor calls: it must have asked for tools."""
    errors: list[str] = field(default_factory=list)
    """Of the model calls that have failed since the last that worked."""


class _Writer:
    def __init__(self, builder: TraceBuilder, tree: _Tree) -> None:
        self.builder = builder
        self.tree = tree
        self.origin_ns = min((span.start_ns for span in tree.spans.values()), default=0)
        self.documents: list[str] = []
        self._threads: dict[str | None, _Thread] = {None: _Thread(Transcriber(builder))}
        self._tool_steps: dict[str, str] = {}
        self._executed: set[str] = set()
        self._shows_requests = any(activity.request for activity in tree.activities.values())

    def add(self, span: Span, activity: Activity) -> None:
        if isinstance(activity, SeenCall):
            activity.write(self._thread(span).transcriber, self._times(span))
        elif activity.kind == "model":
            self._model(span, activity, self._thread(span))
        elif activity.call:
            self._tool(span, activity.call, activity.result, self._thread(span))
        self.documents += activity.documents

    def finish(self) -> None:
        """Add the failures of the root span, the main agent and the last model call."""
        for tool, thread in self._threads.items():
            self._fail(thread, recovered=tool is not None)
        for span in self.tree.spans.values():
            activity = self.tree.activities.get(span.span_id)
            is_main = activity and activity.kind == "agent" and not any(self.tree.ancestors(span))
            is_root = span.parent_id is None and not (activity and activity.kind == "model")
            if (is_main or is_root) and span.error is not None:
                self.builder.failures.append(failure_from(_error_message(span)))
                return

    def _thread(self, span: Span) -> _Thread:
        ancestors = list(self.tree.ancestors(span))
        tool, call = (ancestors[-1][0], ancestors[-1][1].call) if ancestors else (None, None)
        if tool is None or call is None:
            return self._threads[None]
        if tool not in self._threads:
            names = (found.name for _, found in reversed(ancestors) if found.kind == "agent")
            agent = next(names, None) or call.name
            transcriber = Transcriber(self.builder, agent, self._tool_steps.get(tool))
            self._threads[tool] = _Thread(transcriber)
        return self._threads[tool]

    def _model(self, span: Span, activity: Activity, thread: _Thread) -> None:
        transcriber, times = thread.transcriber, self._times(span)
        if activity.request:
            first = thread.first_request = thread.first_request or activity.request
            is_first = activity.request == first  # Or a retry of it.
            transcriber.add_request(_without_earlier_calls(first) if is_first else activity.request)
        if span.error is not None:
            thread.errors.append(_error_message(span))
            if activity.usage.input_tokens is None:
                return
        else:
            self._fail(thread, recovered=True)

        reply = replace(
            activity.reply or Utterance("assistant"),
            role="assistant",
            model=activity.name,
            usage=activity.usage,
            stop=stop_of(activity.stop),
        )
        thread.silent_reply = None
        if activity.reply is None:
            transcriber.add_model_call(reply, **times)
            return
        self.builder.captured.add("tool_call")
        message = transcriber.add(reply, **times)
        if not reply.calls and (not reply.text or reply.stop == "tool_calls"):
            thread.silent_reply = message

    def _tool(self, span: Span, call: Call, result: Any, thread: _Thread) -> None:
        transcriber = thread.transcriber
        asked = [
            one for one in transcriber.waiting(call.id, call.name) if one not in self._executed
        ]
        # Parallel calls to one tool may run in any order; without ids, their arguments tell.
        same = [one for one in asked if transcriber.arguments(one) == call.arguments]
        step = next(iter(same or asked), None) or transcriber.call(call, thread.silent_reply)
        self._executed.add(step)
        self._tool_steps[span.span_id] = step

        failed = span.error is not None or "error.type" in span.attributes
        self.builder.amend(step, is_error=failed, **self._times(span))
        if result is not None or failed:
            transcriber.answer(Result(_error_message(span) if result is None else result), step)
        elif not self._shows_requests:
            # Only a later request could show the result, and each waiting call slows the next.
            transcriber.stop_waiting(step)

    def _fail(self, thread: _Thread, recovered: bool) -> None:
        self.builder.failures += [failure_from(one, recovered=recovered) for one in thread.errors]
        thread.errors = []

    def _times(self, span: Span) -> dict[str, float | None]:
        if not span.start_ns or not span.end_ns:
            return {}
        return {
            "start_ms": (span.start_ns - self.origin_ns) / 1e6,
            "duration_ms": (span.end_ns - span.start_ns) / 1e6,
        }


def _without_earlier_calls(request: list[Utterance]) -> list[Utterance]:
    """Return a request without the tool calls of earlier turns, which are another trace's.

    Their results stay, as system messages, since the model still sees them.
    """
    asked = (at for at, said in enumerate(request) if said.role == "user" and not said.results)
    turn_starts = max(asked, default=0)
    earlier = []
    for said in request[:turn_starts]:
        earlier += [Utterance("system", as_text(result.content)) for result in said.results]
        if said.text or said.images or said.role == "assistant":
            earlier.append(Utterance(said.role, said.text, said.images))
    return earlier + request[turn_starts:]


def _error_message(span: Span) -> str:
    raised = (event.get("exception.message") for name, event in span.events if name == "exception")
    said = span.error or next(raised, None) or span.attributes.get("error.type")
    return as_text(said) or f"{span.name} failed"


def _requested_model(span: Span) -> Any:
    if "embedding" in str(first_of(span.attributes, *_OPERATION_KEYS)).lower():
        return None
    return first_of(span.attributes, "gen_ai.request.model", "llm.model_name")


def _is_plain(span: Span) -> bool:
    return not any(key.startswith(("gen_ai.", "llm.")) for key in span.attributes)
