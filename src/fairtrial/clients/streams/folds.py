"""Fold the events of each vendor's stream into the JSON that its unstreamed reply has."""

from collections.abc import Callable
from itertools import chain
from typing import Any, Protocol

import pydantic_core

from fairtrial.core.jsontext import from_json

Json = dict[str, Any]

# In a delta these keys continue what came before. Any other text replaces it.
_CONTINUED = frozenset(
    {"content", "refusal", "text", "arguments", "input", "transcript", "response", "summary"}
    | {"thinking", "reasoning", "reasoning_content", "reasoning_text"}
)
_TOKEN_KEYS = _CONTINUED | {"tool_calls", "function_call", "audio"}


class Fold(Protocol):
    closed: bool
    """Whether the event that ends a reply has come."""

    def add(self, event: Json) -> bool:
        """Take the next event, and return whether it held text, thinking or part of a tool call."""

    def body(self) -> Json:
        """Return the reply so far."""


class _Chat:
    """OpenAI's chat completions, and its older completions."""

    def __init__(self) -> None:
        self.closed = False
        self._head: Json = {}
        self._choices: dict[int, Json] = {}

    def add(self, event: Json) -> bool:
        head = self._head
        for key, value in event.items():
            if value:  # A later chunk's null usage, or Azure's empty model, takes nothing away.
                head[key] = value
        has_token = False
        for piece in event.get("choices") or ():
            has_token |= self._add_choice(piece)
        return has_token

    def _add_choice(self, piece: Json) -> bool:
        index = piece.get("index") or 0
        choice = self._choices.get(index)
        if choice is None:
            choice = self._choices[index] = {"index": index, "finish_reason": None}
        has_token = False
        for key, value in piece.items():
            if not value:
                continue
            if key == "delta":
                has_token |= _add_delta(choice.setdefault("message", {"content": None}), value)
            elif key != "message" or key not in choice:
                _merge(choice, {key: value})
                has_token |= key == "text"
        if piece.get("finish_reason"):
            self.closed = all(each["finish_reason"] for each in self._choices.values())
        elif has_token:
            choice["finish_reason"], self.closed = None, False
        return has_token

    def body(self) -> Json:
        choices = [self._choices[index] for index in sorted(self._choices)]
        for choice in choices:
            if "text" not in choice:
                message = choice.setdefault("message", {"content": None})
                message["role"] = message.get("role") or "assistant"
                for call in message.get("tool_calls") or ():
                    call.pop("index", None)
                    call["type"] = call.get("type") or "function"
        body: Json = self._head | {"choices": choices}
        body.pop("obfuscation", None)
        if any("message" in choice for choice in choices):
            body["object"] = "chat.completion"
        if "usage" not in body and (usage := (body.get("x_groq") or {}).get("usage")):
            body["usage"] = usage
        return body


def _add_delta(message: Json, delta: Json) -> bool:
    """Add a delta to a message, and return whether it held a token."""
    has_token = False
    for key, value in delta.items():
        if value is None:
            continue
        if value and key in _TOKEN_KEYS:
            has_token = True
        held = message.get(key)
        if type(held) is str and type(value) is str:
            message[key] = held + value if key in _CONTINUED else value or held
        elif key == "tool_calls":
            for fragment in value:
                _add_call(message.setdefault(key, []), fragment)
        elif key == "reasoning_details":
            for fragment in value:
                _add_detail(message.setdefault(key, []), fragment)
        elif key == "content" and list in (type(held), type(value)):  # Mistral's thinking.
            message[key] = _as_parts(held) + _as_parts(value)
        else:
            _merge(message, {key: value})
    return has_token


def _add_call(calls: list[Json], fragment: Json) -> None:
    """Continue the call with the fragment's index. Some servers tell calls apart only by id."""
    index, call_id = fragment.get("index"), fragment.get("id")
    name = (fragment.get("function") or {}).get("name")
    for call in reversed(calls):
        if call_id and call_id == call.get("id") and index in (None, call.get("index")):
            return _merge(call, fragment)
        if index in (None, call.get("index")):
            begins_another = name and (index is None or (call_id and call.get("id")))
            if not begins_another:
                return _merge(call, fragment)
            break
    calls.append({})
    return _merge(calls[-1], fragment)


