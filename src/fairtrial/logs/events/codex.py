"""The events that `codex exec --json` prints."""

from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Failure, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.events.protocol import EventReader
from fairtrial.logs.messages import result_text
from fairtrial.logs.values import Json, dig, expecting, spent_since

_TOOLS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
_ARGUMENTS = ("command", "changes", "query", "prompt", "receiver_thread_ids")
CHANGES = {"add": "created", "update": "edited", "delete": "deleted"}


def is_event(event: Json) -> bool:
    return str(event.get("type")).startswith(("thread.", "turn.", "item."))


def session_of(event: Json) -> str | None:
    return str(event["thread_id"]) if event.get("thread_id") else None


def read_usage(usage: Json) -> Usage:
    """Return Codex's counts. The input includes cached tokens, and the output reasoning."""
    return Usage(
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        cache_read_tokens=usage.get("cached_input_tokens"),
        cache_write_tokens=usage.get("cache_write_input_tokens"),
        reasoning_tokens=usage.get("reasoning_output_tokens"),
    )


class CodexEvents(EventReader):
    """Appends Codex's events to a builder.

    The events show no boundaries between replies, so tool calls have no parent.
    """

    def __init__(self, builder: TraceBuilder) -> None:
        builder.captured.add("tool_call")
        self.builder = builder
        self._total: Usage | None = None
        self._steps: dict[str, str] = {}
        self._in_turn = False
        self._failed = False

    def add(self, event: Json) -> None:
        with expecting("Codex event"):
            match event.get("type"):
                case "thread.started":
                    if session_of(event) != self.session_id:
                        self.session_id, self._total = session_of(event), None
                case "turn.started":
                    self.end_turn()
                    self._in_turn, self.error = True, None
                case "item.started" | "item.updated" | "item.completed":
                    self._item(event["item"], done=event["type"] == "item.completed")
                case "turn.completed":
                    self._completed(read_usage(event.get("usage") or {}))
                case "turn.failed" | "error":
                    self._failed |= event["type"] == "turn.failed"
                    problem = dig(event, "error", "message") or event.get("message")
                    self.error = as_text(problem or event.get("error")) or "the turn failed"

    def end_turn(self) -> None:
        if self._in_turn:  # It never completed, so what it spent is unknown.
            self.builder.model_call(calls=None)
            self.cut_off |= not self._failed
        self._in_turn = self._failed = False
        self._steps = {}  # Item ids start again in each process.

    def _completed(self, total: Usage) -> None:
        self.builder.model_call(usage=spent_since(self._total, total) or total, calls=None)
        self._total, self._in_turn, self.error = total, False, None

    def _item(self, item: Json, done: bool) -> None:
        kind = item["type"]
        if kind in _TOOLS:
            self._tool(item, done)
        elif done and kind == "agent_message":
            self.builder.message("assistant", item["text"])
        elif done and kind == "error":
            message, turn = as_text(item.get("message")), self.builder.turn
            self.builder.failures.append(
                Failure(kind="error", message=message, turn=turn, recovered=True)
            )

    def _tool(self, item: Json, done: bool) -> None:
        name = item.get("tool") or item["type"]
        arguments = item.get("arguments")
        if arguments is None:
            arguments = {key: item[key] for key in _ARGUMENTS if item.get(key) is not None}
        item_id = str(item.get("id"))
        step = self._steps.pop(item_id, None) or self.builder.tool_call(name, arguments)
        if not done:
            self._steps[item_id] = step
            return

        failed = item.get("status") in ("failed", "declined")
        failed = failed or bool(item.get("exit_code") or item.get("error"))
        self.builder.amend(step, arguments=arguments, result=_result(item), is_error=failed)
        # A watched workspace gives its own file changes, with their contents.
        if not failed and "file_change" not in self.builder.captured:
            for change in item.get("changes") or []:
                kind = dig(change, "kind", "type") or change["kind"]
                self.builder.file_change(change["path"], change=CHANGES[kind], parent=step)


def _result(item: Json) -> str:
    if item.get("error"):
        return as_text(dig(item, "error", "message") or item["error"])
    if item.get("result") is not None:
        return result_text(dig(item, "result", "content") or item["result"])
    if item.get("agents_states"):  # Each sub-agent's status, with its answer once it has one.
        return as_text(item["agents_states"])
    output = as_text(item.get("aggregated_output"))
    return f"Exit code {item['exit_code']}\n{output}".rstrip() if item.get("exit_code") else output
