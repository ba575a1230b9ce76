"""Read what a function, an endpoint or a command gave back."""

from typing import Any

from fairtrial.core.case import Case, last_said
from fairtrial.core.errors import CallFailed
from fairtrial.core.jsontext import as_text
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.trace import Failure, Trace, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.targets.conversation import Conversation

TOOL_CALL_KEYS = ("tool_calls", "tools_called", "toolCalls", "toolsCalled")
"""The keys of a result, or columns of stored answers, that hold tool calls."""

_ENDS_A_REPLY = frozenset({"done", "finish_reason"})
_OPENAI_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
# In a chain's or a graph's state: the keys that repeat the input, hold the answer, or hold sources.
_ECHO_KEYS = ("input", "inputs", "question", "user_input", "user_query", "prompt", "query")
_ANSWER_KEYS = (
    *("structured_response", "final_answer", "final_output", "final_response", "generation"),
    *("output", "output_text", "response", "result", "reply", "completion", "text", "content"),
)
_REWRITTEN = ("prompt", "query")
_SPEAKERS = ("assistant", "ai")
_SOURCE_KEYS = ("context", "contexts", "documents", "docs", "source_documents", "messages")


def record_result(conversation: Conversation, result: Any) -> None:
    """Write a plain result into the trace. An object's keys become the trial's output."""
    trace = conversation.trace
    if isinstance(result, str):
        trace.message("assistant", result)
        return
    asked = last_said(conversation.input)
    if isinstance(result, list):
        reply = _last_reply(result, asked) or joined_chunks(result)
        result = reply or _end_of_graphs_stream(result, asked) or result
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
            output |= _reply_in(result) or _answer_in_state(output, asked)
        if isinstance(answer := output["answer"], dict) and (inner := _reply_in(answer)):
            output["answer"] = inner["answer"]
        if not output.keys().isdisjoint(TOOL_CALL_KEYS):
            record_tool_calls(trace, output)
        conversation.output = output
    record_answer(trace, conversation.output)


def _reply_in(result: dict[str, Any]) -> dict[str, Any] | None:
    """Return the answer and tool calls of a model's whole reply, or `None` for any other object.

    Scored whole, a reply would match on its ids, its token counts and its reasoning.
    """
    blocks: list[Any]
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
        case {"message": {"role": "assistant"} as message} if _ENDS_A_REPLY & result.keys():
            blocks = [message]  # Ollama's or Cohere's.
        case {"output": {"message": {"role": "assistant"} as message}, "stopReason": _}:
            blocks = [message]  # Bedrock's.
        case {"candidates": [{"content": {"role": "model"} as message}, *_]}:
            blocks = [message]  # Gemini's.
        case {"candidates": None | [{"finish_reason": _}, *_], "prompt_feedback": _}:
            blocks = []  # Gemini's, when it was blocked.
        case (
            {"done": True, "response": str(text), "model": _}
            | {"object": "text_completion", "choices": [{"text": str(text)}, *_]}
            | {"type": "AIMessageChunk", "content": str(text)}
        ):
            blocks = [text]
        case {"raw": {"type": "ai"} as message, "parsed": parsed, "parsing_error": _}:
            return {"answer": _text_in(message) if parsed is None else parsed}  # LangChain's.
        case _:
            return None
    reply: dict[str, Any] = {"answer": _text_in(blocks)}
    # A last reply without calls says nothing of the calls that led to it.
    if _may_hold_calls(blocks) and not result.get("tool_calls"):
        reply["tool_calls"] = blocks
    return reply


def _answer_in_state(state: dict[str, Any], asked: Any) -> dict[str, Any]:
    """Return the answer in an object that has no `answer`: all of it, unless it holds the question.

    A chain or a graph returns its whole state, and the question would pass a check of the answer.
    """
    messages = state.get("messages")
    reply = _last_reply(messages, asked) if isinstance(messages, list) else None
    given = asked if isinstance(asked, dict) else {}
    echoes = [
        key for key in _ECHO_KEYS if key in state and _holds(state[key], given.get(key, asked))
    ]
    if not (reply or echoes or _holds(messages, asked)):
        return {"answer": dict(state)}
    for key in _ANSWER_KEYS[: 1 if reply and reply["answer"] else None]:
        if state.get(key) is not None and not _holds(state[key], asked, whole=False):
            return (reply or {}) | {"answer": state[key]}
    if reply:
        return reply
    if not state.keys().isdisjoint(_SOURCE_KEYS):
        raise CallFailed(
            f"the result holds the question, and no answer among its keys ({', '.join(state)}). "
            'Return the answer\'s text, or put it under the key "answer"'
        )
    # A rewritten `query` or `prompt` may rightly be the same as the input.
    rest = {key: value for key, value in state.items() if key not in echoes or key in _REWRITTEN}
    return {"answer": rest or dict(state)}


