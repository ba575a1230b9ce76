"""Give each event loop its own connections in an async httpx client that trials share.

`agent.run_sync` and `asyncio.run` make a loop in each trial's thread, while the SDK's client is
made once. A connection works only in the loop that opened it, so trials that ran side by side
would fail with "bound to a different event loop".
"""

import asyncio
import copy
import threading
import weakref
from collections.abc import Callable
from typing import Any

from fairtrial.capture.scope import OPEN_TRIALS

_Loop = asyncio.AbstractEventLoop
# For each client's transport: the loop that used it first, and a copy for each other loop.
_users: "weakref.WeakKeyDictionary[Any, tuple[weakref.ref[_Loop], dict[_Loop, Any]]]"
_users = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def transport_per_loop(plain: type, find: Any) -> Callable[..., Any]:
    """Return a replacement for a client's choice of transport. Only `plain` ones are copied."""

    def patched(client: Any, url: Any) -> Any:
        transport = find(client, url)
        if not (OPEN_TRIALS and isinstance(transport, plain)):
            return transport
        try:
            return _for_loop(transport, asyncio.get_running_loop())
        except (RuntimeError, AttributeError, TypeError):  # Trio, or a transport with no pool.
            return transport

    return patched


def _for_loop(transport: Any, loop: _Loop) -> Any:
    with _lock:
        first, copies = _users.setdefault(transport, (weakref.ref(loop), {}))
        if first() is loop:
            return transport
        if loop not in copies:
            for ended in [each for each in copies if each.is_closed()]:
                del copies[ended]  # Its sockets close as they are collected.
            own = copy.copy(transport)
            own._pool = copy.copy(transport._pool)
            own._pool._connections, own._pool._requests = [], []
            copies[loop] = own
        return copies[loop]
