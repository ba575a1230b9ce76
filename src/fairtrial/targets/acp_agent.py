"""An agent that speaks the Agent Client Protocol, as a target."""

from pathlib import Path

from fairtrial.core.case import Case, is_chat
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.targets.acp_session import AcpSession
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.program import Program
from fairtrial.targets.settings import AcpSettings
from fairtrial.targets.target import Target


def open_acp(settings: AcpSettings, folder: Path) -> Target:
    program = Program(settings.acp, settings.env, folder, settings.sandbox)
    if "input" in program.placeholders:
        raise InputError("an ACP agent gets its input through the protocol. Remove {input}.")
    return Target(
        _AcpSystem(program, settings),
        fingerprint(["acp", program.fingerprint, settings.permissions, settings.usage]),
        prompts={},
        cache_salt=program.cache_salt,
    )


class _AcpSystem:
    """One process and one session for each trial."""

    def __init__(self, program: Program, settings: AcpSettings) -> None:
        self._program = program
        self._settings = settings

    def check(self, case: Case) -> None:
        self._program.check_in_workspace(case)
        if is_chat(case.input) and [message["role"] for message in case.input] != ["user"]:
            raise InputError(
                "an ACP agent cannot be given a conversation that it did not have. "
                "Give the case one user message, or `turns`."
            )

    def wants_workspace(self, case: Case) -> bool:
        return True

    async def reply(self, conversation: Conversation) -> None:
        conversation.record_input(conversation.input)
        conversation.trace.captured.add("tool_call")
        if conversation.state is None:
            conversation.state = AcpSession(self._program, self._settings, conversation)
        await conversation.state.answer()

    async def aclose(self) -> None:
        pass
