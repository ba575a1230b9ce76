"""Anthropic's messages."""

from typing import Any

from fairtrial.core.usage import Usage
from fairtrial.logs.messages import Call, Result, Utterance, result_text, speaker, stop_of
from fairtrial.logs.values import Json, dig


def is_message(message: Json) -> bool:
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


def read_message(message: Json) -> Utterance:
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
            said.images.append(_url(block["source"]))
        elif kind.endswith("tool_use"):
            said.calls.append(Call(block["name"], block.get("input"), block.get("id")))
        elif kind.endswith("tool_result"):
            said.results.append(_result(block))
    said.text = "\n".join(texts)
    if said.role == "assistant" and message.get("usage"):
        said.usage = read_usage(message["usage"])
    said.stop = stop_of(message.get("stop_reason"))
    return said


def read_usage(usage: Json, cost: float | None = None) -> Usage:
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


def _result(block: Json) -> Result:
    content = block.get("content")
    flag: Any = block.get("is_error")
    if str(dig(content, "type")).endswith("_error"):  # How a tool that Anthropic runs fails.
        flag = True
    is_error = None if flag is None else bool(flag)
    return Result(result_text(content), block.get("tool_use_id"), is_error=is_error)


def _url(source: Json) -> str:
    if source.get("type") == "base64":
        return f"data:{source['media_type']};base64,{source['data']}"
    return str(source.get("url") or source.get("file_id"))
