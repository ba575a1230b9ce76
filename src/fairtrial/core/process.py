"""Run a command, and leave none of its processes behind."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from fairtrial.core.errors import CallFailed, CallTimedOut

MAX_OUTPUT_BYTES = 64 * 2**20
# How long to wait for the last output once the command has ended.
_DRAIN_SECONDS = 2
_STDERR_SHOWN = 2000


@dataclass(frozen=True, slots=True)
class Finished:
    """What a command printed. `stopped` is set if we had to end it, and says why."""

    exit_code: int | None
    stdout: str
    stderr: str
    stopped: CallTimedOut | CallFailed | None = None

    def check(self) -> None:
        """Raise unless the command ended by itself, with status 0."""
        if self.stopped:
            raise self.stopped
        if self.exit_code != 0:
            said = self.stderr.strip()[-_STDERR_SHOWN:]
            raise CallFailed(f"the command exited with {self.exit_code}: {said}".removesuffix(": "))


async def run_command(
    arguments: Sequence[str],
    *,
    timeout: float,
    stdin: str = "",
    cwd: Path | None = None,
    env: Mapping[str, str | None] | None = None,
) -> Finished:
    """Run it with no shell. However it ends, or is cancelled, its whole process tree is ended.

    `env` is laid over our own environment, where `None` takes a variable away. Raises
    `CallFailed` if the command cannot start.
    """
    try:
        transport, output = await asyncio.get_running_loop().subprocess_exec(
            _Output,
            *arguments,
            stdin=subprocess.PIPE,
            cwd=cwd,
            env=environment_with(env) if env else None,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise CallFailed(f'the command "{arguments[0]}" could not start: {error}') from None

    stopped: CallTimedOut | CallFailed | None = None
    with contextlib.closing(transport):
        try:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            if not pipe.is_closing():
                pipe.write(stdin.encode(errors="replace"))
                pipe.close()
            await asyncio.wait_for(output.over.wait(), timeout)
        except TimeoutError:
            stopped = CallTimedOut(f"the command was still running after {timeout:g}s")
        finally:
            end_process_tree(transport.get_pid(), running=transport.get_returncode() is None)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(output.closed.wait(), _DRAIN_SECONDS)
    if output.flooded:
        stopped = CallFailed(f"the command printed more than {MAX_OUTPUT_BYTES // 2**20} MiB")
    stdout, stderr = (output.printed[fd].decode(errors="replace") for fd in (1, 2))
    return Finished(transport.get_returncode(), stdout, stderr, stopped)


def environment_with(changes: Mapping[str, str | None]) -> dict[str, str]:
    """Our own environment with these changes, where `None` takes a variable away."""
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}


def end_process_tree(pid: int, *, running: bool = True) -> None:
    """Kill the group that `pid` leads and, while it runs, descendants that left the group."""
    if running:
        import psutil

        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(pid)
            for process in (*leader.children(recursive=True), leader):
                with contextlib.suppress(psutil.Error):
                    process.kill()
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


class _Output(asyncio.SubprocessProtocol):
    """Tells a command's exit from the closing of its pipes, which a stray child can hold open."""

    def __init__(self) -> None:
        self.printed = {1: bytearray(), 2: bytearray()}
        self.flooded = False
        self.over = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.printed[fd]) + len(data) > MAX_OUTPUT_BYTES:
            self.flooded = True
            self.over.set()
        elif not self.flooded:
            self.printed[fd] += data

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
