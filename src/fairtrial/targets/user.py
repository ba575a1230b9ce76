"""A model that plays the user of a scenario."""

from pathlib import Path

from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.clients.models import ModelClient
from fairtrial.core.case import Case, is_chat
from fairtrial.core.errors import AccessDenied, CallFailed, CallTimedOut, InputError, Unavailable
from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.usage import Usage, total_usage
from fairtrial.formats.prompts import read_prompt
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.settings import UserSettings

DONE = "[DONE]"
_OPENING = "(The assistant is waiting. Write the person's first message.)"
_SILENCE = "(The assistant said nothing.)"


class SimulatedUser:
    """A model that speaks after a case's own turns or input, in every case with a `goal`."""

    def __init__(self, settings: UserSettings, concurrency: int) -> None:
        self._client = ModelClient(settings, concurrency=concurrency)
        self._prompt = read_prompt(Path(__file__).with_name("user.md"))
        self._max_turns = settings.max_turns
        self.priced = self._client.priced
        self.fingerprint = fingerprint(
            [self._client.fingerprint, self._prompt.hash, settings.max_turns]
        )

    def plays(self, case: Case) -> bool:
        return bool(case.fields.get("goal"))

    def check(self, case: Case) -> None:
        if is_chat(case.input):
            raise InputError(
                "a case with a goal cannot start from chat messages. "
                "Give its first words as a text `input`, or as `turns`."
            )

    async def next_words(self, conversation: Conversation) -> str | None:
        """Return the user's next message, or `None` when the user is done or out of turns.

        Raises `Unavailable` when it fails, since that says nothing about the agent.
        """
        if conversation.metadata.get("user_stop"):
            return None
        if (conversation.trace.turn or 0) >= self._max_turns:
            conversation.metadata["user_stop"] = "max_turns"
            return None
        try:
            reply = await self._client.chat(Request(self._messages(conversation)))
        except AccessDenied:
            raise
        except (CallFailed, CallTimedOut, Unavailable) as error:
            if isinstance(error, CallTimedOut):
                _add_usage(conversation, Usage())
            raise Unavailable(f"the simulated user failed: {error}") from None
        _add_usage(conversation, reply.usage)

        words = reply.text.replace(DONE, "").strip()
        if DONE in reply.text:
            conversation.metadata["user_stop"] = "done"
        if reply.stop == "refused" or not (words or (DONE in reply.text and conversation.history)):
            raise Unavailable(f"the simulated user would not speak: {reply.text!r}")
        return words or None

    async def aclose(self) -> None:
        await self._client.aclose()

    def _messages(self, conversation: Conversation) -> list[ChatMessage]:
        """Return the conversation with the roles swapped, and without tool calls."""
        fields = conversation.case.fields
        values = {"goal": fields["goal"], "persona": as_text(fields.get("persona")), "done": DONE}
        messages = [
            ChatMessage("system", self._prompt.render(values)),
            ChatMessage("user", _OPENING),
        ]
        for said in conversation.history or ():
            if said["role"] == "user":
                messages.append(ChatMessage("assistant", said["content"]))
            else:
                messages.append(ChatMessage("user", said["content"] or _SILENCE))
        return messages


def _add_usage(conversation: Conversation, usage: Usage) -> None:
    if (before := conversation.metadata.get("user_usage")) is not None:
        usage = total_usage([Usage(**before), usage])
    conversation.metadata["user_usage"] = usage.model_dump(exclude_none=True)
