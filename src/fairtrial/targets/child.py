"""A long-lived child process that exchanges lines of JSON with us."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

import psutil

from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.process import MAX_OUTPUT_BYTES, chunks_of, end_process_tree, start_process
from fairtrial.core.threads import in_thread

_MAX_STRAY_LINES = 10_000
_STDERR_KEPT = 2000
_GRACE_SECONDS = 1


class Child:
    """The protocols' own libraries end only the process that they started; this ends its tree.

    Making one starts the process, or raises `CallFailed`.
    """

    def __init__(self, arguments: Sequence[str], cwd: Path, env: Mapping[str, str | None]) -> None:
        self._process = start_process(arguments, cwd, env)
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._stdout = cast(IO[bytes], self._process.stdout)
        self._sending = asyncio.Lock()
        self._stderr = b""
        self._bytes = 0
        self._stray_lines = 0
        self._problem: str | None = None
        self._endings = (in_thread(self._process.wait), in_thread(self._drain_stderr))

    async def send(self, message: dict[str, Any]) -> None:
        """Raises `ConnectionError` once the child has gone."""
        async with self._sending:
            await in_thread(lambda: self._write(to_json(message).encode() + b"\n"))

    async def receive(self) -> dict[str, Any] | None:
        """Its next message; `None` when it has ended, or has printed too much."""
        message: dict[str, Any] | None = await in_thread(self._read)
        return message

    async def why_it_ended(self) -> str:
        """Words that follow its name, such as `exited with 1: ...`."""
        if self._problem is not None:
            return self._problem
        await asyncio.wait(self._endings, timeout=_GRACE_SECONDS)
        code = self._process.returncode
        ended = "stopped answering" if code is None else f"exited with {code}"
        return f"{ended}: {self._stderr.decode(errors='replace').strip()}".removesuffix(": ")

    async def close(self) -> None:
        """Give it a moment to end by itself, and then end all that it started."""
        descendants = []
        if self._process.returncode is None:
            with contextlib.suppress(psutil.Error):  # Once it has gone, they cannot be found.
                descendants = psutil.Process(self._process.pid).children(recursive=True)
        try:
            _close_soon(self._stdin)
            await asyncio.wait(self._endings[:1], timeout=_GRACE_SECONDS)
        finally:
            end_process_tree(self._process)
            for descendant in descendants:
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
            _close_soon(self._stdout)
        await asyncio.wait(self._endings, timeout=_GRACE_SECONDS)

    def _write(self, line: bytes) -> None:
        try:
            self._stdin.write(line)
            self._stdin.flush()
        except (OSError, ValueError):
            raise ConnectionError("the process has ended") from None

    def _read(self) -> dict[str, Any] | None:
        while self._problem is None and not self._stdout.closed:
            if not (line := self._stdout.readline(MAX_OUTPUT_BYTES + 1)):
                break
            self._bytes += len(line)
            if self._bytes > MAX_OUTPUT_BYTES:
                self._problem = f"printed more than {MAX_OUTPUT_BYTES // 2**20} MiB"
                break
            with contextlib.suppress(ValueError):
                if isinstance(message := from_json(line), dict) and "jsonrpc" in message:
                    return message
            self._stray_lines += 1
            if self._stray_lines > _MAX_STRAY_LINES:
                self._problem = f"printed more than {_MAX_STRAY_LINES:,} lines that are no messages"
        return None

    def _drain_stderr(self) -> None:
        for chunk in chunks_of(self._process.stderr):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]


def _close_soon(pipe: IO[bytes]) -> None:
    """In a thread, since closing waits for any read or write that is under way."""

    def close() -> None:
        with contextlib.suppress(OSError):
            pipe.close()

    in_thread(close)
