"""What a span means under OpenTelemetry's GenAI conventions, old or new, or OpenInference's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Failure
from fairtrial.core.usage import Usage
from fairtrial.logs.messages import Call, Result, Transcriber, Utterance, result_text, speaker
from fairtrial.logs.span import Span
from fairtrial.logs.values import Json, dig, first_of, number, parsed
from fairtrial.logs.vendors import is_messages, read_messages

Attributes = Mapping[str, Any]

SEEN = "fairtrial.seen"
"""The attribute that holds a `SeenCall`, in a span that was made in this process."""

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "completion", "call_llm")
_OTHER_OPERATIONS = ("embeddings", "embedding", "rerank", "create_agent", "task")
_USAGE = {
    "input_tokens": ("input_tokens", "prompt_tokens"),
    "output_tokens": ("output_tokens", "completion_tokens"),
    "cache_read_tokens": ("cache_read.input_tokens", "cache_read_input_tokens"),
    "cache_write_tokens": (
        "cache_write.input_tokens",
        "cache_creation.input_tokens",
        "cache_creation_input_tokens",
    ),
    "reasoning_tokens": ("reasoning.output_tokens", "reasoning_tokens"),
    "cost_usd": ("cost",),
}
_DETAILS_EVENTS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)

_OPENINFERENCE_KIND = "openinference.span.kind"
_OPENINFERENCE_USAGE = {
    "input_tokens": "llm.token_count.prompt",
    "output_tokens": "llm.token_count.completion",
    "cache_read_tokens": "llm.token_count.prompt_details.cache_read",
    "cache_write_tokens": "llm.token_count.prompt_details.cache_write",
    "reasoning_tokens": "llm.token_count.completion_details.reasoning",
    "cost_usd": "llm.cost.total",
}
# What OpenInference's instrumentors write in place of text that they were told to hide.
_HIDDEN = "__REDACTED__"


@dataclass(slots=True)
class Activity:
    """A span's meaning under one of the conventions. What it does not hold stays empty."""

    kind: Literal["model", "tool", "agent", "retrieval"]
    name: str | None = None
    """The model's or the agent's."""
    request: list[Utterance] = field(default_factory=list)
    reply: Utterance | None = None
    reply_id: str | None = None
    usage: Usage = field(default_factory=Usage)
    stop: Any = None
    call: Call | None = None
    result: Any = None
    documents: list[str] = field(default_factory=list)


@dataclass(slots=True)
class SeenCall(Activity):
    """A model call that was read from its HTTP request and reply."""

    asked_for: str | None = None
    failure: Failure | None = None
    """Its kind is `unavailable` for an outage."""
    is_billed: bool = True
    details: Json = field(default_factory=dict)
    """More fields of its `ModelCall`."""

    def write(self, transcriber: Transcriber, times: Json) -> None:
        """Add the call's steps. Whoever saw it adds its failure."""
        transcriber.add_unseen(self.request)
        if self.is_billed:
            transcriber.builder.captured.add("tool_call")
            reply = self.reply or Utterance("assistant")
            reply.model, reply.usage, reply.stop = self.name, self.usage, self.stop
            add = transcriber.add if self.reply else transcriber.add_model_call
            add(reply, **times, **self.details)

    @property
    def paid(self) -> Usage | None:
        """Return the priced usage, or `None` if the request was turned down and so not billed."""
        return self.usage if self.is_billed else None

    @property
    def outage(self) -> str | None:
        """Return the provider's error, if the call met an outage."""
        return self.failure.message if self.failure and self.failure.kind == "unavailable" else None


def read_activity(span: Span) -> Activity | None:
    """Return a span's activity, or `None` unless it is a model, tool, agent or retrieval span."""
    if isinstance(seen := span.attributes.get(SEEN), SeenCall):
        return seen
    if _OPENINFERENCE_KIND in span.attributes:
        return _openinference_activity(span)
    return _genai_activity(span)


