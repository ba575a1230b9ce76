"""Gemini's generateContent, at Google AI and on Vertex."""

import mimetypes
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from fairtrial.clients.chat import ChatMessage, ImagePart, Request, ToolRequest
from fairtrial.clients.faults import fault_inside
from fairtrial.clients.providers import Endpoint
from fairtrial.clients.retries import RetryableError
from fairtrial.clients.wire.format import (
    Json,
    ParsedReply,
    Post,
    answered,
    arguments_as_object,
    as_list,
    base64_of,
    count,
    label,
    lay_over,
    parse_arguments,
    parts_of,
    system_text,
    text_in,
)
from fairtrial.core.errors import CallFailed

LACKS: tuple[str, ...] = ()

# Any other parameter belongs in `generationConfig`.
_TOP_LEVEL = {
    "cachedContent",
    "generationConfig",
    "labels",
    "modelArmorConfig",
    "safetySettings",
    "serviceTier",
    "store",
    "toolConfig",
    "tools",
}
_REFUSALS = {
    "BLOCKLIST",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_SAFETY",
    "MODEL_ARMOR",
    "PROHIBITED_CONTENT",
    "RECITATION",
    "SAFETY",
    "SPII",
}
_BROKEN = {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE"}
# Stands in for the signature of a call that the model did not make itself.
_UNSIGNED = "skip_thought_signature_validator"
# Begins the id of a call that came without one, which must go back without one.
_OUR_ID = "unnamed_call_"


def write(endpoint: Endpoint, request: Request, params: Json) -> Post:
    body: Json = {"contents": _contents(request.messages)}
    if system := system_text(request):
        body["systemInstruction"] = {"role": "user", "parts": [{"text": system}]}
    if request.tools:
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in request.tools
        ]
        body["tools"] = [{"functionDeclarations": declarations}]

    config: Json = {}
    if request.schema is not None:
        config = {"responseMimeType": "application/json", "responseJsonSchema": request.schema}
    if (cap := params.pop("max_tokens", None)) is not None:
        config["maxOutputTokens"] = cap
    if (stop := params.pop("stop", None)) is not None:
        config["stopSequences"] = as_list(stop)
    if (effort := params.pop("reasoning_effort", None)) is not None:
        effort = str(effort).upper()
        thinking = {"thinkingBudget": 0} if effort == "NONE" else {"thinkingLevel": effort}
        config["thinkingConfig"] = thinking
    named = {camel_case(name): value for name, value in params.items()}
    lay_over(config, {name: named.pop(name) for name in named.keys() - _TOP_LEVEL})
    if config:
        body["generationConfig"] = config
    return Post(f"/{model_path(endpoint)}:generateContent", lay_over(body, named))


def read(body: Any) -> ParsedReply:
    if body.get("error"):
        raise fault_inside(body["error"])
    tokens, model = _tokens(body.get("usageMetadata")), body.get("modelVersion")
    feedback = body.get("promptFeedback") or {}
    if feedback.get("blockReason") and not body.get("candidates"):
        return ParsedReply(feedback.get("blockReasonMessage") or "", "refused", tokens, model=model)

    candidate = body["candidates"][0]
    reason = candidate.get("finishReason")
    if reason in _BROKEN:
        raise CallFailed(f"the model wrote a broken reply ({reason})")
    parts = (candidate.get("content") or {}).get("parts") or []
    if not reason and not parts:
        raise RetryableError("the reply holds nothing")
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return ParsedReply(
        text="".join(part.get("text", "") for part in parts if not part.get("thought")),
        stop="done" if reason == "STOP" else "refused" if reason in _REFUSALS else "cut_off",
        tokens=tokens,
        tool_requests=tuple(
            ToolRequest(c.get("id") or f"{_OUR_ID}{n}", c["name"], parse_arguments(c.get("args")))
            for n, c in enumerate(calls)
        ),
        native=parts or None,
        model=model,
        has_extra_charges=bool((candidate.get("groundingMetadata") or {}).get("webSearchQueries")),
        service_tier=_tier(body.get("usageMetadata")),
    )


def model_path(endpoint: Endpoint) -> str:
    return f"models/{quote(endpoint.model.removeprefix('models/'), safe='@')}"


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def _contents(messages: Sequence[ChatMessage]) -> list[Json]:
    """All the results of one turn's calls go back in one message."""
    written: list[Json] = []
    after_result = False
    for message in messages:
        if message.role == "tool" and after_result:
            written[-1]["parts"].append(_result(message))
        elif message.role == "tool":
            written.append({"role": "user", "parts": [_result(message)]})
        elif message.role == "user":
            written.append({"role": "user", "parts": _parts(message) or [{"text": ""}]})
        elif message.role == "assistant" and (parts := message.native or _parts(message)):
            written.append({"role": "model", "parts": parts})
        after_result = message.role == "tool"
    return written


def _parts(message: ChatMessage) -> list[Json]:
    return [_part(part) for part in parts_of(message)] + [
        {
            "functionCall": _named(call) | {"args": arguments_as_object(call)},
            "thoughtSignature": _UNSIGNED,
        }
        for call in message.tool_requests
    ]


def _part(part: str | ImagePart) -> Json:
    if isinstance(part, str):
        return {"text": part}
    if part.url:
        kind = part.media_type or mimetypes.guess_type(urlsplit(part.url).path)[0] or "image/jpeg"
        return {"fileData": {"fileUri": part.url, "mimeType": kind}}
    return {"inlineData": {"mimeType": part.media_type, "data": base64_of(part)}}


def _result(message: ChatMessage) -> Json:
    response = {"error" if message.is_error else "output": text_in(message)}
    return {"functionResponse": _named(answered(message)) | {"response": response}}


def _named(call: ToolRequest) -> Json:
    return {"name": call.name} | ({} if call.id.startswith(_OUR_ID) else {"id": call.id})


def _tier(usage: Any) -> str | None:
    """The Gemini API names a service tier, and Vertex a traffic type such as ON_DEMAND_FLEX."""
    named = label(usage, "serviceTier") or label(usage, "trafficType")
    if named is None or "unspecified" in named:
        return None
    return "standard" if named == "on_demand" else named.removeprefix("on_demand_")


def _tokens(usage: Any) -> Json:
    prompt = count(usage, "promptTokenCount")
    if prompt is None:
        return {}
    # Google's JSON leaves out every count that is zero.
    thoughts = count(usage, "thoughtsTokenCount") or 0
    return {
        "input_tokens": prompt + (count(usage, "toolUsePromptTokenCount") or 0),
        "output_tokens": (count(usage, "candidatesTokenCount") or 0) + thoughts,
        "cache_read_tokens": count(usage, "cachedContentTokenCount") or 0,
        "reasoning_tokens": thoughts,
    }
