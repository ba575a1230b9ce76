"""The tools of one agent, from a suite's `tools:` list."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairtrial.clients.chat import Tool
from fairtrial.core.case import Case
from fairtrial.core.errors import CallFailed, InputError
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.settings import SandboxSettings, ServerSettings, ToolListing

if TYPE_CHECKING:
    from fairtrial.targets.tools.mcp_server import McpServer

# The strictest of the providers' rules.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class ReadyTool:
    definition: Tool
    run: Callable[[dict[str, Any], Conversation], Awaitable[Any]]
    """Gives plain JSON. Raises `CallFailed` or `CallTimedOut` with words for the model."""
    wants_workspace: bool = False
    fingerprint: str = ""


class Toolbox:
    """Functions are loaded at once, and raise `InputError`. Servers start with each trial."""

    def __init__(
        self,
        listings: Sequence[ToolListing],
        folder: Path,
        timeout: float,
        sandbox: SandboxSettings | None,
        reserved: Collection[str] = (),
    ) -> None:
        self._tools: dict[str, ReadyTool] = {}
        self._servers: list[McpServer] = []
        for listing in listings:
            if isinstance(listing, ServerSettings):
                from fairtrial.targets.tools import mcp_server

                self._servers.append(mcp_server.McpServer(listing, folder, timeout))
                continue
            from fairtrial.targets.tools.functions import function_tools

            for tool in function_tools(listing, folder, timeout, sandbox):
                name = check_name(tool.definition.name, "tool")
                if name in self._tools or name in reserved:
                    raise InputError(f'two tools or sub-agents are named "{name}". Keep one.')
                self._tools[name] = tool
        self.wants_workspace = any(tool.wants_workspace for tool in self._tools.values()) or any(
            "workspace" in server.program.placeholders for server in self._servers
        )
        self.fingerprint = [each.fingerprint for each in self._tools.values()]
        self.fingerprint += (server.fingerprint for server in self._servers)

    def check(self, case: Case, *, in_workspace: bool) -> None:
        for server in self._servers if in_workspace else ():
            server.program.check_in_workspace(case)

    async def open(
        self, conversation: Conversation, reserved: Collection[str]
    ) -> dict[str, ReadyTool]:
        """Every tool by name, with this trial's servers running."""
        tools = dict(self._tools)
        for server in self._servers:
            for tool in await server.tools(conversation):
                name = tool.definition.name
                if name in tools or name in reserved:
                    raise CallFailed(f'two tools are named "{name}". Leave one out with `only`.')
                tools[name] = tool
        return tools


def check_name(name: str, kind: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f'providers refuse "{name}" as the name of a {kind}. '
            "Use up to 64 letters, digits, _ and -, starting with a letter."
        )
    return name


def providers_name(name: str) -> str:
    """A server's name for a tool, such as `files.read`, as providers accept it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name if _NAME.match(name) else f"_{name}")[:64]
