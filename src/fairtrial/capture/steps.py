"""Write the calls that an app was seen to make into its trial, beside what the app itself told."""

from collections.abc import Sequence
from typing import Any

from fairtrial.capture.exchanges import Exchange
from fairtrial.capture.scope import LiveSpan
from fairtrial.capture.traces import Captured
from fairtrial.core.errors import InputError, Unavailable
from fairtrial.core.trace import Failure, ModelCall, Step, ToolCall, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.messages import APP, Transcriber
from fairtrial.logs.spans.steps import write_spans

_TOTALS = ("input_tokens", "output_tokens", "cost_usd")


def add_exchanges(
    trace: TraceBuilder, exchanges: Sequence[Exchange], at: int, origin_ns: int
) -> Unavailable | None:
    """Do as `add_calls`, for calls that were seen only as HTTP."""
    return add_calls(trace, [(exchange, None) for exchange in exchanges], at, origin_ns)


def add_calls(
    trace: TraceBuilder, calls: Sequence[tuple[LiveSpan, str | None]], at: int, origin_ns: int
) -> Unavailable | None:
    """Insert one turn's calls, and return the error to raise if the last one met an outage.

    Args:
        trace: The trial's steps, with the turn's input and any result already written.
        calls: Each call, with the id of the wrapped tool that it was made in.
        at: How many steps there were before the turn. The calls go after the turn's input.
        origin_ns: When the trial began, in nanoseconds since the epoch.
    """
    steps = trace.steps
    at = _after_input(steps, at)
    told = steps[at:]
    del steps[at:]
    for call, _ in calls:
        # A stream that the app left open holds room in the budget.
        if isinstance(call, Exchange) and call.has_begun_to_reply:
            call.end()
    plain = [
        call
        for call, tool in calls
        if isinstance(call, Exchange) and not (tool or call.outcome.failure)
    ]
    outage = None
    if len(plain) == len(calls):  # The usual case, which needs no tree of spans.
        transcriber = Transcriber(trace)
        for exchange in plain:
            exchange.outcome.write(transcriber, exchange.times(origin_ns))
    else:
        outage = _add_spans(trace, calls, origin_ns)
    _merge(trace, at, told)
    return Unavailable(f"its last model call failed: {outage.message}") if outage else None


def _add_spans(
    trace: TraceBuilder, calls: Sequence[tuple[LiveSpan, str | None]], origin_ns: int
) -> Failure | None:
    """Add calls of any kind with their failures, but for a last outage, which is returned."""
    failures = len(trace.failures)
    captured = Captured.of(calls, origin_ns, origin_ns)
    try:
        write_spans(trace, captured.spans)
    except InputError as error:
        trace.failures.append(Failure(kind="error", message=str(error), unread=True))
    # Whether the app got past a failure shows in how it ends.
    outage = captured.outage
    trace.failures[failures:] = [
        failure.model_copy(update={"recovered": True, "turn": trace.turn})
        for failure in (*captured.failures, *trace.failures[failures:])
        if outage is None or failure.recovered or failure.message != outage.message
    ]
    return outage


def _after_input(steps: list[Step], at: int) -> int:
    """Return where a turn's input ends: after its last message that is not the assistant's."""
    end = at
    for index in range(at, len(steps)):
        step = steps[index]
        if step.kind != "message":
            break
        if step.role != "assistant":
            end = index + 1
    return end


def _merge(trace: TraceBuilder, at: int, told: list[Step]) -> None:
    """Add what the app told of its turn, less whatever repeats the steps from `at` on."""
    steps = trace.steps
    replies = (step for step in reversed(told) if _is_reply(step))
    answer = next(replies, None)
    if answer and len(steps) > at and _is_reply(steps[-1]) and _text(steps[-1]) == _text(answer):
        reply: Any = steps[-1]
        if len(told) == 1 and reply.text == getattr(answer, "text", None):
            _mark_inner(trace, steps[at:-1])  # The model's last reply is all that the app gave.
            return
        steps.pop()
        if reply.reasoning:
            told[told.index(answer)] = answer = answer.model_copy(
                update={"reasoning": reply.reasoning}
            )
    seen = steps[at:]
    _mark_inner(trace, seen)
    seen_calls = [step for step in seen if step.kind == "model_call"]
    if seen_calls and (told_calls := [step for step in told if step.kind == "model_call"]):
        _add_unseen_usage(trace, seen_calls, told_calls)
    seen_tools = [step for step in seen if step.kind == "tool_call"]
    texts = {_text(step) for step in seen if step.kind == "message"}
    new_ids: dict[str | None, str] = {}
    for step in told:
        if step.kind == "tool_call" and (same := _take_same(seen_tools, step)):
            new_ids[step.id] = same.id
            result = step.result if same.result is None else same.result
            failed = same.is_error if step.is_error is None else step.is_error
            trace.amend(same.id, result=result, is_error=failed)
        elif step.kind == "model_call" and seen_calls:
            continue
        elif step is answer or step.kind != "message" or _text(step) not in texts:
            new_ids[step.id] = f"s{len(steps) + 1}"
            moved = {"id": new_ids[step.id], "parent": new_ids.get(step.parent)}
            steps.append(step.model_copy(update=moved))


def _mark_inner(trace: TraceBuilder, seen: list[Step]) -> None:
    """Mark the prompts and replies as the app's own. A reply that calls tools stays the agent's."""
    asking = {step.parent for step in seen if step.kind == "tool_call"}
    for step in seen:
        is_inner = step.kind == "message" and step.role != "system" and step.id not in asking
        if is_inner and step.agent is None:
            trace.amend(step.id, agent=APP)


def _is_reply(step: Step) -> bool:
    return step.kind == "message" and step.role == "assistant" and step.agent is None


def _text(step: Step) -> str:
    return step.text.strip() if step.kind == "message" else ""


def _take_same(seen: list[ToolCall], told: ToolCall) -> ToolCall | None:
    """Remove and return the seen call that the app tells of. An app may rewrite the arguments."""
    named = [call for call in seen if call.name == told.name]
    same = next((call for call in named if call.arguments == told.arguments), None)
    if same := same or next(iter(named), None):
        seen.remove(same)
    return same


def _add_unseen_usage(trace: TraceBuilder, seen: list[ModelCall], told: list[ModelCall]) -> None:
    """Take the app's own usage as a total, and keep only the part that no seen call explains.

    That part goes to the seen calls whose count is unknown, or else to a step of its own.
    """
    extra: dict[str, float] = {}
    usages = [call.usage for call in seen]
    for name in _TOTALS:
        totals = [getattr(call.usage, name) for call in told]
        counts = [getattr(usage, name) for usage in usages]
        if None in totals or (left := sum(totals) - sum(filter(None, counts))) <= 1e-12:
            continue
        if None not in counts:
            extra[name] = left
        for index, known in enumerate(counts):
            if known is None:
                usages[index], left = usages[index].model_copy(update={name: left}), 0
    for call, usage in zip(seen, usages, strict=True):
        if usage is not call.usage:
            trace.amend(call.id, usage=usage)
    # A higher cost alone is the app's own idea of the price, and no sign of another call.
    if extra.keys() - {"cost_usd"}:
        usage = Usage.model_validate({"input_tokens": 0, "output_tokens": 0} | extra)
        trace.model_call(model=told[-1].model, usage=usage, calls=None)
