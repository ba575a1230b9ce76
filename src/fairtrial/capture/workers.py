"""Tell when a worker's model call may be for another trial than the one that it seems to be for.

Such a call is given to no trial, since unknown usage is better than another trial's.
"""

import asyncio
import dis
import functools
import inspect
import queue
import sys
import threading
from collections import deque
from types import CodeType, FrameType
from typing import Any

from fairtrial.capture.scope import OPEN_TRIALS, TAKEN, Capture, is_answered, running_worker

_TAKES = frozenset({"get", "get_nowait", "popleft"})
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")
# A worker's loop is among the outermost frames of its thread.
_OUTER_FRAMES = 6


def may_serve_others(trial: Capture) -> bool:
    """Return whether the running thread or task may be doing another running trial's work."""
    if len(OPEN_TRIALS) == trial.is_open:
        return False
    worker, taken = TAKEN.get()
    if worker == running_worker() and any(
        owner not in (None, trial) and owner.is_open and not is_answered(item)
        for owner, item in taken
    ):
        return True
    thread = threading.current_thread()
    is_ours = thread.name.startswith("fairtrial-") or thread.ident == trial.thread
    return not is_ours and _takes_from_an_unwatched_queue(thread)


def _takes_from_an_unwatched_queue(thread: threading.Thread) -> bool:
    """Look for a `SimpleQueue` or a `deque` in the thread's loop. They cannot be patched."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    # Any thread may trim a deque, but only one that is never joined is likely to be a server.
    kinds = (queue.SimpleQueue, deque) if thread.daemon else queue.SimpleQueue
    for frame in frames[-_OUTER_FRAMES:]:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("concurrent.", "multiprocessing.", asyncio.__name__)):
            return False  # A pool's jobs and a loop's tasks carry their trial with them.
        if any(isinstance(_value(frame, path), kinds) for path in _sources_in(frame.f_code)):
            return True
        # The loop may take its jobs in another method, which has returned by now.
        held = getattr(frame.f_locals.get("self"), "__dict__", {}) if thread.daemon else {}
        if any(isinstance(each, queue.SimpleQueue) for each in list(held.values())):
            return True
    return False


@functools.lru_cache(maxsize=256)
def _sources_in(code: CodeType) -> list[tuple[str, ...]]:
    """Return what the code takes items from: `("self", "jobs")` for `self.jobs.get()`."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    found = [path for each in inner if each.co_name.startswith("<") for path in _sources_in(each)]
    path: tuple[str, ...] = ()
    for step in dis.get_instructions(code):
        if any(load in step.opname for load in _LOADS):
            path = (step.argval if isinstance(step.argval, str) else step.argval[-1],)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and path:
            if step.argval in _TAKES:
                found.append(path)
            path = (*path, step.argval)
        elif step.opname != "EXTENDED_ARG":
            path = ()
    return found


def _value(frame: FrameType, path: tuple[str, ...]) -> Any:
    value = frame.f_locals.get(path[0], frame.f_globals.get(path[0]))
    for name in path[1:]:
        value = inspect.getattr_static(value, name, None)  # No code of the app's must run.
    return value
