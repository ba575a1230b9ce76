"""Read messages and replies, whichever vendor's they are."""

from typing import Any

from fairtrial.logs import anthropic, openai
from fairtrial.logs.messages import Utterance, result_text
from fairtrial.logs.values import Json


def is_message(value: Any) -> bool:
    """Return whether a value is a chat message or a Responses item, and not our own event."""
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return value.get("type") != "message" or "content" in value
    if value.get("type") == "tool_call":
        return False
    return openai.is_item(value)


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def read_messages(messages: list[Json]) -> list[Utterance]:
    if not all(isinstance(message, dict) for message in messages):
        raise ValueError("every message must be an object with a role")
    if any(map(openai.is_item, messages)):
        return openai.read_items(messages)
    return [
        (anthropic if anthropic.is_message(message) else openai).read_message(message)
        for message in messages
    ]


def read_system(request: Json) -> list[Utterance]:
    """Return the system prompt, for the APIs that send it beside the messages."""
    system = request.get("system") or request.get("instructions")
    return [Utterance("system", result_text(system))] if system else []


def is_reply(value: Any) -> bool:
    """Return whether a value is the body of a reply from OpenAI or Anthropic."""
    if not isinstance(value, dict):
        return False
    return "choices" in value or isinstance(value.get("output"), list) or "role" in value


def read_reply(reply: Json) -> list[Utterance]:
    if "choices" in reply:
        return [openai.read_completion(reply)]
    if "output" in reply:
        return openai.read_response(reply)
    return read_messages([reply])
