"""Ollama's own chat API: the only one of its routes that can refuse to cut a long prompt."""

from typing import Any

from fairtrial.clients.chat import ChatMessage, ImagePart, Request
from fairtrial.clients.faults import fault_inside
from fairtrial.clients.providers import Endpoint
from fairtrial.clients.wire.format import (
    Json,
    ParsedReply,
    Post,
    answered,
    arguments_as_object,
    as_list,
    base64_of,
    count,
    lay_over,
    parts_of,
    text_in,
)
from fairtrial.clients.wire.openai_chat import function_call, function_tool
from fairtrial.core.errors import CallFailed
from fairtrial.core.jsontext import without_nulls
from fairtrial.core.reasoning import split_reasoning

LACKS: tuple[str, ...] = ()

# Any other parameter belongs in `options`.
_TOP_LEVEL = {
    "format",
    "keep_alive",
    "logprobs",
    "options",
    "shift",
    "stream",
    "think",
    "tools",
    "top_logprobs",
    "truncate",
}


def write(endpoint: Endpoint, request: Request, params: Json) -> Post:
    body: Json = {
        "model": endpoint.model,
        "messages": [_message(message) for message in request.messages],
        "stream": False,
        "truncate": False,
        "shift": False,
    }
    if request.tools:
        body["tools"] = [function_tool(tool) for tool in request.tools]
    if request.schema is not None:
        body["format"] = request.schema
    if (effort := params.pop("reasoning_effort", None)) is not None:
        body["think"] = False if effort == "none" else effort
    if "max_tokens" in params:
        params.setdefault("num_predict", params.pop("max_tokens"))
    if "stop" in params:
        params["stop"] = as_list(params["stop"])
    return Post("/api/chat", lay_over(body, with_options(params)))


def with_options(params: Json) -> Json:
    """The parameters, with the model's own moved into `options`."""
    outer = {name: value for name, value in params.items() if name in _TOP_LEVEL}
    options = {name: value for name, value in params.items() if name not in _TOP_LEVEL}
    options = without_nulls(options)
    return lay_over({"options": options}, outer) if options else outer


def read(body: Any) -> ParsedReply:
    if body.get("error"):
        raise fault_inside(body["error"])
    message = body["message"]
    calls = message.get("tool_calls") or ()
    reasoning, answer = split_reasoning(message.get("content") or "")
    finished = body.get("done", True) and body.get("done_reason") in ("stop", "", None)
    return ParsedReply(
        text=answer,
        stop="done" if finished else "cut_off",
        tokens={
            "input_tokens": count(body, "prompt_eval_count"),
            "output_tokens": count(body, "eval_count"),
        },
        tool_requests=tuple(function_call(call, index) for index, call in enumerate(calls)),
        native=message,
        model=body.get("model"),
        stop_is_sure=bool(body.get("done_reason")),
        has_reasoning=bool(reasoning or message.get("thinking")),
    )


def _message(message: ChatMessage) -> Any:
    if message.native is not None:
        return message.native
    written: Json = {"role": message.role, "content": text_in(message)}
    if images := [part for part in parts_of(message) if isinstance(part, ImagePart)]:
        if any(image.data is None for image in images):
            raise CallFailed("Ollama cannot fetch an image from a URL. Give the image's file")
        written["images"] = [base64_of(image) for image in images]
    if message.tool_requests:
        written["tool_calls"] = [
            {"function": {"name": call.name, "arguments": arguments_as_object(call)}}
            for call in message.tool_requests
        ]
    if message.role == "tool":
        written["tool_name"] = answered(message).name
    return written
