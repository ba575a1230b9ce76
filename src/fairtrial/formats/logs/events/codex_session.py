"""The session files that Codex keeps: lines of `{timestamp, type, payload}`."""

import re

from fairtrial.core.builder import TraceBuilder
from fairtrial.core.jsontext import as_text
from fairtrial.core.usage import Usage
from fairtrial.formats.logs import openai_responses
from fairtrial.formats.logs.events import codex
from fairtrial.formats.logs.events.protocol import EventReader
from fairtrial.formats.logs.totals import spent_since
from fairtrial.formats.logs.utterances import Result, Transcriber
from fairtrial.formats.logs.values import Json, dig, expecting, parsed

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
# Messages of the user's role that no person typed.
_NOTE = re.compile(r"\s*(<(environment_context|user_instructions|turn_aborted)|# AGENTS\.md)")
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)


def is_event(event: Json) -> bool:
    return event.get("type") in _TYPES and "payload" in event


def session_of(event: Json) -> str | None:
    is_meta = event.get("type") == "session_meta"
    return as_text(dig(event, "payload", "id")) or None if is_meta else None


class CodexSession(EventReader):
    """Appends the lines of a Codex session file to a builder."""

    def __init__(self, builder: TraceBuilder) -> None:
        builder.captured.add("tool_call")
        self.builder = builder
        self._transcriber = Transcriber(builder)
        self._current_model: str | None = None
        self._reply: str | None = None
        self._total: Usage | None = None

    def add(self, event: Json) -> None:
        with expecting("line of a Codex session"):
            self.session_id = self.session_id or session_of(event)
            payload = event.get("payload")
            match event.get("type"), dig(payload, "type"):
                case "turn_context", _:
                    self._current_model = dig(payload, "model")
                    self.model = self.model or self._current_model
                case "response_item", _:
                    self._item(event["payload"])
                case "event_msg", "token_count":
                    self._count(dig(payload, "info", "total_token_usage"))
                case "event_msg", "error":
                    self.error = as_text(dig(payload, "message")) or "the turn failed"

    def end_turn(self) -> None:
        self._reply = None

    def _item(self, item: Json) -> None:
        if "role" not in item and not openai_responses.is_item(item):
            return
        for said in openai_responses.read_items([item]):
            if said.calls:
                self._reply = self._reply or self.builder.message("assistant", "")
                self._transcriber.call(said.calls[0], self._reply)
                continue
            if said.role == "user" and _NOTE.match(said.text):
                said.role = "system"
            for result in said.results:
                _flag_exit_code(result)
            message = self._transcriber.add(said)
            self._reply = message if said.role == "assistant" else None
            self.error = None if self._reply else self.error

    def _count(self, total: Json | None) -> None:
        usage = codex.read_usage(total) if total else self._total
        if usage is not None and usage != self._total:  # The same total is often logged twice.
            spent = spent_since(self._total, usage) or usage
            self.builder.model_call(model=self._current_model, usage=spent)
            self._total = usage


def _flag_exit_code(result: Result) -> None:
    code = dig(parsed(result.content), "metadata", "exit_code")
    if code is None and (found := _EXIT_CODE.search(result.content.partition("Output:")[0])):
        code = found[1]
    if code is not None:
        result.is_error = int(code) != 0
