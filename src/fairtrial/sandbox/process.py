"""Run a command, and leave none of its processes behind.

Threads serve the pipes. uvloop would give the command sockets in their place, through which
`/dev/stdin` cannot be opened, and would silently cut an argument at a NUL.
"""

import asyncio
import contextlib
import errno
import os
import re
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import psutil

from fairtrial.core.concurrency import in_thread
from fairtrial.core.credentials import is_credential, is_secret_name, secrets_in
from fairtrial.core.errors import CallFailed, CallTimedOut, InputError, Unavailable
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.secrets import redact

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


VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
# Stored fingerprints rest on this pattern, so it never changes. It decides nothing about hiding.
_NOT_FINGERPRINTED = re.compile(r"(KEY|TOKEN)(?![a-z])|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


def variables_in(text: str, used_by: str) -> dict[str, str]:
    """The value of each variable that the text names. Raises `InputError` for a missing one."""
    values = {name: os.environ.get(name, "").strip() for name in VARIABLE.findall(text)}
    for name, value in values.items():
        if not value:
            raise InputError(f"{used_by} needs the environment variable {name}. Set it.")
    return values


def expand(text: str, used_by: str) -> str:
    values = variables_in(text, used_by)
    return VARIABLE.sub(lambda match: values[match[1]], text)


def is_fingerprinted(name: str) -> bool:
    """Return whether a value of this name is part of a target's fingerprint."""
    return _NOT_FINGERPRINTED.search(name) is None


def without_credentials(written: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that are not credentials, filled in but for variables that are."""

    def fill(match: re.Match[str]) -> str:
        value = os.environ.get(match[1], "").strip()
        return match[0] if is_credential(match[1], value) else value

    filled = {name: VARIABLE.sub(fill, text) for name, text in written.items()}
    return {name: value for name, value in filled.items() if not is_credential(name, value)}


def without_secrets() -> dict[str, None]:
    """Return an `env` for `run_command` that withholds each variable that may hold a secret.

    A proxy's address is passed on even with a password in it, since nothing connects without it.
    """
    return {
        name: None
        for name, value in os.environ.items()
        if is_secret_name(name)
        or (any(secrets_in(name, value)) and not name.upper().endswith("_PROXY"))
    }
