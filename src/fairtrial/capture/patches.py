"""Patch threads and HTTP libraries while a run or a recording needs it, and put them back after.

No library is imported here. One that the app imports later is patched as its import ends.
"""

import asyncio
import functools
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from fairtrial.capture.scope import SCOPE, TAKEN, note_taken, ways_back
from fairtrial.clients.middleware import WATCHERS, Call, R
from fairtrial.core.score import SCORING

Wrap = Callable[[Any], Callable[..., Any]]
"""Makes a method's replacement from the method."""


class Patches:
    """A set of patches, which are in place for as long as anyone holds them.

    Use it in `with`, or call `hold` and `release`.
    """

    def __init__(self, apply: Callable[["Patches"], None]) -> None:
        self._apply = apply
        self._holders = 0
        self._undo: list[Callable[[], object]] = []
        self._on_import: dict[str, Callable[[ModuleType], None]] = {}
        self._importing: set[tuple[int, str]] = set()
        self._lock = threading.RLock()

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            if self._holders == 1:
                _watch_for_forks()
                self._apply(self)

    def release(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._on_import.clear()
                while self._undo:
                    self._undo.pop()()

    __enter__, __exit__ = hold, release

    def on_release(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def wrap(self, owner: type, name: str, wrap: Wrap) -> None:
        """Replace a class's method, if the class has it."""
        if (original := vars(owner).get(name)) is None:
            return
        patched = functools.wraps(original)(wrap(original))
        setattr(owner, name, patched)

        def undo() -> None:
            # Another library's patch on top of ours stays. Ours then finds no scope.
            if vars(owner).get(name) is patched:
                setattr(owner, name, original)

        self.on_release(undo)

    def when_imported(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Patch a module now, or else when it is imported."""
        if name in sys.modules:
            patch(sys.modules[name])
            return
        if not self._on_import:
            sys.meta_path.insert(0, self)
            self.on_release(lambda: sys.meta_path.remove(self) if self in sys.meta_path else None)
        self._on_import[name] = patch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find an awaited module as Python would, with a loader that also patches it."""
        asking = threading.get_ident(), name
        if name not in self._on_import or asking in self._importing:
            return None
        self._importing.add(asking)
        try:
            spec: Any = find_spec(name)
        finally:
            self._importing.discard(asking)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self._imported)
        return spec  # type: ignore[no-any-return]

    def _imported(self, module: ModuleType) -> None:
        with self._lock:
            if patch := self._on_import.get(module.__name__):
                patch(module)


class _PatchingLoader:
    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


@functools.cache
def _watch_for_forks() -> None:
    def unlock() -> None:
        THREADS._lock, HTTP._lock = threading.RLock(), threading.RLock()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=unlock)


# Threads

_FOLLOWED: list[tuple[ContextVar[Any], Any]] = [(SCOPE, None), (SCORING, None), (WATCHERS, ())]
_OWNERS = "_fairtrial_owners"

Owner = list[tuple[ContextVar[Any], Any]]
"""The values of the followed variables, which say whose work something is."""


def follow(variable: ContextVar[Any], default: Any = None) -> None:
    """Have a context variable reach the app's threads, pools and queues while `THREADS` is held.

    The app's own variables are left alone, so that it behaves as it would without us.
    """
    _FOLLOWED.append((variable, default))


def _owner() -> Owner:
    return [(variable, variable.get(default)) for variable, default in _FOLLOWED]


def _adopt(owner: Owner) -> None:
    for variable, value in owner:
        variable.set(value)


def _carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a pool's job, which will run as the work of whoever is submitting it."""
    owner, scope = _owner(), SCOPE.get(None)
    # A job that outlives its trial must still be kept from spending.
    held = HTTP if scope and scope.trial else nullcontext()

    def job(*args: Any, **kwargs: Any) -> Any:
        tokens = [variable.set(value) for variable, value in owner]
        try:
            with held:
                return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return job


def _start(start: Any) -> Callable[..., Any]:
    def patched(thread: threading.Thread) -> Any:
        # Our own threads run each job in its caller's context.
        if not thread.name.startswith("fairtrial-"):
            owner, run, own = _owner(), thread.run, vars(thread).get("run")

            def run_as_owner() -> None:
                vars(thread).pop("run", None) if own is None else vars(thread).update(run=own)
                _adopt(owner)
                run()

            vars(thread)["run"] = run_as_owner
        return start(thread)

    return patched


def _submit(submit: Any) -> Callable[..., Any]:
    def patched(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_threads = isinstance(pool, ThreadPoolExecutor) or type(pool).__name__ == "ThreadPool"
        if is_threads and args:
            args = (_carried(args[0]), *args[1:])
        elif is_threads and "func" in kwargs:
            kwargs["func"] = _carried(kwargs["func"])
        if type(pool).__name__ == "ThreadPool" and kwargs.get("callback"):
            kwargs["callback"] = _carried(kwargs["callback"])
        return submit(pool, *args, **kwargs)

    return patched


def _add_done_callback(add: Any) -> Callable[..., Any]:
    """A callback runs in the pool's thread after the job, when that thread is no trial's."""

    def patched(future: Any, fn: Any) -> Any:
        # The callbacks of asyncio only wake a loop, whose tasks know their trial.
        is_loops = getattr(fn, "__module__", None) == "asyncio.futures"
        return add(future, fn if is_loops or SCOPE.get(None) is None else _carried(fn))

    return patched


def _put(put: Any) -> Callable[..., Any]:
    def patched(jobs: Any, item: Any) -> Any:
        if SCOPE.get(None) is not None or _OWNERS in vars(jobs):
            # What is put back, such as a pooled client, is nobody's work.
            is_back = any(item is each for _, each in TAKEN.get()[1]) and not ways_back(item)
            owner = [] if is_back else _owner()
            vars(jobs).setdefault(_OWNERS, {}).setdefault(id(item), []).append(owner)
        return put(jobs, item)

    return patched


def _get(get: Any) -> Callable[..., Any]:
    def patched(jobs: Any) -> Any:
        item = get(jobs)
        owners, owner = vars(jobs).get(_OWNERS), []
        if owners and (waiting := owners.get(id(item))):
            owner = waiting.pop(0)
            if not waiting:
                del owners[id(item)]
            if ways_back(item):
                _adopt(owner)
        if owners is not None or SCOPE.get(None) is not None:
            note_taken(owner[0][1] if owner else None, item)
        return item

    return patched


def _patch_threads(patches: Patches) -> None:
    patches.wrap(threading.Thread, "start", _start)
    patches.wrap(ThreadPoolExecutor, "submit", _submit)
    patches.wrap(Future, "add_done_callback", _add_done_callback)
    for kind in (queue.Queue, queue.PriorityQueue, asyncio.Queue, asyncio.PriorityQueue):
        patches.wrap(kind, "_put", _put)
        patches.wrap(kind, "_get", _get)

    def patch_pool(module: ModuleType) -> None:
        for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
            patches.wrap(module.Pool, name, _submit)

    patches.when_imported("multiprocessing.pool", patch_pool)


THREADS = Patches(_patch_threads)
"""Makes work that an app hands to its threads, pools and queues stay its trial's."""


# Calls to models


class _Recorder:
    """A watcher that adds the calls of our own clients to the open recordings."""

    async def watch(self, call: Call, send: Callable[[], Awaitable[R]]) -> R:
        from fairtrial.capture.calls import record_own_call

        return await record_own_call(call, send)


RECORDER = _Recorder()


def listen_to_otel(given: Any = None) -> None:
    """Listen to the spans of the global provider, and of the one given.

    We never set a provider: that can be done only once in a process, and is the application's.
    """
    get_provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    for provider in (given, get_provider and get_provider()):
        if hasattr(provider, "add_span_processor"):
            from fairtrial.capture.calls import listen_to

            listen_to(provider)


def _patch_http(patches: Patches) -> None:
    def patch(module: ModuleType) -> None:
        from fairtrial.capture.libraries import patch_library

        patch_library(patches, module)

    def stop_listening() -> None:
        if calls := sys.modules.get("fairtrial.capture.calls"):
            calls.stop_listening()

    THREADS.hold()
    patches.on_release(THREADS.release)
    patches.on_release(stop_listening)
    for name in ("httpx", "httpx2", "aiohttp", "requests"):
        patches.when_imported(name, patch)


HTTP = Patches(_patch_http)
"""Shows an app's requests to models to the trial or the recording that makes them."""
