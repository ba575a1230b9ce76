"""Write finished recordings in the background. The application waits only to fork or to end."""

import atexit
import functools
import itertools
import json
import logging
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from fairtrial.capture.redaction import RedactHook, RedactionFailed, Redactor
from fairtrial.core.case import Trial
from fairtrial.core.jsontext import strict_json
from fairtrial.core.secrets import redacted
from fairtrial.formats.env_files import register_env_file_secrets
from fairtrial.logs.jsonl import trial_line
from fairtrial.store.database import make_folder

CAPACITY = 1000
EXIT_SECONDS = 5.0
# Each system call gives up the interpreter to a busy application, so lines share a write.
_BATCH = 100

MakeLine = Callable[[], dict[str, Any]]

_log = logging.getLogger("fairtrial")


def recorded_line(trial: Trial, hook: RedactHook | None) -> dict[str, Any]:
    """Return the trial's export line, once the hook has seen it and its secrets are hidden."""
    _register_env_secrets_once()
    if hook is not None:
        # Read back first, so that the hook sees an object that JSON cannot hold as its `repr`.
        trial = Redactor(hook).trial(Trial.from_json(trial.to_json()))
    line: dict[str, Any] = json.loads(strict_json(trial_line(redacted(trial))))
    return line


@functools.cache
def _register_env_secrets_once() -> None:
    register_env_file_secrets(Path())


def append_lines(path: Path, texts: Iterable[str]) -> None:
    """Append lines in one write, so processes can share a log. Reopening allows log rotation."""
    make_folder(path.parent)
    data = "".join(f"{text}\n" for text in texts).encode()
    with path.open("a+b", buffering=0) as log:
        if log.seekable() and log.seek(0, os.SEEK_END):
            log.seek(-1, os.SEEK_END)
            if log.read(1) != b"\n":  # A crash or a full disk cut the last line short.
                data = b"\n" + data
        if log.write(data) != len(data):
            raise OSError(f"only part of the lines fitted in {path}")


@dataclass(frozen=True, slots=True)
class RecordingCounts:
    """The numbers of this process's recordings that were written, are waiting or were lost."""

    written: int
    waiting: int
    dropped: int
    """The queue was full."""
    failed: int
    """The log could not be written, or the `redact` hook raised."""


class _Writer:
    def __init__(self) -> None:
        self.preparing = threading.RLock()
        """Held while a line is made, which takes pydantic's locks and those of a hook."""
        self._changed = threading.Condition()
        # Those being written stay at the front until they are done.
        self._queue: deque[tuple[Path, MakeLine]] = deque()
        self._counts: Counter[str] = Counter()
        self._lost: Counter[Path] = Counter()
        self._thread: threading.Thread | None = None

    def submit(self, path: Path, make_line: MakeLine) -> None:
        with self._changed:
            if len(self._queue) < CAPACITY and self._ensure_thread():
                self._queue.append((path, make_line))
                self._changed.notify_all()
                return
        self._count_lost(path, "dropped", "they come faster than they can be written")

    def flush(self, timeout: float) -> RecordingCounts:
        with self._changed:
            self._changed.wait_for(lambda: not self._queue, timeout)
            counts = self._counts
            return RecordingCounts(
                counts["written"], len(self._queue), counts["dropped"], counts["failed"]
            )

    def _ensure_thread(self) -> bool:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="fairtrial-recording", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # No more threads are to be had, or Python is shutting down.
                return False
            self._thread = thread
            _register_process_hooks()
            # A child of multiprocessing ends without `atexit`, but runs these.
            if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
                from multiprocessing.util import Finalize

                Finalize(None, _flush_at_exit, exitpriority=0)
        return True

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                batch = list(itertools.islice(self._queue, _BATCH))
            for path, jobs in itertools.groupby(batch, key=itemgetter(0)):
                self._write(path, [make_line for _, make_line in jobs])
            with self._changed:
                for _ in batch:
                    self._queue.popleft()
                self._changed.notify_all()

    def _write(self, path: Path, makers: list[MakeLine]) -> None:
        lost = self._lost[path]
        texts: list[str] = []
        for make_line in makers:
            try:
                with self.preparing:
                    line = make_line()
                    if lost and not texts:
                        line["trace"]["metadata"]["lost_before"] = lost
                    texts.append(json.dumps(line))
            except RedactionFailed as error:
                self._count_lost(path, "failed", f"the redact hook failed: {error}")
            except BaseException as error:  # Nothing must end this thread.
                # Only its type: the error may quote the very text that was to be hidden.
                self._count_lost(path, "failed", f"preparing one raised {type(error).__name__}")
        if not texts:
            return
        try:
            append_lines(path, texts)
        except (OSError, ValueError) as error:
            self._count_lost(path, "failed", str(error), len(texts))
        else:
            with self._changed:
                self._counts["written"] += len(texts)
                if lost:
                    self._lost[path] -= lost

    def _count_lost(
        self, path: Path, how: Literal["dropped", "failed"], why: str, count: int = 1
    ) -> None:
        with self._changed:
            is_first = not self._counts[how]
            self._counts[how] += count
            self._lost[path] += count
        if is_first:
            _log.warning("Recordings for %s are being lost: %s.", path, why)


_writer = _Writer()


def submit(path: Path, make_line: MakeLine) -> None:
    """Queue a line for the log, or drop and count it. `make_line` runs in the writer's thread."""
    _writer.submit(path, make_line)


def flush_recordings(timeout: float = EXIT_SECONDS) -> RecordingCounts:
    """Wait until finished recordings are in their logs, and return how many were written or lost.

    Args:
        timeout: The most seconds to wait.

    Example:
        >>> fairtrial.flush_recordings(timeout=5).waiting
        0
    """
    return _writer.flush(timeout)


@functools.cache
def _register_process_hooks() -> None:
    atexit.register(_flush_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_reset_in_child)


def _pause() -> None:
    """Wait for the writer before a fork, or a lock that it holds would stay locked in the child."""
    _writer.preparing.acquire(timeout=EXIT_SECONDS)


def _resume() -> None:
    with suppress(RuntimeError):  # The wait ran out.
        _writer.preparing.release()


def _reset_in_child() -> None:
    """Give a forked process a new writer. The queued recordings are the parent's to write."""
    global _writer
    _writer = _Writer()


def _flush_at_exit() -> None:
    counts = flush_recordings()
    if lost := counts.waiting + counts.dropped + counts.failed:
        _log.warning("%d of %d recordings were not written.", lost, lost + counts.written)