def _add_detail(details: list[Json], fragment: Json) -> None:
    """OpenRouter's thinking comes in pieces, and goes back whole with its signature."""
    last = details[-1] if details else {}
    is_same = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    if not details or not is_same or "data" in fragment:
        details.append({})
    _merge(details[-1], fragment)


def _as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _merge(whole: Json, piece: Json) -> None:
    """Add a piece to the whole, copying what later pieces will change."""
    for key, value in piece.items():
        held = whole.get(key)
        if isinstance(value, dict):
            if not isinstance(held, dict):
                held = whole[key] = {}
            _merge(held, value)
        elif isinstance(value, list):
            if not isinstance(held, list):
                held = whole[key] = []
            held += value
        elif isinstance(value, str) and isinstance(held, str) and key in _CONTINUED:
            whole[key] = held + value
        elif held is None or value:
            whole[key] = value


class _Responses:
    """OpenAI's responses API, whose last event holds the whole reply."""

    def __init__(self) -> None:
        self.closed = False
        self._response: Json = {}
        self._items: dict[Any, Json] = {}
        self._texts: dict[Any, list[str]] = {}

    def add(self, event: Json) -> bool:
        kind = event.get("type") or ""
        if kind.endswith(".delta"):
            if kind == "response.output_text.delta":
                self._texts.setdefault(event.get("output_index"), []).append(event["delta"])
            return bool(event.get("delta"))
        if isinstance(event.get("response"), dict):
            self._response = event["response"]
            self.closed |= kind.rpartition(".")[2] in ("completed", "incomplete", "failed", "done")
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[event.get("output_index")] = event["item"]
            if kind.endswith("done"):
                self._texts.pop(event.get("output_index"), None)
            return bool(event["item"].get("type", "").endswith("_call"))
        return False

    def body(self) -> Json:
        """Codex's server leaves the output out of the last event, and a broken stream has none."""
        if self._response.get("output"):
            return self._response
        for index, texts in self._texts.items():
            part = {"type": "output_text", "text": "".join(texts), "annotations": []}
            self._items[index] = self._items.get(index, {"type": "message"}) | {"content": [part]}
        return self._response | {"output": list(self._items.values())}


