"""The tools of one agent, from a suite's `tools:` list."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fairtrial.core.case import Case
from fairtrial.core.errors import CallFailed, InputError
from fairtrial.sandbox.settings import SandboxSettings
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.settings import ServerSettings, ToolListing
from fairtrial.targets.tools.tool import ReadyTool, check_name

if TYPE_CHECKING:
    from fairtrial.targets.tools.mcp_server import McpServer


class Toolbox:
    """An agent's tools. Functions load at once, or raise `InputError`; servers start per trial."""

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
        """Start this trial's servers, and return every tool by name."""
        tools = dict(self._tools)
        for server in self._servers:
            for tool in await server.tools(conversation):
                name = tool.definition.name
                if name in tools or name in reserved:
                    raise CallFailed(f'two tools are named "{name}". Leave one out with `only`.')
                tools[name] = tool
        return tools
