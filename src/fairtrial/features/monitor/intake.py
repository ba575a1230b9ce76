"""Parse incoming lines and spans, and commit each batch with the bookmarks that it moved."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairtrial.capture.redaction import RedactionFailed, Redactor
from fairtrial.core.case import DEFAULT_VARIANT, Trial, is_chat
from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, encodable, fingerprint, from_json, to_json
from fairtrial.core.secrets import redact_data
from fairtrial.features.monitor.logfile import LONGEST_LINE
from fairtrial.features.monitor.model import MonitorSettings
from fairtrial.features.monitor.tail import Bookmark, Line, Tail
from fairtrial.logs import chats, jsonl, proxy, spans
from fairtrial.logs.reader import LogReader
from fairtrial.logs.records import Record
from fairtrial.logs.settings import LogSource
from fairtrial.logs.span import Span
from fairtrial.logs.trials import at_price
from fairtrial.logs.values import Fields, Json, expecting, first_of
from fairtrial.store.monitor import Arrival, Counts, MonitoredRun
from fairtrial.store.spans import SpanRow, WaitingSpans

FOLLOWED_FORMATS = ("auto", "chat", "spans", "exchanges", "tau-bench", "fairtrial")

_CONVERSATION = "gen_ai.conversation.id"
_CONVERSATION_KEYS = (_CONVERSATION, "session.id", "conversation_id", "session_id")

POLL_SECONDS = 0.2
_CLOSED_AT_ONCE = 100
_TIDY_SECONDS = 3600
_WARNINGS_A_MINUTE = 20


@dataclass(slots=True)
class Parsed:
    """The results of parsing one batch, which are committed together."""

    arrivals: list[Arrival] = field(default_factory=list)
    spans: list[SpanRow] = field(default_factory=list)
    counts: Counts = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)


class Parser:
    def __init__(self, source: LogSource, redactor: Redactor | None) -> None:
        self._source = source
        self._redactor = redactor
        self._fields = Fields(source.fields)
        self._reader = self._new_reader()

    def lines(self, lines: Iterable[Line]) -> Parsed:
        parsed = Parsed()
        for line in lines:
            with self._reading(parsed, f"{line.file}:{line.number}"):
                self._record(parsed, Record(self._value(line), line.file, line.number))
        return parsed

    def spans(self, raw_spans: Iterable[Json], place: str) -> Parsed:
        parsed = Parsed()
        self._add_spans(parsed, raw_spans, place)
        return parsed

    def whole_trace(self, parsed: Parsed, bodies: Iterable[str]) -> None:
        """Add the trial of spans that have waited, and so are already redacted."""
        found = [Span(**from_json(body)) for body in bodies]
        with self._reading(parsed, f"trace {found[0].trace_id}"):
            trial = spans.span_trial(found, "")
            if trial is None:
                parsed.counts["", "not_about_models"] += 1
                return
            group = next(filter(None, (span.attributes.get(_CONVERSATION) for span in found)), None)
            if all(span.parent_id for span in found):
                parsed.counts["", "rootless"] += 1
                trial.trace.metadata["rootless"] = True
            parsed.arrivals.append(
                Arrival.of(_as_traffic(at_price(trial, self._source.price), group))
            )

    def close(self) -> None:
        self._reader.close()

    def _new_reader(self) -> LogReader:
        return LogReader(self._source.format, self._fields, _raise)

    @contextmanager
    def _reading(self, parsed: Parsed, place: str) -> Iterator[None]:
        try:
            with expecting("record"):
                yield
        except RedactionFailed as error:
            parsed.counts["", "redaction_failed"] += 1
            parsed.problems.append(_dropped(place, error))
        except InputError as error:
            parsed.counts["", "unreadable"] += 1
            # The problem may quote the record.
            why = "." if self._redactor else f": {error.problem}"
            parsed.problems.append(f"{place}: could not be read{why}")

    def _value(self, line: Line) -> Any:
        if line.data is None:
            raise InputError(f"it is longer than {LONGEST_LINE >> 20} MiB.")
        text = line.data.decode(self._source.encoding or "utf-8", errors="replace")
        try:
            return from_json(text.lstrip("\0\ufeff"))
        except ValueError:
            raise InputError("it is not JSON. A followed log has one record a line.") from None

    def _record(self, parsed: Parsed, record: Record) -> None:
        value = record.value
        if self._is_wanted("exchanges", value) and proxy.is_exchange(value):
            exchange = [each for _, each in proxy.split_exchange(record)]
            trials = [proxy.read_exchanges(exchange)]
        elif self._is_wanted("spans", value) and _is_spans_alone(value, self._fields):
            self._add_spans(parsed, spans.raw_spans(value), record.place)
            return
        elif not (trials := self._reader.add(record)):
            self._reader.close()  # It would keep the record for an end that never comes.
            self._reader = self._new_reader()
            raise InputError(
                "it is one part of a session, and only whole traces and spans can be followed. "
                "Score this log without --follow."
            )
        named = first_of(value, *_CONVERSATION_KEYS) if isinstance(value, dict) else None
        for trial in trials:
            lost = trial.trace.metadata.get("lost_before")
            if isinstance(lost, int) and 0 < lost < 2**32:
                parsed.counts["", "lost_by_recorder"] += lost
            trial = at_price(trial, self._source.price)
            trial = _as_traffic(trial, self._conversation(trial.case.group or named))
            parsed.arrivals.append(
                Arrival.of(self._redactor.logged_trial(trial) if self._redactor else trial)
            )

    def _is_wanted(self, format: str, value: Any) -> bool:
        is_free = not self._fields.mapping and not jsonl.is_line(value)
        return is_free and self._source.format in ("auto", format)

    def _add_spans(self, parsed: Parsed, raw_spans: Iterable[Json], place: str) -> None:
        for raw in raw_spans:
            with self._reading(parsed, place):
                span = spans.read_span(raw)
                ids = encodable(span.trace_id), encodable(span.span_id)
                try:
                    body = self._body(span)
                except RedactionFailed as error:
                    body = None
                    parsed.problems.append(_dropped(f"trace {span.trace_id}", error))
                parsed.spans.append(SpanRow(*ids, span.parent_id is None, body))

    def _body(self, span: Span) -> str:
        conversation = self._conversation(first_of(span.attributes, *_CONVERSATION_KEYS))
        if self._redactor:
            span = self._redactor.span(span)
        if conversation:
            span = replace(span, attributes={**span.attributes, _CONVERSATION: conversation})
        body = from_json(to_json(span))
        said = {name: redact_data(body[name]) for name in ("name", "attributes", "events", "error")}
        return to_json(body | said)

    def _conversation(self, name: Any) -> str | None:
        """Return a conversation's name, hashed if a redact hook might make all names equal."""
        text = as_text(name)
        return (fingerprint(text) if text and self._redactor else text) or None


