"""Read the messages, the settings and the reply of one request to a model's API."""

import re
from typing import Any
from urllib.parse import unquote

from fairtrial.core.jsontext import as_text
from fairtrial.logs.messages import Call, Result, Utterance, speaker
from fairtrial.logs.values import Json, first_of
from fairtrial.logs.vendors import read_anthropic_message, read_messages, read_reply, read_system

UNREADABLE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What a body of an unexpected shape makes a reader raise."""

_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/]+?)(?::[a-zA-Z]+$|/)")
# Only these are kept, since other keys of a request may hold a token or a person's id.
_SETTINGS = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "seed", "n", "stop", "stop_sequences"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict", "num_ctx"}
    | {"frequency_penalty", "presence_penalty", "repeat_penalty", "verbosity", "dimensions"}
    | {"reasoning", "reasoning_effort", "thinking", "think", "service_tier", "speed"}
    | {"tool_choice", "parallel_tool_calls", "topP", "topK", "maxOutputTokens", "stopSequences"}
    | {"candidateCount", "thinkingConfig", "responseMimeType", "frequencyPenalty"}
    | {"presencePenalty", "effort", "thinking_level"}
)


def settings_of(request: Json) -> Json:
    """Return the request's sampling and reasoning settings, wherever its API nests them."""
    found = {name: value for name, value in request.items() if name in _SETTINGS}
    for name in ("generationConfig", "generation_config", "options", "output_config"):
        if isinstance(nested := request.get(name), dict):
            found |= settings_of(nested)
    return found


def model_of(path: str, request: Json) -> str | None:
    """Return the model that was asked for, which Google and Bedrock name in the path."""
    if isinstance(model := request.get("model"), str):
        return model.removeprefix("models/")
    found = _MODEL_IN_PATH.search(path)
    return unquote(found[1]) if found else None


def read_request(api: str, request: Json) -> list[Utterance]:
    """Return the system prompt and the messages. A message of an unknown shape is left out."""
    if api == "gemini":
        system = first_of(request, "systemInstruction", "system_instruction")
        said = [_gemini_message(system | {"role": "system"})] if system else []
        return said + [_gemini_message(content) for content in _as_list(request.get("contents"))]
    said = read_system(request)
    for given in _as_list(request.get("messages") or request.get("input") or request.get("prompt")):
        message = given if isinstance(given, dict) else {"role": "user", "content": given}
        if (plain := _plain_message(message)) is not None:
            said.append(plain)
            continue
        if "tool_name" in message:  # Ollama's.
            message = {"content": "", "name": message["tool_name"]} | message
        try:
            said += (
                [read_anthropic_message(message)]
                if api == "anthropic"
                else read_messages([message])
            )
        except UNREADABLE:
            continue
    return said


def as_chat_reply(api: str, reply: Json) -> Json:
    """Return a reply to a bare prompt, at OpenAI or Ollama, in the shape of a reply to a chat."""
    if api == "ollama" and "message" not in reply and "response" in reply:
        return reply | {"message": {"content": reply["response"]}}
    if (choices := reply.get("choices")) and "text" in choices[0] and "message" not in choices[0]:
        return reply | {"choices": [choices[0] | {"message": {"content": choices[0]["text"]}}]}
    return reply


def read_answer(api: str, reply: Json) -> Utterance:
    """Return all that a model said in one reply: its text, its tool calls and their results."""
    if api == "gemini":
        candidate = (reply.get("candidates") or [{}])[0]
        return _gemini_message((candidate.get("content") or {}) | {"role": "model"})
    if api == "anthropic":
        return read_anthropic_message({"role": "assistant", "content": reply["content"]})
    if api == "openai_responses":
        parts = read_reply({"output": reply["output"]})
        return Utterance(
            "assistant",
            "\n".join(part.text for part in parts if part.text),
            calls=[call for part in parts for call in part.calls],
            results=[result for part in parts for result in part.results],
        )
    message = (reply if api == "ollama" else reply["choices"][0]).get("message") or {}
    message = {"content": "", **message, "role": "assistant"}
    return _plain_message(message) or read_messages([message])[0]


def _plain_message(message: Json) -> Utterance | None:
    """Return a message that is only text, as most are, without the cost of the general readers."""
    role, content = message.get("role"), message.get("content")
    is_plain = content and type(content) is str and role in ("system", "user", "assistant")
    if is_plain and not (message.get("tool_calls") or message.get("function_call")):
        return Utterance(message["role"], message["content"])
    return None


def _gemini_message(content: Json) -> Utterance:
    said, texts = Utterance(speaker(content.get("role") or "user")), []
    for part in _as_list(content.get("parts")):
        if call := first_of(part, "functionCall", "function_call"):
            said.calls.append(Call(call["name"], call.get("args") or {}, call.get("id")))
        elif result := first_of(part, "functionResponse", "function_response"):
            said.results.append(_gemini_result(result))
        elif data := first_of(part, "inlineData", "inline_data"):
            if (kind := str(first_of(data, "mimeType", "mime_type"))).startswith("image/"):
                # Google's SDK writes the alphabet of base64 that is safe in URLs.
                encoded = data["data"].replace("-", "+").replace("_", "/")
                said.images.append(f"data:{kind};base64,{encoded}")
        elif not part.get("thought"):
            texts.append(part.get("text") or "")
    said.text = ("" if said.role == "assistant" else "\n").join(filter(None, texts))
    return said


def _gemini_result(result: Json) -> Result:
    """Return a tool's result. The API takes only objects, so SDKs wrap any other value in one."""
    content, is_error = result.get("response"), None
    if isinstance(content, dict) and len(content) == 1:
        [(key, value)] = content.items()
        if key in ("result", "output", "return_value", "error"):
            content, is_error = value, key == "error" or None
    return Result(as_text(content), result.get("id"), result.get("name"), is_error)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