class _Messages:
    """Anthropic's messages API."""

    def __init__(self) -> None:
        self.closed = False
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, list[str]] = {}

    def add(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._add_delta(event["index"], event["delta"])
        if kind == "content_block_start":
            block = self._blocks[event["index"]] = dict(event["content_block"])
            return bool(block.get("text") or block.get("thinking") or block.get("name"))
        if kind == "message_start":
            self._message = dict(event["message"])
        elif kind == "message_delta":
            self._message |= _given(event.get("delta"))
            self._message |= _given({"context_management": event.get("context_management")})
            if usage := _given(event.get("usage")):  # The counts are totals so far.
                self._message["usage"] = _given(self._message.get("usage")) | usage
        elif kind == "message_stop":
            self.closed = True
        return False

    def _add_delta(self, index: int, delta: Json) -> bool:
        kind = delta.get("type")
        block = self._blocks.get(index) or self._blocks.setdefault(index, {"type": "text"})
        if kind in ("text_delta", "thinking_delta"):
            key = kind.removesuffix("_delta")
            block[key] = (block.get(key) or "") + delta[key]
            return bool(delta[key])
        if kind == "input_json_delta":
            self._inputs.setdefault(index, []).append(delta["partial_json"])
        elif kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:  # A signature, or the summary of a compaction.
            _merge(block, {key: value for key, value in delta.items() if key != "type"})
        return False

    def body(self) -> Json:
        for index, pieces in self._inputs.items():
            if text := "".join(pieces):
                self._blocks[index]["input"] = self._input_of(text)
        body: Json = self._message | {
            "content": [*(self._message.get("content") or ()), *self._blocks.values()]
        }
        if not body.get("stop_reason") and not self.closed and body.get("usage"):
            # The count in the opening event is not what the reply went on to use.
            body["usage"] = _given(body["usage"] | {"output_tokens": None})
        return body

    def _input_of(self, text: str) -> Any:
        """Return a tool's arguments, which must be an object to be sent back."""
        try:
            if self._message.get("stop_reason") == "max_tokens":
                return pydantic_core.from_json(text, allow_partial=True)
            return from_json(text)
        except ValueError:
            return {"unparsed": text}


def _given(fields: Json | None) -> Json:
    return {key: value for key, value in (fields or {}).items() if value is not None}


class _Gemini:
    """Gemini's streamGenerateContent, in which each event has the shape of a whole reply."""

    def __init__(self) -> None:
        self.closed = False
        self._head: Json = {}
        self._candidates: dict[int, Json] = {}

    def add(self, event: Json) -> bool:
        self._head |= event
        has_token = False
        for piece in event.get("candidates") or ():
            candidate = self._candidates.setdefault(piece.get("index") or 0, {})
            content = candidate.get("content") or {"role": "model", "parts": []}
            candidate |= {key: value for key, value in piece.items() if value or key == "index"}
            candidate["content"] = content
            for part in (piece.get("content") or {}).get("parts") or ():
                _add_part(content["parts"], part)
                has_token |= bool(part.get("text") or part.keys() - _TEXT_PART)
            self.closed = all(each.get("finishReason") for each in self._candidates.values())
        self.closed |= bool((event.get("promptFeedback") or {}).get("blockReason"))
        return has_token

    def body(self) -> Json:
        candidates = [self._candidates[index] for index in sorted(self._candidates)]
        return self._head | {"candidates": candidates}


_TEXT_PART = frozenset({"text", "thought", "thoughtSignature"})


def _add_part(parts: list[Json], part: Json) -> None:
    """Join a text to the one before it, unless that one is signed or of another kind."""
    last = parts[-1] if parts else {}
    is_text = "text" in part and part.keys() <= _TEXT_PART
    follows_text = "text" in last and last.keys() <= {"text", "thought"}
    if is_text and follows_text and bool(part.get("thought")) == bool(last.get("thought")):
        parts[-1] = part | {"text": last["text"] + part["text"]}
    elif part != {"text": ""}:
        parts.append(part)


class _Ollama:
    """Ollama's chat and generate routes."""

    def __init__(self) -> None:
        self.closed = False
        self._events: list[Json] = []

    def add(self, event: Json) -> bool:
        self._events.append(event)
        if event.get("done"):
            self.closed = True
        said = event.get("message") or event
        return bool(said.get("content")) or any(map(said.get, _OLLAMA_TOKENS))

    def body(self) -> Json:
        """Every line repeats the same few keys, so only the first and last are read in full."""
        events = [event for event in self._events if "done" in event]
        body = events[0] | events[-1]
        said = [event.get("message") or event for event in events]
        whole = body
        if any(event.get("message") for event in (events[0], events[-1])):
            whole = body["message"] = {"role": "assistant", "content": ""}
        for key in ("content", *_OLLAMA_TOKENS):
            if pieces := [each[key] for each in said if each.get(key)]:
                whole[key] = [*chain(*pieces)] if key == "tool_calls" else "".join(pieces)
        return body


_OLLAMA_TOKENS = ("thinking", "tool_calls", "response")


FOLDS: dict[str, Callable[[], Fold]] = {
    "openai_chat": _Chat,
    "openai_responses": _Responses,
    "anthropic": _Messages,
    "gemini": _Gemini,
    "ollama": _Ollama,
}
"""By the name of the module in `clients/wire` that reads the body."""


def shape_of(event: Json) -> str | None:
    """Return the name of the fold that takes this event, if the event is a vendor's."""
    kind = event.get("type")
    if _lists(event, "choices", "delta", "finish_reason"):
        return "openai_chat"
    if kind == "response.output_text.delta" or (
        str(kind).startswith("response.") and isinstance(event.get("response"), dict)
    ):
        return "openai_responses"
    if kind == "message_start" and isinstance(event.get("message"), dict):
        return "anthropic"
    if kind in ("content_block_start", "content_block_delta") and "index" in event:
        return "anthropic"
    if _lists(event, "candidates", "content", "finishReason") or "promptFeedback" in event:
        return "gemini"
    if "done" in event and "model" in event and event.keys() & {"message", "response"}:
        return "ollama"
    return None


def _lists(event: Json, key: str, *marks: str) -> bool:
    """Return whether the key holds objects with one of the marks, as an app's own list does not."""
    match event.get(key):
        case [dict(first), *_]:
            return not first.keys().isdisjoint(marks)
    return False
