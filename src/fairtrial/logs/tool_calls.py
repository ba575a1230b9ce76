"""Read tool calls in the shape of any common SDK or framework."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fairtrial.core.jsontext import as_text
from fairtrial.core.secrets import redact
from fairtrial.logs.messages import Call, result_text
from fairtrial.logs.values import Json, first_of, parsed

# The keys under which OpenAI, Ollama, Gemini and Bedrock nest a call or its result.
_NESTED_CALL = ("function", "custom", "function_call", "functionCall", "toolUse")
_NESTED_RESULT = ("function_response", "functionResponse", "toolResult")
_NAME = ("name", "tool_name", "toolName", "tool")
_ARGUMENTS = (
    *("arguments", "args", "input", "input_parameters", "inputParameters", "tool_input"),
    *("parameters", "params", "kwargs", "tool_kwargs", "action", "queries", "code"),
)
_RESULT = ("result", "output", "tool_output", "observation", "response", "content")
_ID = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_RESULT_KINDS = ("_call_output", "tool_result", "tool-result", "tool-return", "tool_message")
# What lies between the calls in a reply's content, or in a conversation.
_OTHER_KINDS = (
    *("text", "thinking", "reasoning", "refusal", "image", "image_url", "file", "document"),
    *("-prompt", "compaction", "mcp_list_tools", "item_reference"),
)
_MESSAGE_KINDS = ("message", "ai", "human", "system", "request", "response")


@dataclass(slots=True)
class ReportedCall(Call):
    """One tool call, with its result if that was reported too."""

    result: Any = None
    is_error: bool | None = None


def read_tool_calls(value: Any) -> list[ReportedCall]:
    """Return the calls in a list of calls, content blocks or messages, or in its JSON text.

    Raises `ValueError` for any shape that is not known, which must never pass for no calls.
    """
    calls: list[ReportedCall] = []
    for entry in _entries(parsed(value)):
        if (answer := _as_result(entry)) is not None:
            _give_result(answer, calls)
        elif (call := read_tool_call(entry)) is not None:
            calls.append(call)
        elif not (_kind_of(entry).endswith(_OTHER_KINDS) or _is_text(entry)):
            raise _unknown(entry)
    return calls


def read_tool_call(entry: Json) -> ReportedCall | None:
    """Return the one call that an object holds, or `None` if it names no tool."""
    nested = first_of(entry, *_NESTED_CALL)
    call = nested if isinstance(nested, dict) else entry
    name, kind = first_of(call, *_NAME) or nested, _kind_of(entry)
    if name is None and kind.endswith("_call") and kind not in ("function_call", "tool_call"):
        name = kind.removesuffix("_call")  # A tool that OpenAI runs, such as `web_search`.
    if not isinstance(name, str) or not name:
        return None
    arguments = first_of(call, *_ARGUMENTS)
    if call.keys().isdisjoint(_ARGUMENTS) and any(
        isinstance(parsed(call[key]), dict) for key in call if key not in (*_RESULT, "metadata")
    ):
        raise _unknown(entry)  # Its arguments may be there, under a name that is not known.
    if isinstance(arguments, str):
        arguments = parsed(arguments) if arguments.strip() else {}
    result = first_of(entry, *_RESULT, "error")
    call_id = first_of(entry, *_ID) or call.get("id")
    return ReportedCall(name, arguments, call_id, result, _has_failed(entry))


def _entries(value: Any) -> Iterator[Json]:
    """Yield each call, result and block, from inside any messages."""
    for entry in value if isinstance(value, list) else [value]:
        match parsed(entry):
            case [{"tool": str()} as action, observation] if not _is_call(observation):
                yield action | {"result": observation}  # LangChain's `intermediate_steps`.
            case list(listed):
                yield from _entries(listed)
            case dict(message) if _is_message(message):
                # LangChain repeats in `tool_calls` the calls that the content holds.
                inner = message.get("tool_calls") or message.get("function_call")
                inner = inner or first_of(message, "parts", "content")
                yield from _entries(inner if isinstance(inner, list | dict) else [])
                yield from _entries(message.get("invalid_tool_calls") or [])
            case dict(other):
                yield other
            case _:
                raise _unknown(entry)


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and "tool" in value


def _kind_of(entry: Json) -> str:
    return str(first_of(entry, "part_kind", "type", "kind") or "")


def _is_message(entry: Json) -> bool:
    has_a_role = "role" in entry or _kind_of(entry) in _MESSAGE_KINDS
    has_content = not entry.keys().isdisjoint(("content", "parts", "tool_calls"))
    return has_a_role and has_content and _as_result(entry) is None


def _is_text(entry: Json) -> bool:
    """Gemini's and Bedrock's parts have no type."""
    signatures = ("thought_signature", "thoughtSignature")
    held = {key for key in entry if entry[key] is not None and key not in signatures}
    return bool(held) and held <= {"text", "thought", "reasoningContent"}


def _as_result(entry: Json) -> Json | None:
    if isinstance(nested := first_of(entry, *_NESTED_RESULT), dict):
        return nested
    kind = _kind_of(entry)
    is_result = entry.get("role") in ("tool", "function") or kind.endswith(_RESULT_KINDS)
    is_result |= kind == "tool" and "tool_call_id" in entry  # LangChain's ToolMessage.
    is_result |= kind == "retry-prompt" and entry.get("tool_name") is not None
    return entry if is_result else None


def _give_result(answer: Json, calls: list[ReportedCall]) -> None:
    """Give a result to the call that it answers, by id or else by name."""
    call_id, name = first_of(answer, *_ID), first_of(answer, *_NAME)
    for call in calls:
        fits = call.id == call_id if call.id and call_id else name in (None, call.name)
        if fits and call.result is None:
            content = first_of(answer, *_RESULT)
            call.result = content if isinstance(content, dict) else result_text(content)
            call.is_error = _has_failed(answer)
            return
    raise ValueError(f"a tool's result comes without its call: {redact(as_text(answer))[:200]}")


def _has_failed(entry: Json) -> bool | None:
    if (flag := first_of(entry, "is_error", "isError", "error")) is not None:
        return bool(flag)
    ending = first_of(entry, "outcome", "status")
    return True if ending in ("error", "failed") or _kind_of(entry) == "retry-prompt" else None


def _unknown(entry: Any) -> ValueError:
    return ValueError(
        f"{redact(as_text(entry))[:200]} is not a tool call in a known shape. "
        'Give each as {"name": ..., "arguments": {...}}'
    )
