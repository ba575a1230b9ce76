"""What a wire format is, and the pieces that several of them share."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from fairtrial.clients.chat import ChatMessage, ImagePart, Request, ToolRequest
from fairtrial.clients.providers import Endpoint
from fairtrial.core.errors import CallFailed
from fairtrial.core.jsontext import as_text, from_json, to_json
from fairtrial.core.trace import Stop

Json = dict[str, Any]


@dataclass(slots=True)
class Post:
    path: str
    """Below the base URL."""
    body: Json
    headers: Mapping[str, str] | None = None
    cap: int | None = None
    """Output tokens at which a reply was cut off, whatever its server says."""


@dataclass(slots=True)
class Said:
    """A reply as the wire gave it, before it is priced and timed."""

    text: str
    stop: Stop
    tokens: Json
    """By the field names of `Usage`."""
    tool_requests: tuple[ToolRequest, ...] = ()
    native: Any = None
    model: str | None = None
    billed_usd: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError("the reply's text is not text")
        if self.tool_requests and self.stop == "done":
            self.stop = "tool_calls"


class WireFormat(Protocol):
    LACKS: tuple[str, ...]
    """The common parameters that it has no way to say."""

    def write(self, endpoint: Endpoint, request: Request, params: Json) -> Post:
        """It may use up `params`."""

    def read(self, body: Any) -> Said: ...


def parts_of(message: ChatMessage) -> tuple[str | ImagePart, ...]:
    """The message's texts and images. Empty text, which some providers reject, is left out."""
    content = message.content
    return tuple(part for part in ((content,) if isinstance(content, str) else content) if part)


def text_in(message: ChatMessage) -> str:
    return "\n".join(part for part in parts_of(message) if isinstance(part, str))


def system_text(request: Request) -> str:
    """For formats that keep it apart from the conversation."""
    return "\n\n".join(text_in(m) for m in request.messages if m.role == "system")


def answered(message: ChatMessage) -> ToolRequest:
    if message.answers is None:
        raise CallFailed("a tool's result does not say which call it answers")
    return message.answers


def base64_of(image: ImagePart) -> str:
    return base64.b64encode(image.data or b"").decode()


def url_of(image: ImagePart) -> str:
    return image.url or f"data:{image.media_type};base64,{base64_of(image)}"


def parse_arguments(given: Any) -> Json | str:
    """A tool call's arguments as an object, or as their text when they are not one."""
    if isinstance(given, dict):
        return given
    text = as_text(given)
    try:
        parsed = from_json(text.strip() or "{}")
    except ValueError:
        return text
    return parsed if isinstance(parsed, dict) else text


def arguments_as_text(call: ToolRequest) -> str:
    return call.arguments if isinstance(call.arguments, str) else to_json(call.arguments)


def arguments_as_object(call: ToolRequest) -> Json:
    return {"unparsed": call.arguments} if isinstance(call.arguments, str) else call.arguments


def as_list(one_or_many: Any) -> Any:
    return [one_or_many] if isinstance(one_or_many, str) else one_or_many


def lay_over(body: Json, params: Mapping[str, Any]) -> Json:
    """The body with the user's own parameters. Objects merge, and tools join the request's."""
    for name, value in params.items():
        ours = body.get(name)
        if isinstance(ours, dict) and isinstance(value, dict):
            body[name] = lay_over(dict(ours), value)
        elif name == "tools" and isinstance(ours, list) and isinstance(value, list):
            body[name] = ours + value
        else:
            body[name] = value
    return body


def count(within: Any, *path: str) -> int | None:
    """The token count at that path. One that is missing or absurd is unknown."""
    for key in path:
        within = within.get(key) if isinstance(within, dict) else None
    return within if type(within) is int and within >= 0 else None


def without_thinking(text: str) -> str:
    """Open models' servers can leave the thinking at the start of the text."""
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    return text


def json_schema_format(schema: Mapping[str, Any]) -> Json:
    """OpenAI rejects a strict schema that breaks its rules, so only one that keeps them is."""
    strict = schema.get("type") == "object" and _keeps_strict_rules(schema)
    return {"name": "reply", "schema": schema, "strict": strict}


def _keeps_strict_rules(schema: Any) -> bool:
    if not isinstance(schema, Mapping) or schema.keys() & {"allOf", "oneOf", "not", "if"}:
        return False
    if not schema.keys() & {"type", "anyOf", "$ref", "enum"}:
        return False
    if "$ref" in schema and len(schema) > 1:
        return False
    properties = schema.get("properties", {})
    if "object" in as_list(schema.get("type", [])) and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "items" in schema:
        inner.append(schema["items"])
    return all(map(_keeps_strict_rules, inner))
