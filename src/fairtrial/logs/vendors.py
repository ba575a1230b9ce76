"""Read the messages and replies of OpenAI's two APIs and of Anthropic's."""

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


def is_message(value: Any) -> bool:
    """Return whether a value is a chat message or a Responses item, and not our own event."""
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return value.get("type") != "message" or "content" in value
    if value.get("type") == "tool_call":
        return False
    return is_item(value)


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def read_messages(messages: list[Json]) -> list[Utterance]:
    if not all(isinstance(message, dict) for message in messages):
        raise ValueError("every message must be an object with a role")
    if any(map(is_item, messages)):
        return read_items(messages)
    return [
        read_anthropic_message(message) if _is_anthropic(message) else _read_openai_message(message)
        for message in messages
    ]


def read_system(request: Json) -> list[Utterance]:
    """Return the system prompt, for the APIs that send it beside the messages."""
    system = request.get("system") or request.get("instructions")
    return [Utterance("system", result_text(system))] if system else []


def is_reply(value: Any) -> bool:
    """Return whether a value is the body of a reply from OpenAI or Anthropic."""
    if not isinstance(value, dict):
        return False
    return "choices" in value or isinstance(value.get("output"), list) or "role" in value


def read_reply(reply: Json) -> list[Utterance]:
    if "choices" in reply:
        return [_read_completion(reply)]
    if "output" in reply:
        return _read_response(reply)
    return read_messages([reply])


def _read_openai_message(message: Json) -> Utterance:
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
    said.text, said.images = _read_content(content or message.get("refusal") or content)
    calls = message.get("tool_calls") or [message.get("function_call")]
    said.calls = [_chat_call(call) for call in calls if call]
    if role == "assistant" and message.get("usage"):
        said.usage = read_openai_usage(message["usage"], message.get("cost"))
    return said


def _read_completion(completion: Json) -> Utterance:
    """Return a completion's first choice, with the call's usage."""
    choice = completion["choices"][0]
    said = _read_openai_message({"role": "assistant", **choice["message"]})
    said.model = completion.get("model")
    said.usage = read_openai_usage(completion.get("usage") or {})
    said.stop = stop_of(choice.get("finish_reason"))
    return said


def _read_content(content: Any) -> tuple[str, list[str]]:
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


def read_openai_usage(usage: Json, cost: float | None = None) -> Usage:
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
            said.append(_read_openai_message(item))
    return said


def _read_response(response: Json) -> list[Utterance]:
    """Return a response's output as messages, with the call's usage on the first."""
    said = read_items(response["output"]) or [Utterance("assistant")]
    first = said[0]
    first.model = response.get("model")
    first.usage = read_openai_usage(response.get("usage") or {})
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


def _is_anthropic(message: Json) -> bool:
    """Return whether a message is clearly Anthropic's. Plain text reads the same as OpenAI's."""
    content = message.get("content")
    if message.get("tool_calls") or message.get("role") == "tool":
        return False
    if "stop_reason" in message or dig(message, "usage", "cache_read_input_tokens") is not None:
        return True
    return isinstance(content, list) and any(
        str(dig(block, "type")).endswith(("tool_use", "tool_result")) or dig(block, "source")
        for block in content
    )


def read_anthropic_message(message: Json) -> Utterance:
    """Read a request's message, or a whole reply with its usage."""
    said = Utterance(speaker(message["role"]), model=message.get("model"))
    content = message.get("content") or []
    blocks: list[Json] = (
        [{"type": "text", "text": content}] if isinstance(content, str) else content
    )
    texts = []
    for block in blocks:
        kind = block["type"]
        if kind == "text":
            texts.append(block["text"])
        elif kind == "image":
            said.images.append(_image_url(block["source"]))
        elif kind.endswith("tool_use"):
            said.calls.append(Call(block["name"], block.get("input"), block.get("id")))
        elif kind.endswith("tool_result"):
            said.results.append(_anthropic_result(block))
    said.text = "\n".join(texts)
    if said.role == "assistant" and message.get("usage"):
        said.usage = read_anthropic_usage(message["usage"])
    said.stop = stop_of(message.get("stop_reason"))
    return said


def read_anthropic_usage(usage: Json, cost: float | None = None) -> Usage:
    """Return the usage, adding the cached tokens that Anthropic's input count leaves out."""
    fresh = usage.get("input_tokens")
    read = usage.get("cache_read_input_tokens")
    written = usage.get("cache_creation_input_tokens")
    return Usage(
        input_tokens=None if fresh is None else int(fresh) + int(read or 0) + int(written or 0),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cost_usd=cost,
    )


def _anthropic_result(block: Json) -> Result:
    content = block.get("content")
    flag: Any = block.get("is_error")
    if str(dig(content, "type")).endswith("_error"):  # How a tool that Anthropic runs fails.
        flag = True
    is_error = None if flag is None else bool(flag)
    return Result(result_text(content), block.get("tool_use_id"), is_error=is_error)


def _image_url(source: Json) -> str:
    if source.get("type") == "base64":
        return f"data:{source['media_type']};base64,{source['data']}"
    return str(source.get("url") or source.get("file_id"))
