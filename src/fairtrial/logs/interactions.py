"""Rewrite the requests and replies of Gemini's Interactions API in generateContent's shape."""

from collections.abc import Iterable
from typing import Any

from fairtrial.logs.messages import result_text
from fairtrial.logs.values import Json, dig, parsed

_COUNTS = {
    "promptTokenCount": "total_input_tokens",
    "candidatesTokenCount": "total_output_tokens",
    "thoughtsTokenCount": "total_thought_tokens",
    "cachedContentTokenCount": "total_cached_tokens",
    "toolUsePromptTokenCount": "total_tool_use_tokens",
}


def as_request(request: Json) -> Json:
    given = request.get("input") or []
    steps = given if isinstance(given, list) else [given]
    system = request.get("system_instruction")
    return request | {
        "system_instruction": system and {"parts": [{"text": system}]},
        "contents": [{"role": _role(step), "parts": _parts(step)} for step in steps],
    }


def as_reply(interaction: Json) -> Json:
    steps = [step for step in interaction.get("steps") or () if step["type"] != "user_input"]
    usage = interaction.get("usage") or {}
    candidate = {
        "content": {"parts": [part for step in steps for part in _parts(step)]},
        "finishReason": "MAX_TOKENS" if interaction.get("status") == "incomplete" else "STOP",
        "groundingMetadata": {"webSearchQueries": usage.get("grounding_tool_count")},
    }
    return {
        "candidates": [candidate],
        "modelVersion": interaction.get("model"),
        "usageMetadata": {theirs: usage.get(name) for theirs, name in _COUNTS.items()},
    }


def joined(events: Iterable[Any]) -> tuple[Json, bool]:
    """Return the interaction that a stream's events make up, and whether it was completed."""
    interaction: Json = {}
    steps: dict[int, Json] = {}
    pieces: dict[int, str] = {}
    is_closed = False
    for event in events:
        interaction |= dig(event, "interaction") or {}
        is_closed |= dig(event, "event_type") == "interaction.completed"
        if step := dig(event, "step"):
            steps[event["index"]] = step
        elif dig(event, "delta", "type") in ("text", "arguments_delta"):
            piece = event["delta"].get("text") or event["delta"].get("arguments") or ""
            pieces[event["index"]] = pieces.get(event["index"], "") + piece
    for index, text in pieces.items():
        step = steps.setdefault(index, {"type": "model_output"})
        if step["type"] == "model_output":
            step["content"] = [*(step.get("content") or ()), {"type": "text", "text": text}]
        else:
            step["arguments"] = parsed(text)
    return interaction | {"steps": interaction.get("steps") or list(steps.values())}, is_closed


def _role(step: Any) -> str:
    kind = str(dig(step, "type"))
    return "model" if kind in ("model_output", "thought") or kind.endswith("_call") else "user"


def _parts(step: Any) -> list[Json]:
    if isinstance(step, str):
        return [{"text": step}]
    kind = str(step.get("type"))
    if kind.endswith("_call"):
        name = step.get("name") or kind.removesuffix("_call")
        return [{"functionCall": {"name": name, "args": step.get("arguments"), "id": step["id"]}}]
    if kind.endswith("_result"):
        response = {"error" if step.get("is_error") else "result": result_text(step.get("result"))}
        return [{"functionResponse": {"id": step.get("call_id"), "response": response}}]
    if kind == "image" and step.get("data"):
        return [{"inlineData": step}]
    if kind == "text":
        return [{"text": step["text"]}]
    return [part for inner in step.get("content") or () for part in _parts(inner)]
