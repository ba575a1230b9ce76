"""Read what a function, an endpoint or a command gave back."""

import json
from typing import Any

from pydantic_core import to_jsonable_python

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.jsontext import as_text
from fairtrial.core.usage import Usage
from fairtrial.targets.conversation import Conversation

_OPENAI_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}


def plain(value: Any) -> Any:
    """The value as it will come back from the store: only what JSON can hold."""
    if type(value) is str:
        return value
    try:
        value = to_jsonable_python(value, fallback=_unknown, by_alias=False)
        json.dumps(value)  # Python refuses to write an integer of thousands of digits.
        return value
    except ValueError:  # Such as bytes that are not text, or a lone surrogate.
        return json.loads(json.dumps(value, default=_unknown))


def _unknown(value: Any) -> Any:
    if hasattr(value, "tolist"):  # Arrays and numbers of numpy and its kin.
        return value.tolist()
    return repr(value)


def record_result(conversation: Conversation, result: Any) -> None:
    """Write a plain result into the trace. An object's keys become the trial's output."""
    trace = conversation.trace
    if isinstance(result, str):
        trace.message("assistant", result)
        return
    if not isinstance(result, dict):
        conversation.output = {"answer": result}
    else:
        output = dict(result)
        if (usage := _usage_of(output.get("usage"))) is not None:
            del output["usage"]
            model = output.get("model")
            trace.model_call(
                usage=usage, model=model if isinstance(model, str) else None, calls=None
            )
        if "answer" not in output:
            output["answer"] = dict(output)
        _record_tool_calls(trace, output.get("tool_calls"))
        conversation.output = output
    trace.message("assistant", as_text(conversation.output["answer"]))


def _usage_of(given: Any) -> Usage | None:
    """Usage in our words, OpenAI's or Anthropic's; `None` for anything else of that name."""
    if not isinstance(given, dict):
        return None
    told = {_OPENAI_NAMES.get(name, name): count for name, count in given.items()}
    for part in ("prompt", "completion", "input", "output"):
        if isinstance(details := told.get(f"{part}_tokens_details"), dict):
            told.update({name: count for name, count in details.items() if name not in told})
    told = {name: count for name, count in told.items() if _is_amount(count)}
    if "cached_tokens" in told:
        told["cache_read_tokens"] = told["cached_tokens"]
    # Anthropic alone leaves the cache out of its input count.
    for theirs, ours in (("read", "read"), ("creation", "write")):
        if (count := told.get(f"cache_{theirs}_input_tokens")) is not None:
            told[f"cache_{ours}_tokens"] = count
            if "input_tokens" in given and "input_tokens" in told:
                told["input_tokens"] += count
    known = {
        name: told[name] if name == "cost_usd" else round(told[name])
        for name in Usage.model_fields
        if name in told
    }
    return Usage(**known) if known else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < float("inf")


def _record_tool_calls(trace: TraceBuilder, calls: Any) -> None:
    if not isinstance(calls, list):
        return
    if all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls):
        trace.captured.add("tool_call")
        for call in calls:
            is_error = call.get("is_error")
            trace.tool_call(
                call["name"],
                call.get("arguments"),
                result=call.get("result"),
                is_error=None if is_error is None else bool(is_error),
            )
