"""Tell each record's format, and gather the records that belong to one trace."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, to_json
from fairtrial.core.trial import Trial
from fairtrial.formats.jsonstream import OnBroken
from fairtrial.formats.logs import chats, exchanges, exported, interactions, spans, tau, tau2
from fairtrial.formats.logs.events import claude_code, codex, codex_session, own
from fairtrial.formats.logs.events.codex_forks import CopiedHistory
from fairtrial.formats.logs.events.sessions import UNREAD, read_session
from fairtrial.formats.logs.events.streams import EVENT_READERS
from fairtrial.formats.logs.fields import Fields
from fairtrial.formats.logs.grouping import Grouper
from fairtrial.formats.logs.messages import is_message
from fairtrial.formats.logs.records import Record
from fairtrial.formats.logs.source import LogFormat
from fairtrial.formats.logs.span import Span
from fairtrial.formats.logs.values import dig, expecting

_STREAMS: dict[str, ModuleType] = {
    "codex": codex,
    "codex session": codex_session,
    "claude-code": claude_code,
    "events": own,
}
_SESSION_READERS = {**EVENT_READERS, "codex session": codex_session.CodexSession}
# The value of `format:` that covers a kind of record, where it is not the kind's own name.
_FORMAT_OF = {"codex session": "codex", "message": "chat"}


class LogReader:
    """Takes records one at a time. `add` gives the trials that a record holds by itself.

    Spans, events, exchanges and interactions wait on disk until `finish` groups them.
    """

    def __init__(self, format: LogFormat, fields: Fields, on_broken: OnBroken) -> None:
        self.passed_over: Counter[str] = Counter()
        """What was understood and is no trial, such as a judge's own calls, and how many."""
        self.unnamed_model: str | None = None
        """The variant of tau-bench results, which do not name their model."""
        self.cut_off: list[str] = []
        """Where each session stops that has a turn with no end."""
        self._format = format
        self._fields = fields
        self._on_broken = on_broken
        self._grouper = Grouper()
        self._copied = CopiedHistory(self._grouper)
        # The file, kind and key of the latest event or span, which later records may leave out.
        self._latest = ("", "", "")
        self._tests: dict[str, Callable[[Any], bool]] = {
            "fairtrial": exported.is_line,
            "tau-bench": tau.is_result,
            "tau2-bench": tau2.is_results,
            "interactions": interactions.is_interaction,
            "exchanges": exchanges.is_exchange,
            "chat": lambda value: chats.is_chat(value, fields),
            "spans": spans.holds_spans,
            **{kind: _event_test(module) for kind, module in _STREAMS.items()},
            "message": is_message,
        }

    def add(self, record: Record) -> list[Trial]:
        trials: list[Trial] = []
        with self._reading("record", record):
            kind = self._kind(record)
            with expecting(f"{_FORMAT_OF.get(kind, kind)} record"):
                trials += self._read(kind, record)
        return trials

    def lose(self, file: str, error: InputError) -> None:
        """Report a line that is not JSON. Among events, it leaves a gap in their session."""
        self._on_broken(error)
        latest_file, kind, key = self._latest
        if latest_file == file and kind in _STREAMS:
            line = (error.place or "").rpartition(":")[2]
            gap = Record({UNREAD: str(error)}, file, int(line) if line.isdigit() else 1)
            self._grouper.add(kind, key, gap)

    def finish(self) -> Iterator[Trial]:
        """The trials of the records that were waiting. The reader cannot be used after it."""
        for kind in ("interactions", "spans", "exchanges", "message", *_STREAMS):
            chained = kind == "exchanges"
            for records in (
                exchanges.chain(self._grouper, kind) if chained else self._grouper.groups(kind)
            ):
                trial = None
                with self._reading("trace", records[0]):
                    trial = self._gather(kind, records)
                if trial:
                    yield trial

    def close(self) -> None:
        self._grouper.close()

    @contextmanager
    def _reading(self, what: str, record: Record) -> Iterator[None]:
        try:
            with expecting(what):
                yield
        except InputError as error:
            self._on_broken(error.at(record.place))

    def _kind(self, record: Record) -> str:
        value = record.value
        file, latest, _ = self._latest
        if file == record.file and latest in _STREAMS and isinstance(dig(value, "type"), str):
            others = (kind for kind in _STREAMS if self._tests[kind](value))
            return latest if self._tests[latest](value) else next(others, latest)
        # A mapping says what the records are, whatever else they may look like.
        for kind in ["chat", "message"] if self._fields.mapping else self._tests:
            wanted = self._format in ("auto", _FORMAT_OF.get(kind, kind))
            if wanted and self._tests[kind](value):
                return kind
        if dig(value, "type") == "error" and self._format in ("auto", "events"):
            return "events"

        keys = ", ".join(list(value)[:8]) if isinstance(value, dict) else None
        found = f"Its keys are: {keys}" if keys else f"It is {to_json(value)[:60]}"
        if self._fields.mapping:
            raise InputError(f"`fields:` finds no messages, input or answer here. {found}.")
        if self._format != "auto":
            raise InputError(f'not a "{self._format}" record. {found}. Try `format: auto`.')
        fix = "Name its parts with `fields:`, under `traces:` in a suite."
        raise InputError(f"not a known log format. {found}. {fix}")

    def _read(self, kind: str, record: Record) -> Iterator[Trial]:
        match kind:
            case "fairtrial":
                yield exported.read_line(record)
            case "chat":
                yield chats.read_chat(record, self._fields)
            case "tau-bench":
                yield tau.read_result(record, self.unnamed_model)
            case "tau2-bench":
                for simulation in tau2.split_results(record):
                    with self._reading("tau2-bench simulation", simulation):
                        yield tau2.read_simulation(simulation)
            case "exchanges":
                for key, exchange in exchanges.split_exchange(record):
                    self._grouper.add(kind, key, exchange)
            case "interactions":
                self._keep_interaction(record)
            case "spans":
                self._keep_spans(record)
            case "message":
                conversation = self._conversation_id(record)
                self._grouper.add(kind, to_json([conversation or record.file]), record)
            case "codex session" if self._copied.holds(record):
                pass
            case _:
                self._keep(kind, _STREAMS[kind].session_of(record.value), record)

    def _keep(self, kind: str, key: str | None, record: Record) -> None:
        """With no key, the record belongs with the one before it in its file."""
        if key is None:
            same_stream = self._latest[:2] == (record.file, kind)
            key = self._latest[2] if same_stream else record.file
        self._latest = (record.file, kind, key)
        self._grouper.add(kind, key, record)

    def _keep_interaction(self, record: Record) -> None:
        call = interactions.read_interaction(record)
        if call is None:
            self.passed_over["calls of the recording tool's own judge"] += 1
        else:
            key = to_json([call.tool, call.scenario, call.model])
            self._grouper.add("interactions", key, replace(record, value=call))

    def _keep_spans(self, record: Record) -> None:
        for raw in spans.raw_spans(record.value):
            with self._reading("span", record):
                span = spans.read_span(raw)
                self._keep("spans", span.trace_id, replace(record, value=span))
        answer = record.value.get("final_output")
        if answer is not None and self._latest[:2] == (record.file, "spans"):
            self._keep("spans", None, replace(record, value=answer))

    def _conversation_id(self, record: Record) -> str:
        """For a log with a message a line. There a plain `id` is the message's own."""
        return as_text(self._fields.get("id", {**record.value, "id": None}))

    def _gather(self, kind: str, records: list[Record]) -> Trial | None:
        values = [record.value for record in records]
        if kind == "interactions":
            return interactions.read_interactions(records)
        if kind == "exchanges":
            return exchanges.read_exchanges(records)
        if kind == "message":
            whole = {"id": self._conversation_id(records[0]), "messages": values}
            return chats.read_chat(replace(records[0], value=whole), Fields({}))
        if kind != "spans":
            return read_session(
                records, _SESSION_READERS[kind], self._on_broken, self.cut_off.append
            )

        answer = next((value for value in values if not isinstance(value, Span)), None)
        found = [value for value in values if isinstance(value, Span)]
        trial = spans.span_trial(found, records[0].place, answer)
        if trial is None:
            self.passed_over["traces with no model or tool span"] += 1
        return trial


def _event_test(module: ModuleType) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and module.is_event(value)
