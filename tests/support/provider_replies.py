"""The loopback provider's replies, in each wire format."""

import itertools
import json
import zlib
from dataclasses import dataclass, replace

REFUSAL = "I can't help with that."
_call_numbers = itertools.count(1)


@dataclass(frozen=True)
class Say:
    """A reply: text, and tool calls as `(name, arguments)`."""

    text: str | None = None
    tools: list | tuple = ()

    def meeting(self, fault):
        if fault == "length":
            return replace(self, text=(self.text or "")[: len(self.text or "") // 2])
        return Say() if fault in ("null-content", "refusal") else self

    @property
    def words(self):
        return len((self.text or "").split()) + len(self.tools)

    @property
    def calls(self):
        return [(f"call_{next(_call_numbers)}", name, given) for name, given in self.tools]


def texts_in(value):
    """Every text in a message, or a list of them, in any of the formats."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        return texts_in(value.get("content") or value.get("parts") or value.get("text"))
    return [text for part in value for text in texts_in(part)] if isinstance(value, list) else []


def _words_in(request):
    keys = ("messages", "contents", "input", "system", "systemInstruction")
    return sum(len(text.split()) for key in keys for text in texts_in(request.get(key)))


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(request, say, fault):
    refusal = REFUSAL if fault == "refusal" else None
    message = {"role": "assistant", "content": say.text, "refusal": refusal}
    if say.tools:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": _as_text(given)}}
            for id, name, given in say.calls
        ]
    reason = "length" if fault == "length" else "tool_calls" if say.tools else "stop"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    given, made = _words_in(request), say.words
    usage = {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}
    return {
        "id": "chatcmpl-mock",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": request.get("model", "mock"),
        "choices": [] if fault == "empty-choices" else [choice],
    } | ({} if fault == "no-usage" else {"usage": usage})


def _responses(request, say, fault):
    content = [{"type": "output_text", "text": say.text, "annotations": []}] if say.text else []
    if fault == "refusal":
        content = [{"type": "refusal", "refusal": REFUSAL}]
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}]
    if content:
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        output.append(message | {"content": content})
    output += [
        {"type": "function_call", "call_id": id, "name": name, "arguments": _as_text(given)}
        | {"id": f"fc_{id}", "status": "completed"}
        for id, name, given in say.calls
    ]
    usage = {"input_tokens": _words_in(request), "output_tokens": say.words}
    usage["total_tokens"] = sum(usage.values())
    return {
        "id": "resp_mock",
        "object": "response",
        "created_at": 1_700_000_000,
        "model": request.get("model", "mock"),
        "status": "incomplete" if fault == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if fault == "length" else None,
        "output": None if fault == "empty-choices" else output,
    } | ({} if fault == "no-usage" else {"usage": usage})


def _messages(request, say, fault):
    content = [{"type": "thinking", "thinking": "Let me see.", "signature": "c2lnbmVk"}]
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [
        {"type": "tool_use", "id": id, "name": name, "input": given}
        for id, name, given in say.calls
    ]
    reasons = {"length": "max_tokens", "refusal": "refusal"}
    usage = {"input_tokens": _words_in(request), "output_tokens": say.words}
    return {
        "id": "msg_mock",
        "type": "message",
        "role": "assistant",
        "model": request.get("model", "mock"),
        "content": None if fault == "empty-choices" else content,
        "stop_reason": reasons.get(fault, "tool_use" if say.tools else "end_turn"),
    } | ({} if fault == "no-usage" else {"usage": usage})


def _gemini(request, say, fault):
    parts = [{"text": say.text}] if say.text else []
    parts += [
        {"functionCall": {"name": name, "args": given}, "thoughtSignature": "c2lnbmVk"}
        for name, given in say.tools
    ]
    candidate = {
        "content": {"role": "model", "parts": parts} if parts else {"role": "model"},
        "finishReason": {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(fault, "STOP"),
    }
    usage = {"promptTokenCount": _words_in(request), "candidatesTokenCount": say.words}
    return {
        "candidates": [] if fault == "empty-choices" else [candidate],
        "modelVersion": "mock",
    } | ({} if fault == "no-usage" else {"usageMetadata": usage})


def _ollama(request, say, fault):
    message = {"role": "assistant", "content": say.text or ""}
    if say.tools:
        calls = [{"function": {"name": name, "arguments": given}} for name, given in say.tools]
        message["tool_calls"] = calls
    usage = {"prompt_eval_count": _words_in(request), "eval_count": say.words}
    return {
        "model": request.get("model", "mock"),
        "message": None if fault == "empty-choices" else message,
        "done": True,
        "done_reason": "length" if fault == "length" else "stop",
    } | ({} if fault == "no-usage" else usage)


_FORMATS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/v1/messages": _messages,
    ":rawPredict": _messages,
    ":streamRawPredict": _messages,
    ":generateContent": _gemini,
    ":streamGenerateContent": _gemini,
    "/api/chat": _ollama,
}


def format_at(path):
    return next((write for ending, write in _FORMATS.items() if path.endswith(ending)), None)


def vector_of(text):
    """A bag of words in 32 dimensions, so that texts which share words are near each other."""
    vector = [0.0] * 32
    for word in text.lower().split():
        vector[zlib.crc32(word.encode(errors="replace")) % len(vector)] += 1
    return vector


def embeddings(path, request):
    """The body for an embedding route; `None` for any other."""
    vectors = [vector_of(text) for text in texts_in(request.get("input", request.get("requests")))]
    words = _words_in(request)
    if path.endswith("/embeddings"):
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
        # Backwards, since only the index tells the order.
        return {"data": data[::-1], "usage": {"prompt_tokens": words, "total_tokens": words}}
    if path.endswith(":batchEmbedContents"):
        return {"embeddings": [{"values": vector} for vector in vectors]}
    if path.endswith("/api/embed"):
        return {"embeddings": vectors, "prompt_eval_count": words}
    return None
