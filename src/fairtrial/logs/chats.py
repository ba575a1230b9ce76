"""Records that each hold a whole conversation, or a question and its answer."""

from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import as_text, without_nulls
from fairtrial.core.trace import TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs import vendors
from fairtrial.logs.messages import Transcriber
from fairtrial.logs.records import Record
from fairtrial.logs.trials import failure_from, logged_trial, status_of
from fairtrial.logs.values import MESSAGE_FIELDS, Fields, Json, dig, first_of, number, parsed

_OUTCOMES = {
    **dict.fromkeys(("true", "yes", "pass", "passed", "success"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "failed", "failure"), 0.0),
}


def is_chat(value: Any, fields: Fields) -> bool:
    if not isinstance(value, dict):
        return vendors.is_messages(value)
    if vendors.is_messages(_messages(value, fields)):
        return True
    wanted = [name for name in ("input", "answer") if name in fields.mapping]
    return any(fields.get(name, value) is not None for name in wanted)


def read_chat(record: Record, fields: Fields) -> Trial:
    value = record.value if isinstance(record.value, dict) else {"messages": record.value}
    builder = TraceBuilder()
    messages = _messages(value, fields) if value is record.value else record.value
    asked, answer = fields.get("input", value), fields.get("answer", value)
    if vendors.is_messages(messages):
        add_messages(builder, messages, value)
    elif asked is not None:
        builder.message("user", as_text(asked))
    _add_tool_calls(builder, parsed(fields.get("tool_calls", value)))
    if answer is not None and not (vendors.is_messages(messages) and _ends_with_a_reply(builder)):
        builder.message("assistant", as_text(answer))
    _add_usage(builder, value, fields)
    if error := fields.get("error", value):
        builder.failures.append(failure_from(as_text(dig(error, "message") or error)))

    output = {"answer": answer, "contexts": fields.get("contexts", value)}
    trace = builder.build(
        status_of(builder),
        output=without_nulls(output),
        outcome=_outcome(fields.get("outcome", value)),
        duration_ms=number(fields.get("duration_ms", value)),
    )
    context, metadata = fields.get("setup_context", value), fields.get("metadata", value)
    return logged_trial(
        trace,
        record.place,
        case_id=fields.get("id", value),
        variant=fields.get("variant", value),
        repeat=fields.get("repeat", value),
        input=asked,
        reference=fields.get("reference", value),
        fields={"setup_context": context} if context else {},
        metadata=metadata if isinstance(metadata, dict) else {},
    )


def add_messages(builder: TraceBuilder, messages: list[Json], beside: Json | None = None) -> None:
    """Add a conversation. `beside` is the object that holds it, and perhaps its system prompt."""
    builder.captured.add("tool_call")
    transcriber = Transcriber(builder)
    for said in [*vendors.read_system(beside or {}), *vendors.read_messages(messages)]:
        transcriber.add(said)


def _ends_with_a_reply(builder: TraceBuilder) -> bool:
    return any(step.kind == "message" and step.role == "assistant" for step in builder.steps[-1:])


def _messages(value: Json, fields: Fields) -> Any:
    messages = parsed(fields.get("messages", value))
    renamed = [name for name in MESSAGE_FIELDS if name in fields.mapping]
    if not renamed or not isinstance(messages, list):
        return messages
    return [{**one, **{name: fields.get(name, one) for name in renamed}} for one in messages]


def _add_tool_calls(builder: TraceBuilder, calls: list[Json] | None) -> None:
    if calls is None:
        return
    builder.captured.add("tool_call")
    for call in calls:
        builder.tool_call(
            first_of(call, "name", "tool"),
            parsed(first_of(call, "arguments", "args", "input")),
            result=first_of(call, "result", "output", "error"),
            is_error=True if call.get("error") else call.get("is_error"),
        )


def _add_usage(builder: TraceBuilder, value: Json, fields: Fields) -> None:
    """Add the record's totals, unless its messages have told what each of them spent."""
    usage = value["usage"] if isinstance(value.get("usage"), dict) else {}
    is_anthropic = "cache_read_input_tokens" in usage
    read_usage = vendors.read_anthropic_usage if is_anthropic else vendors.read_openai_usage
    counts = read_usage(usage).model_dump(exclude_none=True)
    for name in ("input_tokens", "output_tokens", "cost_usd"):
        if (count := number(fields.get(name, value))) is not None:
            counts[name] = count
    if counts and "model_call" not in builder.captured:
        model = value.get("model") if isinstance(value.get("model"), str) else None
        builder.model_call(model=model, usage=Usage.model_validate(counts), calls=None)


def _outcome(reward: Any) -> float | None:
    word = str(reward).lower()
    return _OUTCOMES[word] if word in _OUTCOMES else number(reward)
