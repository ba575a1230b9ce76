"""Read what a function, an endpoint or a command gave back."""

from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.jsontext import as_text
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.trace import Failure, Trace, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.targets.conversation import Conversation

TOOL_CALL_KEYS = ("tool_calls", "tools_called", "toolCalls", "toolsCalled")
"""The keys of a result, or columns of stored answers, that hold tool calls."""

_OPENAI_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}


def record_result(conversation: Conversation, result: Any) -> None:
    """Write a plain result into the trace. An object's keys become the trial's output."""
    trace = conversation.trace
    if isinstance(result, str):
        trace.message("assistant", result)
        return
    if not isinstance(result, dict):
        conversation.output = {"answer": result}
    else:
        output = dict(result)
        if (usage := _usage_of(output.get("usage"))) is not None:
            del output["usage"]
            model = output.get("model")
            trace.model_call(
                usage=usage, model=model if isinstance(model, str) else None, calls=None
            )
        if "answer" not in output:
            output |= _reply_in(result) or {"answer": dict(output)}
        if not output.keys().isdisjoint(TOOL_CALL_KEYS):
            record_tool_calls(trace, output)
        conversation.output = output
    record_answer(trace, conversation.output)


def _reply_in(result: dict[str, Any]) -> dict[str, Any] | None:
    """Return the answer and tool calls of a model's whole reply, or `None` for any other object.

    Scored whole, a reply would match on its ids, its token counts and its reasoning.
    """
    match result:
        case {"object": "chat.completion", "choices": [{"message": dict(message)}, *_]}:
            blocks = [message]
        case {"object": "response", "output": list(blocks)}:
            pass
        case {"role": "assistant", "content": str() | list() | None} | {
            "type": "ai",
            "tool_calls": _,
        }:
            blocks = [result]  # OpenAI's, Anthropic's or LangChain's message.
        case {"done": True, "message": {"role": "assistant"} as message}:
            blocks = [message]  # Ollama's.
        case {"candidates": [{"content": {"role": "model"} as message}, *_]}:
            blocks = [message]  # Gemini's.
        case _:
            return None
    reply: dict[str, Any] = {"answer": _text_in(blocks)}
    # A last reply without calls says nothing of the calls that led to it.
    if _may_hold_calls(blocks) and not result.get("tool_calls"):
        reply["tool_calls"] = blocks
    return reply


def _may_hold_calls(blocks: list[Any]) -> bool:
    from fairtrial.logs.tool_calls import read_tool_calls

    try:
        return bool(read_tool_calls(blocks))
    except ValueError:
        return True


def _text_in(content: Any) -> str:
    match content:
        case str():
            return content
        case list():
            return "\n".join(filter(None, map(_text_in, content)))
        case {"type": "reasoning" | "thinking"} | {"thought": True}:
            return ""
        case {"role": _} | {"type": "ai"}:
            held = content.get("content") or content.get("parts") or content.get("refusal")
            return _text_in(held)
        case dict():
            return _text_in(content.get("text") or content.get("refusal"))
    return ""


def _usage_of(given: Any) -> Usage | None:
    """Read usage in our shape, OpenAI's or Anthropic's. Return `None` for anything else."""
    if not isinstance(given, dict):
        return None
    counts = {_OPENAI_NAMES.get(name, name): count for name, count in given.items()}
    for part in ("prompt", "completion", "input", "output"):
        if isinstance(details := counts.get(f"{part}_tokens_details"), dict):
            counts.update({name: count for name, count in details.items() if name not in counts})
    counts = {name: count for name, count in counts.items() if _is_amount(count)}
    if "cached_tokens" in counts:
        counts["cache_read_tokens"] = counts["cached_tokens"]
    # Anthropic alone leaves the cache out of its input count.
    for theirs, ours in (("read", "read"), ("creation", "write")):
        if (count := counts.get(f"cache_{theirs}_input_tokens")) is not None:
            counts[f"cache_{ours}_tokens"] = count
            if "input_tokens" in given and "input_tokens" in counts:
                counts["input_tokens"] += count
    known = {
        name: counts[name] if name == "cost_usd" else round(counts[name])
        for name in Usage.model_fields
        if name in counts
    }
    return Usage(**known) if known else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < float("inf")


def record_tool_calls(trace: TraceBuilder, output: dict[str, Any]) -> None:
    """Write the output's tool calls into the trace. SDKs give `None` when there were none."""
    from fairtrial.logs.tool_calls import read_tool_calls

    calls: Any = next(filter(None, map(output.get, TOOL_CALL_KEYS)), [])
    trace.captured.add("tool_call")
    try:
        found = read_tool_calls(calls)
    except ValueError as error:
        # The answer still stands. Only the metrics that read tool calls give an error.
        trace.failures.append(
            Failure(kind="error", message=str(error), turn=trace.turn, recovered=True, unread=True)
        )
        return
    for call in found:
        trace.tool_call(call.name, call.arguments, result=call.result, is_error=call.is_error)


def record_answer(trace: TraceBuilder, output: dict[str, Any]) -> None:
    """Write the output's answer as the reply, and take any reasoning out of the output."""
    trace.message("assistant", as_text(output["answer"]))
    if isinstance(output["answer"], str):
        output["answer"] = split_reasoning(output["answer"])[1]


def stored_trace(case: Case, output: dict[str, Any]) -> Trace:
    """Return the trace of a stored `answer`. The output's other keys reach metrics too."""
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
