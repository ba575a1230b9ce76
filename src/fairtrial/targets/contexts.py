"""Record the calls of an app's retriever during a trial, and give its results to the metrics.

An app may hold its retriever under any name, in a closure, or inside a framework's tool. So the
function itself is changed: while a trial runs, its code is a relay that calls a copy of it.
"""

import functools
import gc
import inspect
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, cast

from fairtrial.capture.patches import THREADS, follow
from fairtrial.core.errors import InputError, describe
from fairtrial.core.jsontext import fingerprint, plain, to_json
from fairtrial.core.trace import Note
from fairtrial.core.usercode import code_fingerprint, file_of, load_object
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.documents import Document, documents_in, keys_for_metrics

_LONGEST_ARGUMENT = 2000
_NOT_CALLED = Note(
    flag="retriever_not_called",
    message="the function that `contexts` names was not called, so there are no contexts. "
    "If the app did search, name the function that it calls",
)
_RELAY = "the relay"
# The relay has the same kind as the function, since frameworks ask a function which kind it is.
_RELAY_SOURCES = {
    inspect.CO_COROUTINE: "async def relay(*a, **k):\n  {0}; return await {1!r}.run(a, k)",
    inspect.CO_GENERATOR: "def relay(*a, **k):\n  {0}; return (yield from {1!r}.run(a, k))",
    inspect.CO_ASYNC_GENERATOR: (
        "async def relay(*a, **k):\n  {0}\n  async for each in {1!r}.run(a, k): yield each"
    ),
    0: "def relay(*a, **k):\n  {0}; return {1!r}.run(a, k)",
}


@dataclass(slots=True)
class _Retrieval:
    """One call of the retriever."""

    arguments: dict[str, Any]
    started: float = field(default_factory=perf_counter)
    ended: float | None = None
    documents: list[Document] = field(default_factory=list)
    error: str | None = None
    is_unread: bool = False


@dataclass(slots=True)
class _Trial:
    retriever: "Retriever"
    retrievals: list[_Retrieval] | None
    """`None` inside the retriever, whose calls to itself are no retrievals of their own."""
    is_over: bool = False


_TRIAL: ContextVar[_Trial | None] = ContextVar("fairtrial_retrievals", default=None)
follow(_TRIAL)

_lock = threading.RLock()


class Retriever:
    """The function that a target's `contexts` names."""

    __slots__ = ("_relay", "fingerprint", "function", "owner")  # So that `_rebind` passes it by.

    def __init__(self, given: str | Callable[..., Any], folder: Path) -> None:
        found = load_object(given, folder) if isinstance(given, str) else given
        self.function, self.owner = _function_in(found, given, folder)
        self.fingerprint = fingerprint(
            given if isinstance(given, str) else code_fingerprint(self.function)
        )
        self._relay = _Relay(self.function)

    @contextmanager
    def recording(self, conversation: Conversation) -> Iterator[None]:
        """Record the calls made in this block, and add their results to the turn's output."""
        retrievals: list[_Retrieval] = []
        token = _TRIAL.set(trial := _Trial(self, retrievals))
        try:
            with THREADS, self._relay.installed() as relay:
                strays = relay.strays
                try:
                    yield
                finally:
                    # A call that belongs to no trial may have been this one's.
                    if retrievals or relay.strays == strays:
                        conversation.output = conversation.output | _output_of(list(retrievals))
                _note_if_never_called(conversation)
        finally:
            trial.is_over = True
            _TRIAL.reset(token)


def _note_if_never_called(conversation: Conversation) -> None:
    """Flag a trial for as long as none of its turns has called the retriever."""
    outputs = (*conversation.earlier_outputs, conversation.output)
    notes = [note for note in conversation.trace.notes if note != _NOT_CALLED]
    is_called = any(output.get("retrievals") != [] for output in outputs)
    conversation.trace.notes = notes if is_called else [*notes, _NOT_CALLED]


def _output_of(retrievals: list[_Retrieval]) -> dict[str, Any]:
    calls = [
        {
            "arguments": each.arguments,
            "results": len(each.documents),
            "duration_ms": round(((each.ended or perf_counter()) - each.started) * 1000, 3),
        }
        | ({"error": each.error} if each.error else {})
        for each in retrievals
    ]
    output: dict[str, Any] = {"retrievals": calls}
    if calls:
        output["search_ms"] = round(sum(cast(float, call["duration_ms"]) for call in calls), 3)
    if not any(each.is_unread for each in retrievals):
        output |= keys_for_metrics([found for each in retrievals for found in each.documents])
    return output


