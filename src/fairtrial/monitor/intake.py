"""Commit what arrives: each batch with the bookmarks that it moved, and each trace once whole."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from fairtrial.core.monitor import MonitorSettings
from fairtrial.core.threads import in_thread
from fairtrial.monitor.parsing import Haul, Parser
from fairtrial.monitor.tail import Bookmark, Tail
from fairtrial.monitor.waiting import WaitingSpans
from fairtrial.store.following import GrowingRun

POLL_SECONDS = 0.2

_CLOSED_AT_ONCE = 100
_TIDY_SECONDS = 3600
_WARNINGS_A_MINUTE = 20


class Intake:
    def __init__(
        self,
        growing: GrowingRun,
        parser: Parser,
        settings: MonitorSettings,
        logs: Path | None,
        say: Callable[[str], None],
    ) -> None:
        self.parser = parser
        self.arrived = asyncio.Event()
        self._growing = growing
        self._settings = settings
        self._say = say
        self._waiting = WaitingSpans(growing)
        bookmarks = map(Bookmark.from_json, growing.bookmarks())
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
                with self._growing.writing():
                    self._waiting.forget_old(tidied := now)
            await asyncio.sleep(POLL_SECONDS)

    def commit(self, haul: Haul, bookmarks: Mapping[str, Bookmark | None] | None = None) -> None:
        with self._growing.writing():
            self._write(haul)
            for name, bookmark in (bookmarks or {}).items():
                self._growing.keep_bookmark(name, bookmark.to_json() if bookmark else None)

    async def _read(self, tail: Tail) -> None:
        batches = tail.poll()
        # In a thread, since disks and the user's hook may be slow and senders are waiting.
        while batch := await in_thread(partial(next, batches, None)):
            self.commit(await in_thread(partial(self.parser.lines, batch.lines)), batch.bookmarks)

    async def _close_silent(self, state: str, since: float) -> None:
        while keys := self._waiting.silent(state, since, _CLOSED_AT_ONCE):
            with self._growing.writing():
                for key in keys:
                    self.parser.whole_trace(haul := Haul(), self._waiting.bodies(key))
                    self._waiting.close(key)
                    self._write(haul)
            await asyncio.sleep(0)

    def _write(self, haul: Haul) -> None:
        if haul.arrivals:
            self._growing.add(haul.arrivals)
            self.arrived.set()
        self._growing.count(haul.counts + self._waiting.add(haul.spans, time.time()))
        for problem in haul.problems:
            self._warn(problem)

    def _warn(self, problem: str) -> None:
        minute = int(time.monotonic() / 60)
        self._warnings = self._warnings + 1 if minute == self._minute else 1
        self._minute = minute
        if self._warnings <= _WARNINGS_A_MINUTE:
            self._say(problem)
        elif self._warnings == _WARNINGS_A_MINUTE + 1:
            self._say("Further problems in this minute are counted, and not shown.")
