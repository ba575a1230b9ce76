"""Record the model and tool calls of a block or a function as one trial."""

import functools
import inspect
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, cast, overload

from fairtrial.capture import writer
from fairtrial.capture.calls import ToolCallInFlight, snapshot
from fairtrial.capture.patches import HTTP, RECORDER, listen_to_otel
from fairtrial.capture.redaction import RedactHook
from fairtrial.capture.scope import (
    Capture,
    Scope,
    current_scope,
    error_message,
    new_ids,
    within,
)
from fairtrial.capture.session import listeners
from fairtrial.capture.traces import Captured, failure_of
from fairtrial.capture.writer import recorded_line
from fairtrial.clients.middleware import watching
from fairtrial.core.case import Trial
from fairtrial.core.concurrency import is_async
from fairtrial.core.errors import InputError
from fairtrial.core.trace import Failure, Trace
from fairtrial.core.usercode import name_of
from fairtrial.logs.trials import logged_trial
from fairtrial.store.database import store_path

LOG_NAME = "recordings.jsonl"

F = TypeVar("F", bound=Callable[..., Any])


def record(
    *,
    tool: str | None = None,
    scenario: str | None = None,
    variant: str | None = None,
    intent: Any = None,
    setup_context: str | None = None,
    reference: Any = None,
    to: str | os.PathLike[str] | Literal[False] | None = None,
    redact: RedactHook | None = None,
    tracer_provider: Any = None,
    capture: bool = True,
) -> "Recording":
    """Record the model and tool calls of a `with` or `async with` block, or of a function.

    Args:
        tool: The feature of your application that is at work.
        scenario: The situation being tried. The tool and the scenario together name the case.
        variant: The variant's name. By default, the first model that is called.
        intent: What the user wants: the case's input. By default, the first user message.
        setup_context: What a judge should know of the situation.
        reference: The right answer, if it is known.
        to: The log: by default `recordings.jsonl` beside the store. `False` writes none.
        redact: A function that takes each text before it is written, and returns a replacement.
        tracer_provider: An OpenTelemetry provider to listen to, besides the global one.
        capture: Whether to watch the requests that SDKs send to models.

    Example:
        >>> with fairtrial.record(tool="support", intent="Where is my order?") as recording:
        ...     recording.set_answer("It ships today.")
        >>> recording.trace.answer
        'It ships today.'
    """
    if tracer_provider is not None and not hasattr(tracer_provider, "add_span_processor"):
        raise InputError(
            f"a {type(tracer_provider).__name__} takes no span processor. "
            "Pass an opentelemetry.sdk.trace.TracerProvider as tracer_provider."
        )
    if redact is not None and (not callable(redact) or is_async(redact)):
        raise InputError("`redact` is a plain function from text to text. Pass one.")
    if not (to is None or to is False or isinstance(to, str | os.PathLike)):
        raise InputError("`to` is the path of a log. Pass one, or False to write none.")
    labels = tool, scenario, variant, intent, setup_context, reference
    return Recording(*labels, to, redact, tracer_provider, capture)


def current_recording() -> "Recording | None":
    """Return the innermost recording around the caller, or `None` outside any recording.

    Example:
        >>> with fairtrial.record(tool="search", to=False):
        ...     fairtrial.current_recording().tool
        'search'
    """
    scope = current_scope()
    return scope.recording if scope else None


