"""The items of OpenAI's responses API."""

from collections.abc import Iterable
from typing import Any

from fairtrial.core.jsontext import as_text
from fairtrial.formats.logs.openai_chat import read_message, read_usage
from fairtrial.formats.logs.utterances import Call, Result, Utterance, result_text, stop_of
from fairtrial.formats.logs.values import Json, dig, first_of, parsed

_BOOKKEEPING = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval")


def is_item(value: Any) -> bool:
    """Whether it is an item that no other API has: one without a role."""
    if not isinstance(value, dict) or "role" in value:
        return False
    kind = str(value.get("type"))
    return kind.endswith(("_call", "_call_output")) or kind.startswith(_BOOKKEEPING)


def read_items(items: Iterable[Json]) -> list[Utterance]:
    """The items as messages. Calls with no result or user between them make one reply."""
    said: list[Utterance] = []
    for item in items:
        kind = str(item.get("type"))
        if kind.endswith("_call_output"):
            result = Result(result_text(item.get("output")), first_of(item, "call_id", "id"))
            said.append(Utterance("tool", results=[result]))
        elif kind.endswith("_call"):
            if not said or said[-1].role != "assistant":
                said.append(Utterance("assistant"))
            call = _call(item)
            said[-1].calls.append(call)
            if "call_id" not in item and kind != "function_call":
                said.append(Utterance("tool", results=[_hosted_result(item, call)]))
        elif not kind.startswith(_BOOKKEEPING):
            said.append(read_message(item))
    return said


def read_response(response: Json) -> list[Utterance]:
    """A response's output. What the call spent is on its first message."""
    said = read_items(response["output"]) or [Utterance("assistant")]
    first = said[0]
    first.model = response.get("model")
    first.usage = read_usage(response.get("usage") or {})
    first.stop = stop_of(dig(response, "incomplete_details", "reason"))
    if response.get("status") == "completed":
        first.stop = "tool_calls" if said[-1].calls else "done"
    return said


def _call(item: Json) -> Call:
    name = item.get("name") or item["type"].removesuffix("_call")
    arguments = first_of(item, "arguments", "input", "action", "queries", "code")
    return Call(name, parsed(arguments), first_of(item, "call_id", "id"))


def _hosted_result(item: Json, call: Call) -> Result:
    """A tool that OpenAI runs, such as web search, has its result in the same item."""
    content = first_of(item, "error", "output", "results", "outputs")
    failed = bool(item.get("error")) or item.get("status") == "failed"
    return Result(as_text(content), call.id, call.name, failed)
