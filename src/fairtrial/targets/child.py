"""A long-lived child process that exchanges lines of JSON with us."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from fairtrial.core.errors import CallFailed
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.process import MAX_OUTPUT_BYTES, end_process_tree, environment_with

_MAX_STRAY_LINES = 10_000
_STDERR_KEPT = 2000
_GRACE_SECONDS = 1


class Child:
    """The protocols' own libraries end only the process that they started; this ends its tree."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._stderr = b""
        self._draining = asyncio.create_task(self._drain_stderr())
        self._bytes = 0
        self._stray_lines = 0
        self._problem: str | None = None
        self._closed = False

    @classmethod
    async def start(
        cls, arguments: Sequence[str], cwd: Path, env: Mapping[str, str | None]
    ) -> Self:
        try:
            process = await asyncio.create_subprocess_exec(
                *arguments,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=cwd,
                env=environment_with(env),
                start_new_session=True,
                limit=MAX_OUTPUT_BYTES,
            )
        except (OSError, ValueError) as error:
            raise CallFailed(f'"{arguments[0]}" could not start: {error}') from None
        return cls(process)

    async def send(self, message: dict[str, Any]) -> None:
        """Raises `ConnectionError` once the child has gone."""
        stdin = self._process.stdin
        if stdin is None or stdin.is_closing():
            raise ConnectionError("the process has ended")
        stdin.write(to_json(message).encode() + b"\n")
        await stdin.drain()

    async def receive(self) -> dict[str, Any] | None:
        """Its next message; `None` when it has ended, or has printed too much."""
        assert self._process.stdout is not None
        while self._problem is None:
            await asyncio.sleep(0)  # A full buffer must not keep timers from firing.
            try:
                line = await self._process.stdout.readline()
            except ValueError:
                self._bytes, line = MAX_OUTPUT_BYTES, b"\n"
            if not line:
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

    async def why_it_ended(self) -> str:
        """Words that follow its name, such as `exited with 1: ...`."""
        if self._problem is not None:
            return self._problem
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _GRACE_SECONDS)
        code = self._process.returncode
        ended = "stopped answering" if code is None else f"exited with {code}"
        return f"{ended}: {self._stderr.decode(errors='replace').strip()}".removesuffix(": ")

    async def close(self) -> None:
        """Give it a moment to end by itself, and then end all that it started."""
        if self._closed:
            return
        self._closed = True
        process, descendants = self._process, []
        if process.returncode is None:
            with contextlib.suppress(psutil.Error):  # Once it has gone, they cannot be found.
                descendants = psutil.Process(process.pid).children(recursive=True)
        try:
            if process.stdin is not None:
                process.stdin.close()
            if self._problem is None:
                await self.why_it_ended()
        finally:
            end_process_tree(process.pid, running=process.returncode is None)
            for descendant in descendants:
                with contextlib.suppress(psutil.Error):
                    descendant.kill()
            await self._release_pipes()

    async def _release_pipes(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _GRACE_SECONDS)
        self._draining.cancel()
        # A stream that nobody reads to its end stays open, and `Process` has no `close`.
        self._process._transport.close()  # type: ignore[attr-defined]

    async def _drain_stderr(self) -> None:
        assert self._process.stderr is not None
        while chunk := await self._process.stderr.read(2**16):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]