def _is_spans_alone(value: Any, fields: Fields) -> bool:
    return spans.holds_spans(value) and not chats.is_chat(value, fields)


def _as_traffic(trial: Trial, conversation: str | None) -> Trial:
    """Return the trial in the one default variant, so that a change of model shows as a change."""
    case, trace = trial.case, trial.trace
    changes: dict[str, Any] = {"group": conversation}
    if trial.variant != DEFAULT_VARIANT:
        changes["metadata"] = {"variant": trial.variant, **case.metadata}
    if is_chat(case.input) and '"blob":' in to_json(case.input):
        changes["input"] = None  # Its images are not in the log. The trace has its words.
    return Trial(case=case.model_copy(update=changes), trace=trace)


def _dropped(place: str, error: RedactionFailed) -> str:
    return f"{place}: dropped, since the redact hook failed: {error}."


def _raise(error: InputError) -> None:
    raise error


class Intake:
    def __init__(
        self,
        monitored: MonitoredRun,
        parser: Parser,
        settings: MonitorSettings,
        logs: Path | None,
        say: Callable[[str], None],
    ) -> None:
        self.parser = parser
        self.arrived = asyncio.Event()
        self._monitored = monitored
        self._settings = settings
        self._say = say
        self._waiting = WaitingSpans(monitored)
        bookmarks = map(Bookmark.from_json, monitored.bookmarks())
        self._tail = Tail(logs, bookmarks, self._warn) if logs else None
        self._minute, self._warnings = 0, 0

    async def run(self) -> None:
        started, tidied = time.time(), 0.0
        while True:
            # Taken before the files are read, so that catching up never counts as silence.
            now = time.time()
            if self._tail:
                await self._read(self._tail)
            silences = {"rooted": self._settings.quiet, "rootless": self._settings.max_wait}
            for state, silence in silences.items():
                if now - started >= silence:  # Nor does the time that we were down.
                    await self._close_silent(state, now - silence)
            if now - tidied > _TIDY_SECONDS:
                with self._monitored.run.writing():
                    self._waiting.forget_old(tidied := now)
            await asyncio.sleep(POLL_SECONDS)

    def commit(
        self, parsed: Parsed, bookmarks: Mapping[str, Bookmark | None] | None = None
    ) -> None:
        with self._monitored.run.writing():
            self._write(parsed)
            for name, bookmark in (bookmarks or {}).items():
                self._monitored.save_bookmark(name, bookmark.to_json() if bookmark else None)

    async def _read(self, tail: Tail) -> None:
        batches = tail.poll()
        # In a thread, since disks and the user's hook may be slow and senders are waiting.
        while batch := await in_thread(partial(next, batches, None)):
            self.commit(await in_thread(partial(self.parser.lines, batch.lines)), batch.bookmarks)

    async def _close_silent(self, state: str, since: float) -> None:
        while keys := self._waiting.silent(state, since, _CLOSED_AT_ONCE):
            with self._monitored.run.writing():
                for key in keys:
                    self.parser.whole_trace(parsed := Parsed(), self._waiting.bodies(key))
                    self._waiting.close(key)
                    self._write(parsed)
            await asyncio.sleep(0)

    def _write(self, parsed: Parsed) -> None:
        if parsed.arrivals:
            self._monitored.add(parsed.arrivals)
            self.arrived.set()
        self._monitored.count(parsed.counts + self._waiting.add(parsed.spans, time.time()))
        for problem in parsed.problems:
            self._warn(problem)

    def _warn(self, problem: str) -> None:
        minute = int(time.monotonic() / 60)
        self._warnings = self._warnings + 1 if minute == self._minute else 1
        self._minute = minute
        if self._warnings <= _WARNINGS_A_MINUTE:
            self._say(problem)
        elif self._warnings == _WARNINGS_A_MINUTE + 1:
            self._say("Further problems in this minute are counted, and not shown.")