def _function_in(found: Any, given: Any, folder: Path) -> tuple[Any, object | None]:
    """Return the function to watch and, if only its calls on one object count, that object."""
    while isinstance(found, functools.partial):
        found = found.func
    if isinstance(found, MethodType):
        return found.__func__, found.__self__
    if isinstance(found, FunctionType) or hasattr(found, "cache_info"):
        return found, None
    if isinstance(given, str) and not isinstance(found, type):
        # A framework's decorator has put its tool in the place of the function of this name.
        place = (file_of(given, folder), given.rpartition(":")[2])
        modules = (getattr(each, "__dict__", {}) for each in list(sys.modules.values()))
        scopes = [each for each in modules if each.get("__file__") == place[0]]
        for each in gc.get_referrers(*scopes):
            if type(each) is FunctionType and each.__code__.co_qualname == place[1]:
                return each, None
    if isinstance(method := inspect.getattr_static(type(found), "__call__", None), FunctionType):
        return method, found
    name = given if isinstance(given, str) else "`contexts`"
    raise InputError(
        f'"{name}" is a {type(found).__name__}, whose calls cannot be recorded. Name a function or '
        "a method that is written in Python, as in retriever.py:store.search."
    )


class _Relay:
    """Stands in for a function while any trial watches it, and records the trial's calls."""

    _installed: dict[int, "_Relay"] = {}  # noqa: RUF012 (it is shared on purpose)

    def __init__(self, function: Any) -> None:
        self.strays = 0
        """How many calls came from no trial that watches this function."""
        self._function = self._call = function
        self._users = 0
        self._signature = inspect.signature(function)
        self._undo: list[Callable[[], None]] = []
        if isinstance(function, FunctionType):
            with _lock:
                other = self._installed.get(id(function))
                self._call = other._call if other else _copy_of(function)
            self._code = _relay_code(self._call.__code__, self)
        else:
            holders = (each for each in gc.get_referrers(function) if each is not self)
            self._holders = [_class_of(each) or each for each in holders if each is not vars(self)]

    @contextmanager
    def installed(self) -> Iterator["_Relay"]:
        """Give the function's one relay, which is another's if two variants watch the function."""
        with _lock:
            relay = self._installed.setdefault(id(self._function), self)
            if not relay._users:
                relay._install()
            relay._users += 1
        try:
            yield relay
        finally:
            with _lock:
                relay._users -= 1
                if not relay._users:
                    del self._installed[id(self._function)]
                    while relay._undo:
                        relay._undo.pop()()

    def _install(self) -> None:
        function = self._function
        if not isinstance(function, FunctionType):
            self._rebind()
            return
        if "__wrapped__" not in vars(function):  # It keeps `inspect.signature` true.
            vars(function)["__wrapped__"] = self._call
            self._undo.append(functools.partial(delattr, function, "__wrapped__"))
        self._undo.append(functools.partial(setattr, function, "__code__", function.__code__))
        function.__code__ = self._code

    def _rebind(self) -> None:
        """Replace each reference to a cached function. It has no code, and a hit runs none."""
        cached = self._function

        @functools.wraps(cached)
        def relay(*arguments: Any, **keywords: Any) -> Any:
            return self.run(arguments, keywords)

        for name in ("cache_info", "cache_clear", "cache_parameters"):
            setattr(relay, name, getattr(cached, name, None))
        for put in _setters_of(cached, self._holders):
            put(relay)
            self._undo.append(functools.partial(put, cached))

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call the function, and record the call if a trial is watching for it."""
        trial = _TRIAL.get()
        trial = None if trial and trial.is_over else trial  # A thread may outlive its trial.
        if trial is None or trial.retriever.function is not self._function:
            self.strays += trial is None
            return self._call(*arguments, **keywords)
        owner = trial.retriever.owner
        is_others = owner is not None and not (arguments and arguments[0] is owner)
        if trial.retrievals is None or is_others:
            return self._call(*arguments, **keywords)
        retrieval = _Retrieval(self._named(arguments, keywords))
        trial.retrievals.append(retrieval)
        with _inside(trial, retrieval):
            result = self._call(*arguments, **keywords)
        if inspect.iscoroutine(result):
            return _awaiting(result, trial, retrieval)
        if inspect.isgenerator(result):
            return _yielding(result, trial, retrieval)
        if inspect.isasyncgen(result):
            return _yielding_async(result, trial, retrieval)
        return _keep(result, retrieval)

    def _named(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments that are short data, without clients, vectors and the like."""
        named = {}
        with suppress(TypeError, ValueError):  # The call itself will raise.
            for name, value in self._signature.bind(*arguments, **keywords).arguments.items():
                is_data = isinstance(value, str | int | float | list | tuple | dict)
                if is_data and len(to_json(value)) <= _LONGEST_ARGUMENT:
                    named[name] = plain(value)
        return named