@dataclass(eq=False, repr=False)
class Recording:
    """A recording made by `record`. Labels such as `intent` can be assigned until it ends."""

    tool: str | None = None
    scenario: str | None = None
    variant: str | None = None
    intent: Any = None
    setup_context: str | None = None
    reference: Any = None
    _to: str | os.PathLike[str] | Literal[False] | None = None
    _redact: RedactHook | None = None
    _provider: Any = None
    _sees_http: bool = True

    _output: dict[str, Any] = field(default_factory=dict, init=False)
    _capture: Capture = field(default_factory=Capture, init=False)
    _stack: ExitStack = field(default_factory=ExitStack, init=False)
    _scope: Scope | None = field(default=None, init=False)
    _start_ns: int = field(default=0, init=False)
    _path: Path | None = field(default=None, init=False)
    _make_trial: Callable[[], Trial] | None = field(default=None, init=False)

    def set_answer(self, answer: Any, **output: Any) -> None:
        """Set the answer that the user got, where that is not the model's last reply.

        Args:
            answer: The answer to score.
            output: More values for metrics to read, such as `contexts`.

        Example:
            >>> with fairtrial.record(intent="Capital of France?", to=False) as recording:
            ...     recording.set_answer("Paris", contexts=["Paris is the capital."])
        """
        self._output = {name: snapshot(value) for name, value in output.items()}
        self._output["answer"] = snapshot(answer)

    def add_tool_call(
        self, name: str, arguments: Any = None, result: Any = None, *, is_error: bool = False
    ) -> None:
        """Add a tool call that has just been made. This is safe to call from any thread.

        Args:
            name: The tool's name.
            arguments: The arguments that the tool was given.
            result: What the tool returned, or its error message.
            is_error: Whether the call failed.

        Example:
            >>> with fairtrial.record(to=False) as recording:
            ...     recording.add_tool_call("weather", {"city": "Oslo"}, "rain")
        """
        call = ToolCallInFlight(*new_ids(), str(name), snapshot(arguments))
        call.end(result, is_error=is_error)
        here = current_scope()
        if scope := here if here and here.recording is self else self._scope:
            scope.add(call)

    @property
    def trial(self) -> Trial:
        """Return the finished recording as a trial, before any redaction."""
        if self._make_trial is None:
            raise InputError("this recording has not ended. Read it after its `with` block.")
        return self._make_trial()

    @property
    def trace(self) -> Trace:
        """Return the finished recording's trace, before any redaction."""
        return self.trial.trace

    def __enter__(self) -> Self:
        if self._scope is not None:
            raise InputError("this recording was already used. Call record() for each block.")
        outer = current_scope()
        self._scope = Scope(
            (*outer.captures, self._capture) if outer else (self._capture,),
            recording=self,
            tool=outer.tool if outer else None,
            trial=outer.trial if outer else None,
        )
        self._capture.sees_http = self._sees_http
        if self._sees_http:
            with _log_errors():
                self._stack.enter_context(HTTP)
        with _log_errors():
            listen_to_otel(self._provider)
        with _log_errors():  # Now, since the block may change the working folder.
            self._path = _log_path(self._to)
        if listeners and not (outer and outer.recording):
            listeners[-1](self)
        self._stack.enter_context(within(self._scope))
        self._stack.enter_context(watching(RECORDER))
        self._start_ns = time.time_ns()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stack.close()
        self._end(failure_of(error))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        """Decorate a function to record each call. Its result is the answer, unless one is set."""
        refuse_generator(function, "Put `with record(...)` around the loop that reads it.")

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            with replace(self) as recording:
                return recording._returned(function(*args, **kwargs))

        @functools.wraps(function)
        async def recorded_async(*args: Any, **kwargs: Any) -> Any:
            with replace(self) as recording:
                return recording._returned(await function(*args, **kwargs))

        return cast(F, recorded_async if is_async(function) else recorded)

    def _returned(self, result: Any) -> Any:
        if result is not None and not self._output:
            value = snapshot(result)
            whole = isinstance(value, dict) and "answer" in value
            self._output = value if whole else {"answer": value}
        return result

    def _end(self, failure: Failure | None) -> None:
        """Copy whatever could still change, and queue the line. The trace is built lazily."""
        if not self._capture.is_open:
            return
        self._capture.is_open = False
        times = self._start_ns, time.time_ns()
        captured = Captured((), (), *times)
        with _log_errors():
            captured = Captured.of(self._capture.calls.copy(), *times)
        self._capture.calls.clear()
        labels = replace(self, intent=snapshot(self.intent), reference=snapshot(self.reference))
        output = self._output
        self._make_trial = make = functools.cache(lambda: _trial(labels, captured, output, failure))
        if self._path:
            writer.submit(self._path, lambda: recorded_line(make(), labels._redact))


