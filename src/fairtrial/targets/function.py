"""Call a user's Python function as a target or a tool, with a timeout."""

import asyncio
import contextlib
import dis
import functools
import inspect
import re
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from fairtrial.core.case import Case
from fairtrial.core.concurrency import in_thread, is_async
from fairtrial.core.errors import (
    CallError,
    CallFailed,
    CallTimedOut,
    InputError,
    Unavailable,
    describe,
)
from fairtrial.core.jsontext import as_text, content_hash, fingerprint, plain
from fairtrial.core.stopwatch import Stopwatch
from fairtrial.core.usercode import code_fingerprint, load_function, name_of, own_copy
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.results import record_result
from fairtrial.targets.settings import FunctionSettings
from fairtrial.targets.target import Target

# uvloop runs a shorter one at once, which would spin.
_SHORTEST_TIMER = 0.001

_LIBRARY_PATHS = (
    str(Path(__file__).parent.parent),
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    "<",
)
# The default `repr`, which is all that is left of an object such as an SDK's stream.
_UNREADABLE = re.compile(r"<(\S+) object at 0x[0-9a-fA-F]+>")


class UserFunction:
    """A function given by name or as itself: a target, or a tool."""

    def __init__(self, given: str | Callable[..., Any], folder: Path) -> None:
        self.function = load_function(given, folder) if isinstance(given, str) else given
        self.name = name_of(self.function)
        context_of = _file_hash if isinstance(given, str) else _closure_values
        self.fingerprint = fingerprint([code_fingerprint(self.function), context_of(self.function)])
        self._is_async = is_async(self.function)

    async def call(self, timeout: float, /, *args: Any, **kwargs: Any) -> "Outcome":
        """Call the function with its own copy of the keyword arguments, and return how it went."""
        kwargs = own_copy(kwargs) if kwargs else kwargs
        call = _Call(functools.partial(self.function, *args, **kwargs), timeout, self._is_async)
        try:
            result, error, seconds = await call.ended
        finally:
            call.abandon()
        if seconds >= timeout:  # Even if it returned: nothing can interrupt one that blocks.
            error = CallTimedOut(f"{self.name} was still running after {timeout:g}s")
        elif error is not None and not isinstance(error, CallError):
            error = self._classify(error)
        return Outcome(result, error, seconds)

    def _classify(self, error: BaseException) -> CallError:
        """Return the error as the function's own failure, or as the outage that caused it."""
        from fairtrial.clients.outages import find_outage

        outage = find_outage(error)
        message = f"{self.name} raised {describe(error)}{_error_location(error)}"
        if outage is None:
            return CallFailed(message)
        because = "" if outage is error else f", because of {describe(outage)}"
        unavailable = Unavailable(message + because)
        unavailable.__cause__ = outage
        return unavailable


class Outcome(NamedTuple):
    """How one call of a user's function went."""

    result: Any
    error: BaseException | None
    seconds: float
    """The call's own time, without what it waited while other calls blocked the loop."""

    def value(self) -> Any:
        """Return the result as plain JSON, or raise the `CallError`."""
        if self.error is not None:
            raise self.error
        return self.result


