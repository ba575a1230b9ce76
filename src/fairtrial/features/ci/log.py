"""Keep GitHub's runner from obeying what a model or an app prints.

The runner reads a line of a step's output as a command if it starts with `::` or holds `##[`. It
can be told to ignore commands until it sees a token. That is done on stderr, where everything that
the user's code prints ends up, so that stdout can still be piped.
"""

import atexit
import os
import secrets
import sys
from contextlib import suppress

from fairtrial.render.blocks import printable

_tokens: dict[int, str] = {}
"""By process id, so that a forked child cannot resume its parent's commands."""


def stop_commands() -> None:
    """Have the runner ignore workflow commands until this process has ended."""
    _stop()
    atexit.register(_resume)  # It runs after every handler that the user's code registers.


def send_command(name: str, text: str = "") -> None:
    """Send one workflow command of Fairtrial's own, such as `warning`, even while stopped."""
    was_stopped = _resume()
    escaped = printable(text).replace("%", "%25").replace("\n", "%0A")
    _write(f"::{name}::{escaped}")
    if was_stopped:
        _stop()


def _stop() -> None:
    token = _tokens[os.getpid()] = secrets.token_hex(16)
    _write(f"::stop-commands::{token}")


def _resume() -> bool:
    token = _tokens.pop(os.getpid(), None)
    if token:
        _write(f"\n::{token}::")  # The user's code may have left a line open.
    return token is not None


def _write(line: str) -> None:
    with suppress(OSError, ValueError):
        print(line, file=sys.stderr, flush=True)
