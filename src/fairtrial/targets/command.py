"""A command as a target, run once for each input or turn."""

from pathlib import Path
from typing import Any

from fairtrial.clients.outages import ends_in_outage
from fairtrial.core.case import Case
from fairtrial.core.errors import CallFailed, Unavailable
from fairtrial.core.jsontext import as_text, fingerprint, from_json
from fairtrial.core.process import Finished, run_command
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.secrets import redact
from fairtrial.targets.conversation import KEPT_OF_A_FAILURE, Conversation, is_scenario
from fairtrial.targets.program import Program
from fairtrial.targets.results import record_result
from fairtrial.targets.settings import CommandSettings
from fairtrial.targets.target import ANSWER_ONLY, Target


def open_command(settings: CommandSettings, folder: Path) -> Target:
    first, later = (
        Program(arguments, settings.env, folder, settings.sandbox)
        for arguments in (settings.command, settings.later or settings.command)
    )
    return Target(
        _CommandSystem(first, later, settings),
        fingerprint(["command", first.fingerprint, later.fingerprint, settings.output]),
        prompts={},
        gives=None if settings.output == "json" else ANSWER_ONLY,
        cache_salt=first.cache_salt,
    )


class _CommandSystem:
    def __init__(self, first: Program, later: Program, settings: CommandSettings) -> None:
        self._first = first
        self._later = later
        self._settings = settings
        self._always_in_workspace = (
            settings.sandbox is not None
            or settings.user is not None
            or "workspace" in first.placeholders
        )

    def check(self, case: Case) -> None:
        if self.wants_workspace(case):
            self._first.check_in_workspace(case)
            self._later.check_in_workspace(case)

    def wants_workspace(self, case: Case) -> bool:
        return self._always_in_workspace or is_scenario(case)

    async def reply(self, conversation: Conversation) -> None:
        turn = conversation.trace.turn
        program = self._later if turn and turn > 1 else self._first
        conversation.record_input(conversation.input)
        text = as_text(conversation.input if turn else conversation.asked())
        values, env = {"input": text}, program.env
        if turn or "session" in program.placeholders:
            values["session"] = conversation.session
            env = {
                **env,
                "FAIRTRIAL_SESSION": conversation.session,
                "FAIRTRIAL_TURN": str(turn or 1),
            }

        started = conversation.now_ms()
        finished = await run_command(
            program.command_line(conversation.workspace, **values),
            timeout=self._settings.timeout,
            stdin="" if "input" in program.placeholders else text,
            cwd=conversation.workspace or program.folder,
            env=env,
        )
        conversation.spent_ms += conversation.now_ms() - started
        try:
            self._read(finished, conversation)
        except CallFailed as error:
            said = finished.stderr.strip() or finished.stdout
            if finished.exit_code and not finished.stopped and ends_in_outage(said):
                raise Unavailable(str(error)) from None
            raise

    async def aclose(self) -> None:
        pass

    def _read(self, finished: Finished, conversation: Conversation) -> None:
        output = self._settings.output
        printed = finished.stdout.removeprefix("\ufeff").replace("\r\n", "\n").strip()
        may_be_events = output == "auto" and (printed.startswith("{") or "\n{" in printed)
        if output not in ("text", "json", "auto") or may_be_events or conversation.state:
            from fairtrial.targets.events import read_events

            if read_events(finished, printed, output, conversation):
                return
        if printed and (finished.stopped or finished.exit_code):
            conversation.trace.message("assistant", redact(printed)[-KEPT_OF_A_FAILURE:])
        finished.check()
        record_result(conversation, _parsed(printed) if output == "json" else printed)


def _parsed(printed: str) -> Any:
    try:
        return from_json(split_reasoning(printed)[1])
    except ValueError:
        raise CallFailed(f"the command did not print JSON: {redact(printed)[:200]!r}") from None
