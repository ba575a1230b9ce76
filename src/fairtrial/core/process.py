"""Run a command, and leave none of its processes behind.

Threads serve the pipes. uvloop would give the command sockets in their place, through which
`/dev/stdin` cannot be opened, and would silently cut an argument at a NUL.
"""

import asyncio
import contextlib
import errno
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fairtrial.core.errors import CallFailed, CallTimedOut, Unavailable
from fairtrial.core.secrets import redact
from fairtrial.core.threads import in_thread

MAX_OUTPUT_BYTES = 64 * 2**20
# How long to wait for the last output once the command has ended.
_DRAIN_SECONDS = 2
_CHUNK_BYTES = 2**16
_STDERR_SHOWN = 2000
# Running out of files, processes or memory says nothing about the command.
_OUR_OWN_LIMITS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)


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
            said = redact(self.stderr.strip())[-_STDERR_SHOWN:]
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
    `CallFailed` if the command cannot start, or `Unavailable` if this machine has no room for it.
    """
    process = start_process(arguments, cwd, env)
    printed = (bytearray(), bytearray())
    waited = []
    try:
        in_thread(lambda: _feed(process.stdin, stdin.encode(errors="replace")))
        waited.append(in_thread(process.wait))
        waited.append(in_thread(lambda: _collect(process, process.stdout, printed[0])))
        waited.append(in_thread(lambda: _collect(process, process.stderr, printed[1])))
        # For its exit and not the end of its output, which a stray child can hold open.
        exited, _ = await asyncio.wait(waited[:1], timeout=timeout)
    finally:
        end_process_tree(process)
        if waited:
            await asyncio.wait(waited, timeout=_DRAIN_SECONDS)

    stopped: CallTimedOut | CallFailed | None = None
    if max(map(len, printed)) > MAX_OUTPUT_BYTES:
        stopped = CallFailed(f"the command printed more than {MAX_OUTPUT_BYTES // 2**20} MiB")
    elif not exited:
        stopped = CallTimedOut(f"the command was still running after {timeout:g}s")
    stdout, stderr = (data[:MAX_OUTPUT_BYTES].decode(errors="replace") for data in printed)
    return Finished(process.returncode, stdout, stderr, stopped)


def start_process(
    arguments: Sequence[str], cwd: Path | None, env: Mapping[str, str | None] | None
) -> "subprocess.Popen[bytes]":
    """A process with three pipes, which leads a group of its own. Raises as `run_command` does."""
    laid = None
    if env:
        laid = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    try:
        return subprocess.Popen(
            arguments,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env=laid,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        kind = Unavailable if getattr(error, "errno", None) in _OUR_OWN_LIMITS else CallFailed
        raise kind(f'the command "{arguments[0]}" could not start: {error}') from None


def end_process_tree(process: "subprocess.Popen[bytes]") -> None:
    """Kill the group that it leads and, while it runs, descendants that left the group."""
    if process.returncode is None:
        import psutil

        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(process.pid)
            for member in (leader, *leader.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    member.kill()
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def chunks_of(pipe: IO[bytes] | None) -> Iterator[bytes]:
    """What arrives, as it arrives, until the pipe's end. It blocks, and then closes the pipe."""
    assert pipe is not None
    with pipe:
        while chunk := os.read(pipe.fileno(), _CHUNK_BYTES):
            yield chunk


def _feed(pipe: IO[bytes] | None, data: bytes) -> None:
    assert pipe is not None
    with contextlib.suppress(OSError), pipe:  # A command need not read its input.
        pipe.write(data)


def _collect(process: "subprocess.Popen[bytes]", pipe: IO[bytes] | None, into: bytearray) -> None:
    for chunk in chunks_of(pipe):
        into += chunk
        if len(into) > MAX_OUTPUT_BYTES:
            end_process_tree(process)
            return