@contextmanager
def _inside(trial: _Trial, retrieval: _Retrieval) -> Iterator[None]:
    token = _TRIAL.set(_Trial(trial.retriever, None))
    try:
        yield
    except Exception as error:
        retrieval.error = describe(error)
        raise
    finally:
        retrieval.ended = perf_counter()
        _TRIAL.reset(token)


def _keep(result: Any, retrieval: _Retrieval, *, is_one: bool = False) -> Any:
    """Read a result now, since the app may change it, and return it untouched."""
    try:
        if isinstance(result, Iterator):
            raise TypeError(f"reading a {type(result).__name__} would use it up. Return a list")
        retrieval.documents += documents_in([result] if is_one else result)
    except Exception as error:
        retrieval.error, retrieval.is_unread = f"the results were not read: {describe(error)}", True
    return result


async def _awaiting(result: Awaitable[Any], trial: _Trial, retrieval: _Retrieval) -> Any:
    with _inside(trial, retrieval):
        return _keep(await result, retrieval)


def _yielding(results: Iterator[Any], trial: _Trial, retrieval: _Retrieval) -> Iterator[Any]:
    while True:
        with _inside(trial, retrieval):
            each = next(results, retrieval)
        if each is retrieval:
            return
        yield _keep(each, retrieval, is_one=True)


async def _yielding_async(
    results: AsyncIterator[Any], trial: _Trial, retrieval: _Retrieval
) -> AsyncIterator[Any]:
    while True:
        with _inside(trial, retrieval):
            each = await anext(results, retrieval)
        if each is retrieval:
            return
        yield _keep(each, retrieval, is_one=True)


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    if "__wrapped__" not in vars(function):
        del vars(copy)["__wrapped__"]
    return copy


def _relay_code(code: CodeType, relay: _Relay) -> CodeType:
    """Return code that calls the relay. To replace a closure's code, it needs as many cells."""
    source = next(text for flag, text in _RELAY_SOURCES.items() if code.co_flags & flag or not flag)
    cells = [f"cell{number}" for number in range(len(code.co_freevars))]
    body = source.format(f"nonlocal {', '.join(cells)}" if cells else "pass", _RELAY)
    scope: dict[str, Any] = {}
    exec(
        compile(f"def outer({', '.join(cells)}):\n {body}\n return relay", __file__, "exec"), scope
    )
    made: CodeType = scope["outer"](*cells).__code__
    constants = tuple(relay if each == _RELAY else each for each in made.co_consts)
    return made.replace(co_consts=constants, co_name=code.co_name)


def _class_of(holder: Any) -> type | None:
    """Return the class whose attributes are in this dict. Only `setattr` may change those."""
    if not isinstance(holder, dict) or "__module__" not in holder:
        return None
    return next((each for each in gc.get_referrers(holder) if isinstance(each, type)), None)


def _setters_of(value: object, holders: list[Any]) -> Iterator[Callable[[Any], None]]:
    """Yield a way to set each module's name, class's attribute or closure's cell that holds it."""
    for holder in holders:
        if isinstance(holder, CellType) and holder.cell_contents is value:
            yield functools.partial(setattr, holder, "cell_contents")
        elif isinstance(holder, dict) or hasattr(holder, "__dict__"):
            names = holder if isinstance(holder, dict) else vars(holder)
            is_class = isinstance(holder, type)
            put = functools.partial(setattr, holder) if is_class else names.__setitem__
            for name in [name for name, each in names.items() if each is value]:
                yield functools.partial(put, name)
