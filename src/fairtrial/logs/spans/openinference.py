"""What a span means under the OpenInference conventions."""

from collections.abc import Mapping
from typing import Any

from fairtrial.core.jsontext import as_text
from fairtrial.core.usage import Usage
from fairtrial.logs.messages import Call, Result, Utterance, result_text, speaker
from fairtrial.logs.span import Activity, Span, listed
from fairtrial.logs.values import Json, first_of, number, parsed

KIND = "openinference.span.kind"

_USAGE = {
    "input_tokens": "llm.token_count.prompt",
    "output_tokens": "llm.token_count.completion",
    "cache_read_tokens": "llm.token_count.prompt_details.cache_read",
    "cache_write_tokens": "llm.token_count.prompt_details.cache_write",
    "reasoning_tokens": "llm.token_count.completion_details.reasoning",
    "cost_usd": "llm.cost.total",
}
# What its instrumentors write in place of text that they were told to hide.
_HIDDEN = "__REDACTED__"


def read_activity(span: Span) -> Activity | None:
    """Return a span's activity, or `None` unless it is a model, tool, agent or retrieval span."""
    attributes = {key: value for key, value in span.attributes.items() if value != _HIDDEN}
    match str(attributes.get(KIND)).upper():
        case "LLM":
            return _model(attributes)
        case "TOOL":
            call_id = first_of(attributes, "tool.id", "tool_call.id")
            name = attributes.get("tool.name") or span.name
            call = Call(name, parsed(attributes.get("input.value")), call_id)
            output = attributes.get("output.value")
            return Activity("tool", call=call, result=None if output is None else as_text(output))
        case "AGENT":
            return Activity("agent", attributes.get("agent.name") or span.name)
        case "RETRIEVER":
            found = listed(attributes, "retrieval.documents")
            texts = [as_text(document.get("document.content")) for document in found]
            return Activity("retrieval", documents=texts)
    return None


def _model(attributes: Mapping[str, Any]) -> Activity:
    replies = [_message(one, "assistant") for one in listed(attributes, "llm.output_messages")]
    counts = {name: number(attributes.get(key)) for name, key in _USAGE.items()}
    return Activity(
        "model",
        attributes.get("llm.model_name"),
        request=[_message(one, "user") for one in listed(attributes, "llm.input_messages")],
        # The items of OpenAI's responses API are listed as several messages of one reply.
        reply=_joined(replies) if replies else None,
        usage=Usage.model_validate(counts),
        stop=attributes.get("llm.finish_reason"),
    )


def _joined(replies: list[Utterance]) -> Utterance:
    text = "\n".join(reply.text for reply in replies if reply.text)
    return Utterance("assistant", text, calls=[call for one in replies for call in one.calls])


def _message(message: Json, role: str) -> Utterance:
    parts = [
        part.get("message_content.text")
        for part in listed(message, "message.contents")
        if part.get("message_content.type") != "reasoning"
    ]
    text = result_text(message.get("message.content")) or "\n".join(filter(None, parts))
    who, answers = speaker(message.get("message.role", role)), message.get("message.tool_call_id")
    if who == "tool" or answers:
        return Utterance("tool", results=[Result(text, answers, message.get("message.name"))])
    calls = [
        Call(
            call["tool_call.function.name"],
            parsed(call.get("tool_call.function.arguments")),
            call.get("tool_call.id"),
        )
        for call in listed(message, "message.tool_calls")
    ]
    return Utterance(who, text, calls=calls)
