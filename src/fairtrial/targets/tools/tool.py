"""A tool that is ready to be offered to a model, and the rule for its name."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fairtrial.clients.chat import Tool
from fairtrial.core.errors import InputError
from fairtrial.targets.conversation import Conversation

# The strictest of the providers' rules.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class ReadyTool:
    definition: Tool
    run: Callable[[dict[str, Any], Conversation], Awaitable[Any]]
    """Gives plain JSON. Raises `CallFailed` or `CallTimedOut` with words for the model."""
    wants_workspace: bool = False
    fingerprint: str = ""


def check_name(name: str, kind: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f'providers refuse "{name}" as the name of a {kind}. '
            "Use up to 64 letters, digits, _ and -, starting with a letter."
        )
    return name


def providers_name(name: str) -> str:
    """Return a server's name for a tool, such as `files.read`, in a form that providers accept."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name if _NAME.match(name) else f"_{name}")[:64]