def _genai_activity(span: Span) -> Activity | None:
    attributes = {key.removeprefix("gen_ai."): value for key, value in span.attributes.items()}
    operation = first_of(attributes, "operation.name", "llm.request.type", "traceloop.span.kind")
    operation = str(operation).strip().lower()
    if operation in ("execute_tool", "tool"):
        return _genai_tool(attributes, span)
    if operation in ("invoke_agent", "invoke_workflow", "agent", "workflow"):
        return Activity("agent", first_of(attributes, "agent.name", "traceloop.entity.name"))
    if operation == "retrieval":
        found = parsed(attributes.get("retrieval.documents")) or []
        return Activity(
            "retrieval", documents=[as_text(dig(one, "content") or one) for one in found]
        )
    if operation in _OTHER_OPERATIONS:
        return None
    # Exporters make up operations of their own, and what those calls spent must not go missing.
    if operation in _MODEL_OPERATIONS or "gen_ai.request.model" in span.attributes:
        return _genai_model(attributes, span)
    return _genai_tool(attributes, span) if "gen_ai.tool.name" in span.attributes else None


def _genai_tool(attributes: Attributes, span: Span) -> Activity:
    name = first_of(attributes, "tool.name", "traceloop.entity.name")
    arguments = first_of(
        attributes,
        "tool.call.arguments",
        "tool.args",
        "traceloop.entity.input",
        "gcp.vertex.agent.tool_call_args",
    )
    result = first_of(
        attributes,
        "tool.call.result",
        "output",
        "traceloop.entity.output",
        "gcp.vertex.agent.tool_response",
    )
    name = name or span.name.removeprefix("execute_tool ")
    call = Call(name, parsed(arguments), attributes.get("tool.call.id"))
    return Activity("tool", call=call, result=None if result is None else result_text(result))


def _genai_model(attributes: Json, span: Span) -> Activity:
    for name, details in span.events:
        if name in _DETAILS_EVENTS:
            attributes |= {key.removeprefix("gen_ai."): value for key, value in details.items()}
    reasons = parsed(first_of(attributes, "response.finish_reasons", "completion.0.finish_reason"))
    return Activity(
        "model",
        first_of(attributes, "response.model", "request.model"),
        request=_request(attributes, span),
        reply=_reply(attributes, span),
        reply_id=attributes.get("response.id"),
        usage=_usage(attributes),
        stop=reasons[0] if isinstance(reasons, list | tuple) and reasons else reasons,
    )


def _usage(attributes: Attributes) -> Usage:
    counts = {
        name: number(first_of(attributes, *(f"usage.{key}" for key in keys)))
        for name, keys in _USAGE.items()
    }
    costs = [number(attributes.get(f"usage.{side}_cost")) for side in ("input", "output")]
    if counts["cost_usd"] is None and None not in costs:
        counts["cost_usd"] = sum(cost or 0 for cost in costs)
    return Usage.model_validate(counts)


def _request(attributes: Attributes, span: Span) -> list[Utterance]:
    said = _messages(first_of(attributes, "input.messages", "prompt"), "user")
    said = said or [_flattened(one, "user") for one in _listed(attributes, "prompt")]
    for name, event in span.events if not said else ():
        if name.startswith("gen_ai.") and name.endswith(".message"):
            said += _event_message(event, name.split(".")[1])
    if instructions := parsed(attributes.get("system_instructions")):
        parts = instructions if isinstance(instructions, list | tuple) else [instructions]
        text = "\n".join(as_text(dig(part, "content") or part) for part in parts)
        said.insert(0, Utterance("system", text))
    return said


def _reply(attributes: Attributes, span: Span) -> Utterance | None:
    said = _messages(first_of(attributes, "output.messages", "completion"), "assistant")
    said = said or [_flattened(one, "assistant") for one in _listed(attributes, "completion")]
    for name, event in span.events if not said else ():
        if name == "gen_ai.choice":
            message = parsed(event.get("message", event))
            event = message if isinstance(message, dict) else {"content": message}
            said += _event_message(event, "assistant")
    if said or attributes.get("output") is None:
        return said[0] if said else None

    # any-agent writes the reply's text, or else its tool calls, to one attribute of its own.
    output = parsed(attributes["output"])
    if isinstance(output, list) and output and all(dig(one, "tool.name") for one in output):
        calls = [Call(one["tool.name"], parsed(one.get("tool.args"))) for one in output]
        return Utterance("assistant", calls=calls)
    return Utterance("assistant", as_text(attributes["output"]))


