"""Read the messages and replies of OpenAI's chat completions and Responses APIs."""

import re
from collections.abc import Iterable
from typing import Any

from fairtrial.core.jsontext import as_text
from fairtrial.core.usage import Usage
from fairtrial.logs.messages import Call, Result, Utterance, result_text, speaker, stop_of
from fairtrial.logs.tool_calls import read_tool_call
from fairtrial.logs.values import Json, dig, first_of, parsed

_TOOL_PART = re.compile("tool|function")
_BOOKKEEPING = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval")


def read_message(message: Json) -> Utterance:
    role = speaker(message["role"])
    content = message.get("content")
    if not message.keys() & {"content", "tool_calls", "function_call", "refusal"}:
        raise ValueError(f'a message has no "content", only: {", ".join(message)}')
    if role == "tool":
        flag = first_of(message, "is_error", "error")
        result = Result(
            result_text(content),
            id=first_of(message, "tool_call_id", "id"),
            name=message.get("name"),
            is_error=None if flag is None else bool(flag),
        )
        return Utterance(role, results=[result])

    said = Utterance(role, model=message.get("model"))
    said.text, said.images = read_content(content or message.get("refusal") or content)
    calls = message.get("tool_calls") or [message.get("function_call")]
    said.calls = [_chat_call(call) for call in calls if call]
    if role == "assistant" and message.get("usage"):
        said.usage = read_usage(message["usage"], message.get("cost"))
    return said


def read_completion(completion: Json) -> Utterance:
    """Return a completion's first choice, with the call's usage."""
    choice = completion["choices"][0]
    said = read_message({"role": "assistant", **choice["message"]})
    said.model = completion.get("model")
    said.usage = read_usage(completion.get("usage") or {})
    said.stop = stop_of(choice.get("finish_reason"))
    return said


def read_content(content: Any) -> tuple[str, list[str]]:
    """Return the text and the image URLs of a message of either OpenAI API."""
    if not isinstance(content, list):
        return as_text(content), []
    texts, images = [], []
    for part in content:
        if isinstance(part, str):
            texts.append(part)
        elif _TOOL_PART.search(str(part.get("type") or list(part))):
            # To pass over it would count the agent's calls as none.
            raise ValueError("a message holds a tool call or result in an unknown shape")
        elif image := part.get("image_url"):
            images.append(image if isinstance(image, str) else image["url"])
        elif part.get("type") not in ("reasoning", "thinking"):
            texts.append(first_of(part, "text", "refusal"))
    return "\n".join(text for text in texts if text), images


def read_usage(usage: Json, cost: float | None = None) -> Usage:
    """Return the usage of either OpenAI API, whose input count includes the cached tokens."""
    inputs = first_of(usage, "prompt_tokens_details", "input_tokens_details")
    outputs = first_of(usage, "completion_tokens_details", "output_tokens_details")
    return Usage(
        input_tokens=first_of(usage, "prompt_tokens", "input_tokens"),
        output_tokens=first_of(usage, "completion_tokens", "output_tokens"),
        cache_read_tokens=dig(inputs, "cached_tokens"),
        reasoning_tokens=dig(outputs, "reasoning_tokens"),
        cost_usd=usage.get("cost", cost),
    )


def _chat_call(call: Json) -> Call:
    if (found := read_tool_call(call)) is None:
        raise KeyError("name")
    return Call(found.name, found.arguments, found.id)


def is_item(value: Any) -> bool:
    """Return whether a value is an item that only the Responses API has: one without a role."""
    if not isinstance(value, dict) or "role" in value:
        return False
    kind = str(value.get("type"))
    return kind.endswith(("_call", "_call_output")) or kind.startswith(_BOOKKEEPING)


def read_items(items: Iterable[Json]) -> list[Utterance]:
    """Return items as messages. Calls with no result or user between them make one reply."""
    said: list[Utterance] = []
    for item in items:
        kind = str(item.get("type"))
        if kind.endswith("_call_output"):
            result = Result(result_text(item.get("output")), first_of(item, "call_id", "id"))
            said.append(Utterance("tool", results=[result]))
        elif kind.endswith("_call"):
            if not said or said[-1].role != "assistant":
                said.append(Utterance("assistant"))
            call = _item_call(item)
            said[-1].calls.append(call)
            if "call_id" not in item and kind != "function_call":
                said.append(Utterance("tool", results=[_hosted_result(item, call)]))
        elif not kind.startswith(_BOOKKEEPING):
            said.append(read_message(item))
    return said


def read_response(response: Json) -> list[Utterance]:
    """Return a response's output as messages, with the call's usage on the first."""
    said = read_items(response["output"]) or [Utterance("assistant")]
    first = said[0]
    first.model = response.get("model")
    first.usage = read_usage(response.get("usage") or {})
    first.stop = stop_of(dig(response, "incomplete_details", "reason"))
    if response.get("status") == "completed":
        first.stop = "tool_calls" if said[-1].calls else "done"
    return said


def _item_call(item: Json) -> Call:
    """Return an item's call. Unlike `read_tool_call`, this takes unknown arguments as none."""
    name = item.get("name") or item["type"].removesuffix("_call")
    arguments = first_of(item, "arguments", "input", "action", "queries", "code")
    return Call(name, parsed(arguments), first_of(item, "call_id", "id"))


def _hosted_result(item: Json, call: Call) -> Result:
    """Return the result of a tool that OpenAI runs, such as web search, from the call's item."""
    content = first_of(item, "error", "output", "results", "outputs")
    failed = bool(item.get("error")) or item.get("status") == "failed"
    return Result(as_text(content), call.id, call.name, failed)