class _Call:
    """One call, in a task of its own, so that it can be left behind if it ignores cancellation."""

    def __init__(self, call: Callable[[], Any], timeout: float, is_async: bool) -> None:
        self._call = call
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Outcome] = self._loop.create_future()
        self._timer = self._loop.call_later(timeout, self._check_time)
        self._seconds: Callable[[], float] = lambda: 0.0
        """Gives its own time so far. A thread keeps that itself, since the loop may be blocked."""
        self._task = self._loop.create_task(self._run(is_async))

    def abandon(self) -> None:
        self._timer.cancel()
        self._task.cancel()

    def _check_time(self) -> None:
        if (seconds := self._seconds()) < self._timeout:
            left = max(self._timeout - seconds, _SHORTEST_TIMER)
            self._timer = self._loop.call_later(left, self._check_time)
        elif not self.ended.done():
            self.ended.set_result(Outcome(None, None, seconds))

    async def _run(self, is_async: bool) -> None:
        try:
            result, error = (self._call(), None) if is_async else await in_thread(self._in_thread)
            if type(result) is not str:
                if inspect.isawaitable(result) or inspect.isasyncgen(result):
                    stopwatch, before = Stopwatch(), self._seconds()
                    self._seconds = lambda: before + stopwatch.seconds()
                    result = await stopwatch.run(_awaited(result))
                result = plain(result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            result, error = None, raised
        if not self.ended.done():
            self.ended.set_result(Outcome(result, error, self._seconds()))

    def _in_thread(self) -> tuple[Any, BaseException | None]:
        started = perf_counter()
        self._seconds = lambda: perf_counter() - started
        try:
            result = self._call()
            return _joined(list(result)) if inspect.isgenerator(result) else result, None
        except BaseException as raised:
            return None, raised
        finally:
            seconds = perf_counter() - started
            self._seconds = lambda: seconds


async def _awaited(result: Any) -> Any:
    if inspect.isawaitable(result):
        result = await result
    if type(result) is str:
        return result
    if inspect.isasyncgen(result):
        return _joined([chunk async for chunk in result])
    return _joined(list(result)) if inspect.isgenerator(result) else result


def _joined(chunks: list[Any]) -> Any:
    """Join a stream of text into one text. Any other stream stays a list."""
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks


def _error_location(error: BaseException) -> str:
    """Return the innermost line of the user's own code in an error's traceback."""
    lines = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    ours = _LIBRARY_PATHS[0]
    candidates = [line for line in lines if not line[0].startswith(_LIBRARY_PATHS)] or [
        line for line in lines if not line[0].startswith(ours)
    ]
    if not candidates:
        return ""
    file, line = candidates[-1]
    return f" ({Path(file).name}:{line})"


def _file_hash(function: Callable[..., Any]) -> str | None:
    """Return a hash of the function's whole file, since the rest of it shapes the answers too."""
    with contextlib.suppress(OSError, TypeError):
        defined = inspect.unwrap(getattr(function, "func", function))
        file = inspect.getfile(defined if inspect.isroutine(defined) else type(defined))
        return content_hash(Path(file).read_bytes().replace(b"\r\n", b"\n"))
    return None


def _closure_values(function: Callable[..., Any]) -> list[str]:
    """Return the text and numbers that tell apart two functions made from the same source."""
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


def open_function(settings: FunctionSettings, folder: Path) -> Target:
    function = UserFunction(settings.function, folder)
    return Target(
        _FunctionSystem(function, settings),
        fingerprint(["function", function.fingerprint, settings.params]),
        prompts={},
        gives=None,
    )


class _FunctionSystem:
    def __init__(self, function: UserFunction, settings: FunctionSettings) -> None:
        self._function = function
        self._settings = settings
        self._extras = _extra_parameters(function, settings)

    def check(self, case: Case) -> None:
        if case.files and "workspace" not in self._extras:
            raise InputError(
                f"this case has files, which {self._function.name} cannot see. "
                "Give the function a parameter named `workspace`."
            )

    def wants_workspace(self, case: Case) -> bool:
        return "workspace" in self._extras

    async def reply(self, conversation: Conversation) -> None:
        conversation.record_input(conversation.input)
        extras = {name: getattr(conversation, name) for name in self._extras}
        outcome = await self._function.call(
            self._settings.timeout, conversation.asked(), **self._settings.params, **extras
        )
        conversation.spent_ms += outcome.seconds * 1000
        result = outcome.value()
        if isinstance(result, str) and (unread := _UNREADABLE.fullmatch(result)):
            raise CallFailed(
                f"{self._function.name} returned an object with no text to score ({unread[1]}). "
                "Return the answer's text, or a generator of its pieces"
            )
        record_result(conversation, result)


def _extra_parameters(function: UserFunction, settings: FunctionSettings) -> tuple[str, ...]:
    """Return which of `workspace` and `session` the function takes. Raises if it is uncallable."""
    try:
        signature = inspect.signature(function.function)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return ()
    extras = tuple(
        name
        for name, parameter in list(signature.parameters.items())[1:]
        if name in ("workspace", "session")
        and name not in settings.params
        and parameter.default is parameter.empty
    )
    try:
        signature.bind("input", **settings.params, **dict.fromkeys(extras))
    except TypeError as error:
        raise InputError(
            f"{function.name}{signature} cannot be called with a case's input: {error}. "
            "It must take the input first; give any other arguments under `params`."
        ) from None
    return extras
