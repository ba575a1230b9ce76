"""Turn a case into the messages that a model is sent."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from fairtrial.clients.chat import ChatMessage, ImagePart
from fairtrial.core.case import Case, is_chat, text_of
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.formats.prompts import Prompt
from fairtrial.targets.conversation import role_of

_FOR_JUDGES = ("reference", "setup_context")
Chat = list[dict[str, Any]]

_ROLES = ("system", "developer", "user", "assistant")


def visible_fields(case: Case, asked: Any) -> dict[str, Any]:
    """Return the values that a template may use. `input` and `question` both hold `asked`."""
    values = {name: value for name, value in case.fields.items() if name not in _FOR_JUDGES}
    values.update(id=case.id, group=case.group, tags=list(case.tags), metadata=case.metadata)
    if asked is not None:
        values["input"] = asked
        values.setdefault("question", asked)
    return values


def refuse_hidden(names: Collection[str], used_by: str, place: str | None = None) -> None:
    for name in _FOR_JUDGES:
        if name in names:
            raise InputError(
                f'{used_by} cannot use "{name}": it is for judges, and would give the target the '
                "answer. Remove it, or put what the target may see in a field of another name.",
                place,
            )


def fields_read(names: Collection[str]) -> frozenset[str]:
    """Return the case's fields behind these names. `question` may stand for the input."""
    return frozenset(names) | ({"input"} if "question" in names else set())


def variables_of(prompt: Prompt) -> frozenset[str]:
    """Return a prompt's variables. Raises `InputError` if one is only for judges."""
    variables = prompt.variables | prompt.optional_variables
    refuse_hidden(variables, "a prompt", _place(prompt))
    return variables


def check_uses_the_case(prompt: Prompt) -> None:
    if not variables_of(prompt):
        fix = "Put {{ input }} in it, or give it as `system` instead."
        if braced := re.search(r"\{\s*(\w+)\s*\}", prompt.text):
            fix = f"A field takes two braces: write {{{{ {braced[1]} }}}}."
        elif not prompt.path and re.fullmatch(r"\S*/\S+", prompt.text):
            fix = "If it is a file's name, give its ending too, such as .md or .txt."
        raise InputError(
            f"this prompt uses no field of the case, so every case would ask the same thing. {fix}",
            _place(prompt),
        )


def render(prompt: Prompt, case: Case, asked: Any) -> str:
    """Fill a prompt from a case. Of chat messages, a template sees the user's last text."""
    if is_chat(asked):
        index = _last_from_user(asked)
        asked = None if index is None else text_of(asked[index].get("content"))
    values = visible_fields(case, asked)
    if missing := prompt.variables - values.keys():
        name = min(missing)
        fix = did_you_mean(name, values) or " Add it to the case, or give it a `| default(...)`."
        if isinstance(asked, dict) and name in asked:
            fix = f" Write {{{{ input.{name} }}}}."
        template = prompt.path.name if prompt.path else "the prompt"
        raise InputError(f'{template} uses "{name}", which this case does not have.{fix}')
    try:
        return prompt.render(values)
    except InputError as error:  # It is this case that cannot fill it, so the place is the case's.
        raise InputError(str(error)) from None


def user_chat(prompt: Prompt | None, case: Case, asked: Any) -> Chat:
    """Return any input as chat messages. The prompt rewrites the last user message's text."""
    if not is_chat(asked):
        return [
            {"role": "user", "content": render(prompt, case, asked) if prompt else as_text(asked)}
        ]
    chat: Chat = list(asked)
    if any(message["role"] not in _ROLES or message.get("tool_calls") for message in chat):
        raise InputError(
            "a model's input can hold only system, user and assistant messages, with no tool "
            "calls. Remove the others."
        )
    if prompt is None:
        return chat
    text, index = render(prompt, case, asked), _last_from_user(chat)
    if index is None:
        return [*chat, {"role": "user", "content": text}]
    content = chat[index].get("content")
    images = [part for part in content if part["type"] == "image"] if type(content) is list else []
    rewritten = [*images, {"type": "text", "text": text}] if images else text
    chat[index] = {"role": "user", "content": rewritten}
    return chat


def chat_message(message: dict[str, Any], blobs: Mapping[str, bytes]) -> ChatMessage:
    content, name = message.get("content"), message.get("name")
    if not isinstance(content, list):
        return ChatMessage(role_of(message), as_text(content), name=name)
    return ChatMessage(role_of(message), tuple(_part(part, blobs) for part in content), name=name)


def _part(part: dict[str, Any], blobs: Mapping[str, bytes]) -> str | ImagePart:
    if part["type"] == "text":
        return as_text(part["text"])
    data = blobs[part["blob"]] if "blob" in part else None
    return ImagePart(part.get("media_type"), data, part.get("url"))


def _last_from_user(chat: Chat) -> int | None:
    return max((index for index, said in enumerate(chat) if said["role"] == "user"), default=None)


def _place(prompt: Prompt) -> str | None:
    return str(prompt.path) if prompt.path else None
