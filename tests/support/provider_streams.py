"""The loopback provider's streams: a whole reply, taken apart as its vendor would send it."""

import json
import re
from dataclasses import dataclass, field

SSE = "text/event-stream"
JSON_LINES = "application/x-ndjson"


@dataclass(frozen=True)
class Streamed:
    """In a script: a 200 sent chunk by chunk. A number among the chunks is a pause in seconds.

    `ending` is `close` (as HTTP should), `reset`, or `stall` until the client hangs up.
    """

    chunks: list
    content_type: str = SSE
    ending: str = "close"
    headers: dict = field(default_factory=dict)


def sse(data, name=None):
    """One server-sent event. Data that is not text is sent as JSON."""
    text = data if isinstance(data, str) else json.dumps(data)
    lines = "".join(f"data: {line}\n" for line in text.split("\n"))
    return f"event: {name}\n{lines}\n" if name else f"{lines}\n"


def _words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _typed(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def _chat(request, body):
    head = {key: body[key] for key in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"

    def chunk(delta, reason=None):
        return sse(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    opening, tokens, closing = [], [], []
    for choice in body["choices"]:
        message = choice["message"]
        opening.append(chunk({"role": "assistant", "content": message["content"] and ""}))
        tokens += [chunk({k: word}) for k in ("content", "refusal") for word in _words(message[k])]
        for index, call in enumerate(message.get("tool_calls", ())):
            named = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            tokens.append(chunk({"tool_calls": [named]}))
            for half in _halves(call["function"]["arguments"]):
                fragment = {"index": index, "function": {"arguments": half}}
                tokens.append(chunk({"tool_calls": [fragment]}))
        closing.append(chunk({}, choice["finish_reason"]))
    if "usage" in body and (request.get("stream_options") or {}).get("include_usage"):
        closing.append(sse(head | {"choices": [], "usage": body["usage"]}))
    error = sse({"error": {"message": "The server had an error.", "type": "server_error"}})
    return opening, tokens, [*closing, sse("[DONE]")], error


def _responses(request, body):
    numbers = iter(range(10**9))

    def event(kind, **fields):
        return _typed(f"response.{kind}", sequence_number=next(numbers), **fields)

    begun = body | {"status": "in_progress", "output": [], "usage": None}
    opening, tokens = [event("created", response=begun)], []
    for index, item in enumerate(body["output"] or ()):
        at = {"output_index": index, "item_id": item.get("id")}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"])
        events = [event("output_item.added", output_index=index, item=item | (empty or {}))]
        for place, part in enumerate(item.get("content", ())):
            key = "text" if part["type"] == "output_text" else "refusal"
            inner = at | {"content_index": place}
            events.append(event("content_part.added", part=part | {key: ""}, **inner))
            for word in _words(part[key]):
                events.append(event(f"{part['type']}.delta", delta=word, logprobs=[], **inner))
            events.append(event(f"{part['type']}.done", logprobs=[], **inner, **{key: part[key]}))
            events.append(event("content_part.done", part=part, **inner))
        if item["type"] == "function_call":
            for half in _halves(item["arguments"]):
                events.append(event("function_call_arguments.delta", delta=half, **at))
            events.append(event("function_call_arguments.done", arguments=item["arguments"], **at))
        events.append(event("output_item.done", output_index=index, item=item))
        (opening if item["type"] == "reasoning" else tokens).extend(events)
    problem = {"code": "server_error", "message": "The server had an error."}
    error = event("failed", response=begun | {"status": "failed", "error": problem})
    return opening, tokens, [event(body["status"], response=body)], error


def _messages(request, body):
    usage = body.get("usage")
    begun = body | {"content": [], "stop_reason": None}
    begun |= {"usage": usage | {"output_tokens": 1}} if usage else {}
    tokens = []
    for index, block in enumerate(body["content"] or ()):
        kind = block["type"]
        if kind == "tool_use":
            empty = {"input": {}}
            halves = _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        else:
            empty = {key: "" for key in block if key != "type"}
            deltas = [{"type": f"{kind}_delta", kind: word} for word in _words(block[kind])]
            if "signature" in block:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        tokens.append(_typed("content_block_start", index=index, content_block=block | empty))
        tokens += [_typed("content_block_delta", index=index, delta=delta) for delta in deltas]
        tokens.append(_typed("content_block_stop", index=index))
    counted = {"usage": {"output_tokens": usage["output_tokens"]}} if usage else {}
    closing = [
        _typed("message_delta", delta={"stop_reason": body["stop_reason"]}, **counted),
        _typed("message_stop"),
    ]
    error = _typed("error", error={"type": "overloaded_error", "message": "Overloaded"})
    return [_typed("message_start", message=begun), _typed("ping")], tokens, closing, error


def _gemini(request, body):
    def event(part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, **more}
        return {"candidates": [candidate], "modelVersion": body["modelVersion"]}

    tokens, last = [], body
    for candidate in body["candidates"]:
        for part in candidate["content"].get("parts", ()):
            pieces = [{"text": word} for word in _words(part["text"])] if "text" in part else [part]
            tokens += [sse(event(piece)) for piece in pieces]
        last = body | event({"text": ""}, finishReason=candidate["finishReason"])
    error = sse({"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}})
    return [], tokens, [sse(last)], error


def _ollama(request, body):
    def line(**said):
        message = {"role": "assistant", "content": "", **said}
        return json.dumps({"model": body["model"], "message": message, "done": False}) + "\n"

    message = body["message"] or {}
    tokens = [line(content=word) for word in _words(message.get("content"))]
    tokens += [line(tool_calls=[call]) for call in message.get("tool_calls", ())]
    last = body | {"message": body["message"] and {"role": "assistant", "content": ""}}
    return [], tokens, [json.dumps(last) + "\n"], '{"error": "the model runner stopped"}\n'


_FORMATS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/v1/messages": _messages,
    ":streamRawPredict": _messages,
    ":streamGenerateContent": _gemini,
    "/api/chat": _ollama,
}


def wants_stream(path, request):
    """Gemini says so in the path, and Ollama streams unless it is told not to."""
    return ":streamGenerateContent" in path or request.get("stream", path.endswith("/api/chat"))


def streamed(path, request, body, fault=None, first_token_s=0.0, token_gap_s=0.0):
    """The stream for a whole reply. A `stream-` fault ends it after half of its tokens."""
    write = next(write for ending, write in _FORMATS.items() if path.endswith(ending))
    opening, tokens, closing, error = write(request, body)
    ending = {"stream-reset": "reset", "stream-stall": "stall"}.get(fault, "close")
    if fault == "truncated-json" or (fault or "").startswith("stream-"):
        tokens = tokens[: (len(tokens) + 1) // 2]
        closing = {"stream-error": [error], "truncated-json": [closing[0][:20]]}.get(fault, [])
    paced = [each for token in tokens for each in (token, token_gap_s)]
    chunks = [each for each in (*opening, first_token_s, *paced, *closing) if each]
    return Streamed(chunks, JSON_LINES if write is _ollama else SSE, ending)
