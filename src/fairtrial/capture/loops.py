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
from contextlib import suppress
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
                _close_sockets(copies.pop(ended))
            own = copy.copy(transport)
            own._pool = copy.copy(transport._pool)
            own._pool._connections, own._pool._requests = [], []
            copies[loop] = own
        return copies[loop]


def _close_sockets(transport: Any) -> None:
    """Close the connections of a loop that has ended, which can no longer close them itself."""
    for connection in transport._pool._connections:
        with suppress(AttributeError, OSError):  # It never connected, or it is closed already.
            while hasattr(connection, "_connection"):  # A proxy's tunnel is one level deeper.
                connection = connection._connection
            connection._network_stream.get_extra_info("socket")._sock.close()
