"""The session files that Codex keeps: lines of `{timestamp, type, payload}`."""

import re
from typing import Any

from fairtrial.core.jsontext import as_text, fingerprint
from fairtrial.core.trace import TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.events import codex
from fairtrial.logs.events.protocol import EventReader
from fairtrial.logs.groups import Grouper
from fairtrial.logs.messages import Result, Transcriber
from fairtrial.logs.records import Record
from fairtrial.logs.values import Json, dig, expecting, parsed, spent_since
from fairtrial.logs.vendors import is_item, read_items

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
# Messages of the user's role that no person typed.
_NOTE = re.compile(
    r"\s*(<(environment_context|user_instructions|turn_aborted|skill>|user_shell_command"
    r"|subagent_notification)|# AGENTS\.md)"
)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.MULTILINE)
# A session file does not flag errors. These are Codex's words for a call that has no exit code.
_FAILED = re.compile(
    r"apply_patch (verification failed|handler received)|(exec_command|write_stdin) failed"
    r"|failed to parse function arguments|execution error:|unsupported (custom tool )?call:"
    r"|(patch|exec command) rejected|Script failed\n|\w+ is unavailable in \w+ mode"
    r"|(Wall time: .*\n)?aborted by user"
)
_PATCHED = "Success. Updated the following files:"
_PATCH_HEADER = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+?)\r?$(?:\n\*\*\* Move to: (.+?)\r?$)?", re.MULTILINE
)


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
        self._reported: set[str | None] = set()
        """The calls whose file changes Codex has listed itself."""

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
                    self._count(dig(payload, "info") or {})
                case "event_msg", "patch_apply_end" if dig(payload, "success"):
                    self._patch_applied(event["payload"])
                case "event_msg", "error":
                    self.error = as_text(dig(payload, "message")) or "the turn failed"

    def end_turn(self) -> None:
        self._reply = None

    def _item(self, item: Json) -> None:
        if "role" not in item and not is_item(item):
            return
        for said in read_items([item]):
            if said.calls:
                self._reply = self._reply or self.builder.message("assistant", "")
                self._transcriber.call(said.calls[0], self._reply)
                continue
            if said.role == "user" and _NOTE.match(said.text):
                said.role = "system"
            for result in said.results:
                _flag_error(result)
                self._patch_answered(result)
            message = self._transcriber.add(said)
            self._reply = message if said.role == "assistant" else None
            self.error = None if self._reply else self.error

    def _patch_applied(self, event: Json) -> None:
        # A patch inside a script has an id of its own, and belongs to the call that is running.
        waiting = self._transcriber.waiting
        step = next(iter(waiting(event.get("call_id"), None) or waiting(None, None)), None)
        self._reported.add(step)
        for path, change in (event.get("changes") or {}).items():
            kind = change.get("type") or next(iter(change))  # It was once the only key.
            details = change.get(kind, change)
            self._change(step, kind, path, dig(details, "move_path"), dig(details, "unified_diff"))

    def _patch_answered(self, result: Result) -> None:
        """Read the file changes from the patch itself, where no event listed them."""
        step = next(iter(self._transcriber.waiting(result.id, result.name)), None)
        if step and step not in self._reported and _PATCHED in result.content:
            arguments = self._transcriber.arguments(step)
            for kind, path, moved_to in _PATCH_HEADER.findall(_patch_in(arguments)):
                self._change(step, kind.lower(), path, moved_to)

    def _change(
        self, step: str | None, kind: str, path: str, moved_to: str | None, diff: str | None = None
    ) -> None:
        if moved_to:
            self.builder.file_change(path, change="deleted", parent=step)
            kind, path = "add", moved_to
        self.builder.file_change(path, change=codex.CHANGES[kind], diff=diff, parent=step)

    def _count(self, counts: Json) -> None:
        total, last = counts.get("total_token_usage"), counts.get("last_token_usage")
        usage = codex.read_usage(total) if total else self._total
        if usage is not None and usage != self._total:  # The same total is often logged twice.
            # The first total of a resumed or forked session holds what was spent before it.
            grown = self._total and spent_since(self._total, usage)
            spent = grown or (codex.read_usage(last) if last else usage)
            self.builder.model_call(model=self._current_model, usage=spent)
            self._total = usage


def _patch_in(arguments: Any) -> str:
    """Return a call's texts, a line apart: a patch may be its input, or part of a command."""
    if isinstance(arguments, dict):
        arguments = list(arguments.values())
    return "\n".join(map(_patch_in, arguments)) if isinstance(arguments, list) else str(arguments)


def _flag_error(result: Result) -> None:
    code = dig(parsed(result.content), "metadata", "exit_code")
    if code is None and (found := _EXIT_CODE.search(result.content.partition("Output:")[0])):
        code = found[1]
    if _FAILED.match(result.content):
        result.is_error = True
    elif code is not None:
        result.is_error = int(code) != 0


class CopiedHistory:
    """Tells copied lines from new ones. Files are named by date, so a parent's comes first."""

    def __init__(self, grouper: Grouper) -> None:
        self._grouper = grouper
        self._file = ""
        self._session: str | None = None
        self._parent: str | None = None
        self._copying = False

    def holds(self, record: Record) -> bool:
        """Return whether this line of a session file is a copy of one of its parent's."""
        kind, payload = record.value.get("type"), record.value.get("payload")
        if record.file != self._file:
            self._file, self._session, self._parent, self._copying = record.file, None, None, False
        if kind == "session_meta":
            if self._parent:  # The parent's own first line is copied too.
                return True
            self._session, self._parent = dig(payload, "id"), _parent_of(payload)
            self._copying = self._parent is not None
            return False

        # A copy gets a new timestamp, so only its content identifies it.
        is_step = kind == "response_item" or dig(payload, "type") == "patch_apply_end"
        content = payload if is_step else dig(payload, "info", "total_token_usage")
        if not content:
            return False
        line = fingerprint(content)
        self._grouper.mark(f"{self._session} {line}", "")
        if self._copying and self._grouper.has_mark(f"{self._parent} {line}"):
            return True
        # A sub-agent's instructions may come before the copy. The model's first new item ends it.
        self._copying &= dig(payload, "role") in ("user", "developer", "system")
        return False


def _parent_of(meta: Json | None) -> str | None:
    spawned_by = dig(meta, "source", "subagent", "thread_spawn", "parent_thread_id")
    parent = dig(meta, "forked_from_id") or spawned_by
    return str(parent) if parent else None