def refuse_generator(function: Callable[..., Any], fix: str) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(f"{function.__name__} is a generator, which returns before it runs. {fix}")


def _trial(
    labels: Recording, captured: Captured, output: dict[str, Any], failure: Failure | None
) -> Trial:
    trace = captured.trace(labels.intent, output, failure)
    names = {"tool": labels.tool, "scenario": labels.scenario}
    names = {key: str(name) for key, name in names.items() if name is not None}
    trial = logged_trial(
        trace,
        "a recording",
        variant=snapshot(labels.variant) or captured.model(trace),
        input=labels.intent,
        reference=labels.reference,
        fields={"setup_context": labels.setup_context} if labels.setup_context else {},
        metadata=names,
    )
    # With no scenario, it keeps the id made from its input, so the same question pairs up.
    case_id = "_".join(filter(None, [names.get("tool"), names.get("scenario") or trial.case.id]))
    return trial.model_copy(update={"case": trial.case.model_copy(update={"id": case_id})})


def _log_path(to: str | os.PathLike[str] | Literal[False] | None) -> Path | None:
    if to is False:
        return None
    path = store_path().parent / LOG_NAME if to is None else Path(to).expanduser().absolute()
    return path / LOG_NAME if path.is_dir() else path


@contextmanager
def _log_errors() -> Iterator[None]:
    """Log any error in the recording code, so that the application is never affected."""
    try:
        yield
    except Exception:
        logging.getLogger("fairtrial").exception("Part of a recording was lost.")


@overload
def record_tool(function: F, /, *, name: str | None = None) -> F: ...


@overload
def record_tool(*, name: str | None = None) -> Callable[[F], F]: ...


def record_tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Decorate a tool so that a recording gets each call's arguments, result and time.

    Args:
        function: The tool, plain or async. Outside a recording it is simply called.
        name: The tool's name in the trace. By default, the function's name.

    Example:
        >>> size = fairtrial.record_tool(len, name="size")
        >>> with fairtrial.record(to=False) as recording:
        ...     size("four")
        4
        >>> recording.trace.tool_calls[0].name
        'size'
    """
    if function is None:
        return lambda later: record_tool(later, name=name)
    refuse_generator(function, "Note its call with recording.add_tool_call(...).")
    tool = name or name_of(function)

    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        with _recording_call(tool, function, args, kwargs) as results:
            results.append(function(*args, **kwargs))
        return results[0]

    @functools.wraps(function)
    async def recorded_async(*args: Any, **kwargs: Any) -> Any:
        with _recording_call(tool, function, args, kwargs) as results:
            results.append(await function(*args, **kwargs))
        return results[0]

    return cast(F, recorded_async if is_async(function) else recorded)


@contextmanager
def _recording_call(
    tool: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[list[Any]]:
    results: list[Any] = []
    scope = current_scope()
    if scope is None:
        yield results
        return
    call = ToolCallInFlight(*new_ids(), tool, _named_arguments(function, args, kwargs))
    scope.add(call)
    try:
        with within(replace(scope, tool=call.id)):
            yield results
    except BaseException as error:
        call.end(error_message(error), is_error=True)
        raise
    call.end(results[0])


def _named_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Return a call's arguments by name, as a model would have written them."""
    try:
        signature = inspect.signature(function)
        positional = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):  # The call itself is about to say what is wrong.
        positional = {"args": args} if args else {}
    given = {name: value for name, value in positional.items() if name not in ("self", "cls")}
    return {name: snapshot(value) for name, value in (given | kwargs).items()}