def _messages(given: Any, role: str) -> list[Utterance]:
    messages = parsed(given)
    if isinstance(messages, tuple):
        messages = list(messages)
    if not is_messages(messages):  # Plain text, or JSON that an exporter cut short.
        return [Utterance(speaker(role), as_text(given))] if messages else []
    if any("parts" in message for message in messages):
        return [_parts(message) for message in messages]
    return read_messages(messages)


def _parts(message: Json) -> Utterance:
    said, texts = Utterance(speaker(message["role"])), []
    for part in message.get("parts") or []:
        match part.get("type"):
            case "text":
                texts.append(as_text(first_of(part, "content", "text")))
            case "tool_call":
                said.calls.append(Call(part["name"], parsed(part.get("arguments")), part.get("id")))
            case "tool_call_response":
                content = result_text(first_of(part, "response", "result"))
                said.results.append(Result(content, part.get("id"), part.get("name")))
    said.text = "\n".join(texts)
    return said


def _flattened(message: Json, role: str) -> Utterance:
    calls = [
        {key.removeprefix("function."): value for key, value in call.items()}
        for call in _listed(message, "tool_calls")
    ]
    return _event_message({**message, "tool_calls": calls}, role)[0]


def _event_message(event: Attributes, role: str) -> list[Utterance]:
    message = {"role": role, **event, "tool_calls": parsed(event.get("tool_calls"))}
    blocks = parsed(message.get("content"))
    if isinstance(blocks, list) and blocks and all(dig(block, "type") for block in blocks):
        message["content"] = blocks
    return read_messages([message])


def usage_attributes(usage: Usage) -> Json:
    """Return a span's attributes for this usage, under the current names."""
    return {f"gen_ai.usage.{_USAGE[name][0]}": count for name, count in usage}


def _openinference_activity(span: Span) -> Activity | None:
    attributes = {key: value for key, value in span.attributes.items() if value != _HIDDEN}
    match str(attributes.get(_OPENINFERENCE_KIND)).upper():
        case "LLM":
            return _openinference_model(attributes)
        case "TOOL":
            call_id = first_of(attributes, "tool.id", "tool_call.id")
            name = attributes.get("tool.name") or span.name
            call = Call(name, parsed(attributes.get("input.value")), call_id)
            output = attributes.get("output.value")
            return Activity("tool", call=call, result=None if output is None else as_text(output))
        case "AGENT":
            return Activity("agent", attributes.get("agent.name") or span.name)
        case "RETRIEVER":
            found = _listed(attributes, "retrieval.documents")
            texts = [as_text(document.get("document.content")) for document in found]
            return Activity("retrieval", documents=texts)
    return None


def _openinference_model(attributes: Attributes) -> Activity:
    outputs = _listed(attributes, "llm.output_messages")
    replies = [_openinference_message(one, "assistant") for one in outputs]
    inputs = _listed(attributes, "llm.input_messages")
    counts = {name: number(attributes.get(key)) for name, key in _OPENINFERENCE_USAGE.items()}
    return Activity(
        "model",
        attributes.get("llm.model_name"),
        request=[_openinference_message(one, "user") for one in inputs],
        # The items of OpenAI's responses API are listed as several messages of one reply.
        reply=_joined(replies) if replies else None,
        usage=Usage.model_validate(counts),
        stop=attributes.get("llm.finish_reason"),
    )


def _joined(replies: list[Utterance]) -> Utterance:
    text = "\n".join(reply.text for reply in replies if reply.text)
    return Utterance("assistant", text, calls=[call for one in replies for call in one.calls])


def _openinference_message(message: Json, role: str) -> Utterance:
    parts = [
        part.get("message_content.text")
        for part in _listed(message, "message.contents")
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
        for call in _listed(message, "message.tool_calls")
    ]
    return Utterance(who, text, calls=calls)


def _listed(attributes: Attributes, prefix: str) -> list[Json]:
    """Return the list that was flattened into keys such as `prefix.0.role`, as objects."""
    entries: dict[int, Json] = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            index, _, rest = key.removeprefix(start).partition(".")
            if index.isdecimal():
                entries.setdefault(int(index), {})[rest] = value
    return [entries[index] for index in sorted(entries)]
