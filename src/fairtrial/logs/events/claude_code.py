"""Claude Code's events: its `stream-json` output, and the session files that it keeps."""

import re
from dataclasses import dataclass, field

from fairtrial.core.jsontext import as_text
from fairtrial.core.reasoning import split_reasoning
from fairtrial.core.trace import TraceBuilder
from fairtrial.core.usage import Usage, total_usage
from fairtrial.logs.events.protocol import EventReader
from fairtrial.logs.messages import Transcriber, Utterance
from fairtrial.logs.values import Json, dig, expecting, first_of, spent_since
from fairtrial.logs.vendors import read_anthropic_message, read_anthropic_usage

# Lines of the user's role that no person typed.
_NOTE_FLAGS = ("isMeta", "isCompactSummary", "isSynthetic")
_NOTE = re.compile(
    r"\s*(<(command-|local-command-|bash-|system-reminder|task-notification)"
    r"|\[Request interrupted by user)"
)
_BOOKKEEPING = ("file-history-snapshot", "queue-operation", "rate_limit_event")
# Written by Claude Code itself, not by a model.
_NO_MODEL = "<synthetic>"
# Before this version a result's totals start again at each `--resume`.
_RUNNING_TOTALS_SINCE = (2, 1, 277)


def is_event(event: Json) -> bool:
    kind = event.get("type")
    if kind in ("user", "assistant"):
        return isinstance(event.get("message"), dict)
    if kind in ("system", "result"):
        return "subtype" in event or "session_id" in event
    in_session = isinstance(kind, str) and ("sessionId" in event or "leafUuid" in event)
    return in_session or kind in _BOOKKEEPING


def session_of(event: Json) -> str | None:
    session = first_of(event, "session_id", "sessionId")
    return None if session is None else str(session)


@dataclass(slots=True)
class _Reply:
    """One model reply, which is spread over several lines."""

    message: str
    model: str | None
    model_call: str | None = None
    texts: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)