def _holds(value: Any, asked: Any, *, whole: bool = True) -> bool:
    """Return whether the input lies anywhere inside a value or, with `whole`, is that value."""
    if whole and value == asked and asked is not None:
        return True
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(_holds(each, asked) for each in inner)


def _last_reply(messages: list[Any], asked: Any) -> dict[str, Any] | None:
    """Return the answer and tool calls since the user last spoke, if this is the conversation."""
    kinds = [isinstance(each, dict) and (each.get("role") or each.get("type")) for each in messages]
    spoke = [index for index, kind in enumerate(kinds) if kind in ("user", "human")]
    if not any(kind in ("assistant", "ai") for kind in kinds):
        return None
    # LangChain's messages are always the app's own. Others may be a dialogue that it wrote.
    if "ai" not in kinds and not any(as_text(asked) in _text_in(messages[at]) for at in spoke):
        return None
    # A tool's result may come as a user's message.
    start = max((at for at in spoke if _text_in(messages[at])), default=-1) + 1
    turn = messages[start:]
    said = [each for each, kind in zip(turn, kinds[start:], strict=True) if kind in _SPEAKERS]
    if kinds[-1] == "tool" and turn:  # The tool's result is returned directly.
        said = [turn[-1].get("content")]
    reply: dict[str, Any] = {"answer": _text_in(said[-1:])}
    return reply | {"tool_calls": turn} if turn and _may_hold_calls(turn) else reply


def joined_chunks(chunks: list[Any]) -> dict[str, Any] | None:
    """Return the text of a stream that a generator passed on as the SDK's own chunks."""
    pieces = []
    for chunk in chunks:
        match chunk:
            case {"object": "chat.completion.chunk", "choices": list(choices)}:
                pieces += [(choice.get("delta") or {}).get("content") for choice in choices[:1]]
            case {"type": "AIMessageChunk", "content": content}:
                pieces.append(_text_in(content))
            case {"type": "response.output_text.delta", "delta": text} | {
                "type": "content_block_delta",
                "delta": {"text": text},
            }:
                pieces.append(text)
            case {"type": str()} if chunks[0].get("type") in ("response.created", "message_start"):
                pass
            case {"done": bool(), "response": str(text)}:
                pieces.append(text)
            case {"done": bool()} | {"candidates": _} if reply := _reply_in(chunk):
                pieces.append(reply["answer"])
            case _:
                return None
    return {"answer": "".join(filter(None, pieces))} if chunks else None


def _end_of_graphs_stream(events: list[Any], asked: Any) -> dict[str, Any] | None:
    """Return the result of a LangGraph stream, in its `messages`, `values` or `updates` mode."""
    match events:
        case [*_, [dict(), {"langgraph_step": last}]]:
            said = [
                each[0]
                for each in events
                if isinstance(each, list) and [type(part) for part in each] == [dict, dict]
                if each[1].get("langgraph_step") == last
            ]
            return {"answer": "".join(_text_in(message.get("content")) for message in said)}
        case [*_, dict(final)] if all(isinstance(each, dict) for each in events):
            pass
        case _:
            return None
    # A list of records may each quote the question too, but only a state starts as the input alone.
    first = events[0]
    is_input = all(_holds(value, asked) or not value for value in first.values())
    if len(events) > 1 and is_input and _holds(first, asked) and first.keys() <= final.keys():
        return final
    updates = [each for event in events for each in event.values() if isinstance(each, dict)]
    added = [each.get("messages") for each in updates]
    messages = [one for each in added for one in (each if isinstance(each, list) else [each])]
    return _last_reply([each for each in messages if isinstance(each, dict)], asked)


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
        case {"role": _} | {"type": "ai" | "human"}:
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
