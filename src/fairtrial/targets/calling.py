"""Call a user's function so that nothing it does can end the run."""

import asyncio
import contextlib
import dis
import functools
import inspect
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairtrial.core.errors import CallFailed, CallTimedOut, Unavailable, describe
from fairtrial.core.jsontext import as_text, content_hash, fingerprint
from fairtrial.core.source import code_fingerprint
from fairtrial.core.threads import in_thread, is_async
from fairtrial.core.usercode import load_function, name_of
from fairtrial.targets.results import plain

_Outcome = tuple[Any, BaseException | None]

_NOT_THE_USERS = (
    str(Path(__file__).parent.parent),
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    "<",
)


class UserFunction:
    """A function given by name or as itself: a target, or a tool."""

    def __init__(self, given: str | Callable[..., Any], folder: Path) -> None:
        self.function = load_function(given, folder) if isinstance(given, str) else given
        self.name = name_of(self.function)
        self.fingerprint = fingerprint(
            [
                code_fingerprint(self.function),
                _file_hash(self.function) if isinstance(given, str) else _captured(self.function),
            ]
        )
        self._is_async = is_async(self.function)

    async def call(self, timeout: float, /, *args: Any, **kwargs: Any) -> Any:
        """Its result as plain JSON. Raises `CallFailed`, `CallTimedOut` or `Unavailable`."""
        # In a task of its own, it can be left behind even if it ignores being cancelled.
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[_Outcome] = loop.create_future()
        call = functools.partial(self.function, *args, **kwargs)
        task = loop.create_task(self._settle(ended, call))
        timer = loop.call_later(timeout, self._time_out, ended, timeout)
        try:
            result, error = await ended
        finally:
            timer.cancel()
            task.cancel()
        if error is None:
            return result
        if isinstance(error, Unavailable | CallTimedOut | CallFailed):
            raise error
        raise CallFailed(f"{self.name} raised {describe(error)}{_where(error)}")

    def _time_out(self, ended: "asyncio.Future[_Outcome]", timeout: float) -> None:
        if not ended.done():
            error = CallTimedOut(f"{self.name} was still running after {timeout:g}s")
            ended.set_result((None, error))

    async def _settle(self, ended: "asyncio.Future[_Outcome]", call: Callable[[], Any]) -> None:
        try:
            result, error = (call(), None) if self._is_async else await in_thread(_guarded(call))
            if inspect.isawaitable(result):
                result = await result
            if type(result) is not str:
                if inspect.isasyncgen(result):
                    result = _joined([chunk async for chunk in result])
                result = plain(result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            result, error = None, raised
        if not ended.done():
            ended.set_result((result, error))


def _guarded(call: Callable[[], Any]) -> Callable[[], _Outcome]:
    def outcome() -> _Outcome:
        try:
            result = call()
            return _joined(list(result)) if inspect.isgenerator(result) else result, None
        except BaseException as raised:
            return None, raised

    return outcome


def _joined(chunks: list[Any]) -> Any:
    """A stream of text is one text."""
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks


def _where(error: BaseException) -> str:
    """The innermost line of the user's own code, since a library's says little."""
    lines = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    ours = _NOT_THE_USERS[0]
    candidates = [line for line in lines if not line[0].startswith(_NOT_THE_USERS)] or [
        line for line in lines if not line[0].startswith(ours)
    ]
    if not candidates:
        return ""
    file, line = candidates[-1]
    return f" ({Path(file).name}:{line})"


def _file_hash(function: Callable[..., Any]) -> str | None:
    """Of the whole file, since its other functions and constants shape the answers too."""
    with contextlib.suppress(OSError, TypeError):
        defined = inspect.unwrap(getattr(function, "func", function))
        file = inspect.getfile(defined if inspect.isroutine(defined) else type(defined))
        return content_hash(Path(file).read_bytes().replace(b"\r\n", b"\n"))
    return None


def _captured(function: Callable[..., Any]) -> list[str]:
    """The text and numbers that tell apart two functions made from the same source."""
    if not inspect.isfunction(function):
        return []
    code = function.__code__
    counters = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in counters:
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                values.append(cell.cell_contents)
    return [as_text(value) for value in values if type(value) in (str, int, float)]
