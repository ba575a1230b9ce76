"""Wrap a tool function, so that its calls are steps of whichever recording is open."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast, overload

from fairtrial.core.threads import is_async
from fairtrial.core.usercode import name_of
from fairtrial.recording.calls import ToolCallInFlight, snapshot, wording_of
from fairtrial.recording.recording import F, refuse_generator
from fairtrial.recording.scope import current_scope, new_ids, within


@overload
def record_tool(function: F, /, *, name: str | None = None) -> F: ...


@overload
def record_tool(*, name: str | None = None) -> Callable[[F], F]: ...


def record_tool(function: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Note each call's arguments, result or error, and time. Outside a recording, just call it."""
    if function is None:
        return lambda later: record_tool(later, name=name)
    refuse_generator(function, "Note its call with recording.add_tool_call(...).")
    tool = name or name_of(function)

    @functools.wraps(function)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        with _noting(tool, function, args, kwargs) as results:
            results.append(function(*args, **kwargs))
        return results[0]

    @functools.wraps(function)
    async def recorded_async(*args: Any, **kwargs: Any) -> Any:
        with _noting(tool, function, args, kwargs) as results:
            results.append(await function(*args, **kwargs))
        return results[0]

    return cast(F, recorded_async if is_async(function) else recorded)


@contextmanager
def _noting(
    tool: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[list[Any]]:
    results: list[Any] = []
    scope = current_scope()
    if scope is None:
        yield results
        return
    call = ToolCallInFlight(*new_ids(), tool, _named(function, args, kwargs))
    scope.add(call)
    try:
        with within(replace(scope, tool=call.id)):
            yield results
    except BaseException as error:
        call.end(wording_of(error), is_error=True)
        raise
    call.end(results[0])


def _named(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The arguments by name, as a model would have written them."""
    try:
        signature = inspect.signature(function)
        positional = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):  # The call itself is about to say what is wrong.
        positional = {"args": args} if args else {}
    given = {name: value for name, value in positional.items() if name not in ("self", "cls")}
    return {name: snapshot(value) for name, value in (given | kwargs).items()}