class ClaudeCodeEvents(EventReader):
    """Appends Claude Code's events to a builder."""

    def __init__(self, builder: TraceBuilder) -> None:
        self.builder = builder
        self._main = Transcriber(builder)
        self._sub_agents: dict[str, Transcriber] = {}
        self._calls: dict[str | None, tuple[str, Json]] = {}
        self._replies: dict[str, _Reply] = {}
        self._uncounted: list[_Reply] = []
        self._totals: dict[str | None, Usage] = {}
        self._has_running_totals = True
        self._seen: set[str] = set()
        self._has_text = False
        self._awaits_result = False

    def add(self, event: Json) -> None:
        with expecting("Claude Code event"):
            if event.get("uuid") in self._seen:  # A resumed session writes its past again.
                return
            if event.get("uuid"):
                self._seen.add(event["uuid"])
            self.session_id = session_of(event) or self.session_id
            match event.get("type"):
                case "system" if event.get("subtype") == "init":
                    self._begin(event)
                case "user":
                    self._user(event)
                case "assistant":
                    self._awaits_result = "sessionId" not in event  # A session file has none.
                    self._assistant(event)
                case "result":
                    self._result(event)

    def end_turn(self) -> None:
        """End the turn. If it was cut short of its result, use its replies' own counts."""
        for model in dict.fromkeys(reply.model for reply in self._uncounted):
            usages = [reply.usage for reply in self._uncounted if reply.model == model]
            # In a stream, a reply's output count may be a placeholder from before it was written.
            unknown = {"output_tokens": None, "reasoning_tokens": None}
            usage = total_usage(usages).model_copy(update=unknown)
            self.builder.model_call(model=model, usage=usage, calls=len(usages))
        if self._awaits_result and not self._uncounted:
            self.builder.model_call(calls=None)
        self.cut_off |= self._awaits_result
        self._uncounted = []
        self._has_text = self._awaits_result = False

    def _begin(self, event: Json) -> None:
        self.end_turn()
        self.error, self.error_code, self._awaits_result = None, None, True
        self.model = self.model or event.get("model")
        version = tuple(map(int, re.findall(r"\d+", event.get("claude_code_version", ""))))
        self._has_running_totals = not version or version >= _RUNNING_TOTALS_SINCE

    def _user(self, event: Json) -> None:
        said = read_anthropic_message({"role": "user", **event["message"]})
        transcriber = self._transcriber(event, said)
        transcriber.add_results(said.results)
        is_note = any(event.get(flag) for flag in _NOTE_FLAGS) or _NOTE.match(said.text)
        if said.text or said.images:
            transcriber.add(Utterance("system" if is_note else "user", said.text, said.images))

    def _assistant(self, event: Json) -> None:
        said = read_anthropic_message({"role": "assistant", **event["message"]})
        transcriber = self._transcriber(event, said)
        self.builder.captured.add("tool_call")
        failed = event.get("error") or event.get("isApiErrorMessage")
        if transcriber is self._main and (failed or said.model != _NO_MODEL):
            self.error = (said.text or as_text(event.get("error"))) if failed else None
            self.error_code = event.get("error")
        if failed or said.model == _NO_MODEL:
            return
        if transcriber is self._main:
            self.model = self.model or said.model
            self._has_text = self._has_text or bool(said.text)

        reply = self._reply(event, said, transcriber)
        if said.usage and (said.usage.output_tokens or 0) >= (reply.usage.output_tokens or 0):
            reply.usage = said.usage  # Early lines hold a placeholder for the output count.
        if reply.model_call:
            self.builder.amend(reply.model_call, usage=reply.usage, stop=said.stop)
        if said.text and said.text not in reply.texts:
            reply.texts.append(said.text)
            reasoning, text = split_reasoning("\n".join(reply.texts))
            self.builder.amend(reply.message, text=text, reasoning=reasoning)
        for call in said.calls:
            self._calls[call.id] = (transcriber.call(call, reply.message), call.arguments)
        transcriber.add_results(said.results)

    def _reply(self, event: Json, said: Utterance, transcriber: Transcriber) -> _Reply:
        """Return the reply that this line belongs to, starting one if the line is the first."""
        reply_id = event["message"].get("id")
        if reply_id in self._replies:
            return self._replies[reply_id]
        # A session file has true figures for each reply. A stream has them only in its result.
        model_call = transcriber.add_model_call(said) if "sessionId" in event else None
        message = self.builder.message(
            "assistant", "", parent=transcriber.started_by, agent=transcriber.agent
        )
        reply = _Reply(message, said.model, model_call)
        if reply_id:
            self._replies[reply_id] = reply
        if model_call is None:
            self._uncounted.append(reply)
        return reply

    def _transcriber(self, event: Json, said: Utterance) -> Transcriber:
        call_id = event.get("parent_tool_use_id")
        if not call_id and not event.get("isSidechain"):
            return self._main
        key = call_id or event.get("agentId") or "sidechain"
        if key not in self._sub_agents:
            # In a session file, only its prompt ties a sub-agent to the call that started it.
            prompted = [
                call for call in self._calls.values() if dig(call[1], "prompt") == said.text
            ]
            found = self._calls.get(call_id) if call_id else next(reversed(prompted), None)
            step, arguments = found or (None, {})
            name = event.get("subagent_type") or dig(arguments, "subagent_type") or "sub-agent"
            self._sub_agents[key] = Transcriber(self.builder, name, step)
        return self._sub_agents[key]

    def _result(self, event: Json) -> None:
        text = as_text(event.get("result"))
        subtype = str(event.get("subtype"))
        if event.get("is_error") or subtype.startswith("error"):
            self.error = text or "; ".join(map(as_text, event.get("errors") or [])) or subtype
            self.error_code = event.get("api_error_status") or self.error_code
        else:
            self.error = None
            if text and not self._has_text:  # With `--output-format json` there is only this line.
                self.builder.message("assistant", text)
        if event.get("duration_ms") is not None:
            self.duration_ms = (self.duration_ms or 0) + float(event["duration_ms"])

        for model, usage in self._spent(event).items():
            calls = sum(model in (None, reply.model) for reply in self._uncounted)
            self.builder.model_call(model=model or self.model, usage=usage, calls=calls or None)
        if event.get("modelUsage") or event.get("usage"):
            self._uncounted = []
        self._awaits_result = False
        self.end_turn()

    def _spent(self, result: Json) -> dict[str | None, Usage]:
        """Return what each model spent in the turn that this result ends."""
        turn = read_anthropic_usage(result.get("usage") or {})
        by_model = result.get("modelUsage") or {}
        cost = Usage(cost_usd=result.get("total_cost_usd"))
        totals: dict[str | None, Usage] = {name: _usage(u) for name, u in by_model.items()}
        before, self._totals = self._totals, totals or {None: cost}
        added = {name: spent_since(before.get(name), now) for name, now in self._totals.items()}

        if not by_model:
            cost = (added[None] if self._has_running_totals else None) or cost
            priced = turn.model_copy(update={"cost_usd": cost.cost_usd})
            return {None: priced} if result.get("usage") else {}
        # Running totals have grown by at least the main model's own count for the turn.
        grown = {name: usage for name, usage in added.items() if usage is not None}
        growth = sum(usage.input_tokens or 0 for usage in grown.values())
        if len(grown) < len(added) or growth < (turn.input_tokens or 0):
            return totals
        return {name: usage for name, usage in grown.items() if usage.input_tokens != 0} or grown


def _usage(totals: Json) -> Usage:
    renamed = {
        "input_tokens": totals.get("inputTokens"),
        "output_tokens": totals.get("outputTokens"),
        "cache_read_input_tokens": totals.get("cacheReadInputTokens"),
        "cache_creation_input_tokens": totals.get("cacheCreationInputTokens"),
    }
    return read_anthropic_usage(renamed, totals.get("costUSD"))
