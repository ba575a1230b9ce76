"""An MCP server whose tools a model may call."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from fairtrial.clients.chat import Tool
from fairtrial.core.errors import CallFailed, CallTimedOut, describe, did_you_mean, missing_extra
from fairtrial.core.jsontext import fingerprint
from fairtrial.sandbox.process import Child, without_secrets
from fairtrial.sandbox.registry import open_sandbox
from fairtrial.targets.conversation import Conversation
from fairtrial.targets.program import Program
from fairtrial.targets.settings import ServerSettings
from fairtrial.targets.tools.tool import ReadyTool, providers_name

try:
    import anyio
    from mcp import Client, MCPError, types
    from mcp.shared.message import SessionMessage
except ImportError:
    raise missing_extra("An MCP server", "mcp") from None

# Starting can mean installing, as with npx, so a short limit for tools does not bind it.
_SECONDS_TO_START = 60


class McpServer:
    """An MCP server that each trial starts afresh, so that no state passes between trials."""

    def __init__(self, settings: ServerSettings, folder: Path, timeout: float) -> None:
        self.program = Program(settings.mcp, settings.env, folder)
        self.fingerprint = fingerprint([self.program.fingerprint, settings.only])
        self._name = f'the MCP server "{" ".join(settings.mcp)}"'
        # A server is the user's own program, so the target's `sandbox` does not confine it.
        self._new_sandbox = open_sandbox(None, folder)
        self._only = settings.only
        self._timeout = timeout

    async def tools(self, conversation: Conversation) -> list[ReadyTool]:
        """Return the server's tools. Agents that list the same server share a trial's process."""
        key = self.program.fingerprint
        if key not in conversation.servers:
            conversation.servers[key] = await self._start(conversation)
        client, listed = conversation.servers[key]
        by_name = {tool.name: tool for tool in listed}
        for name in self._only or ():
            if name not in by_name:
                raise CallFailed(f'{self._name} has no tool "{name}".{did_you_mean(name, by_name)}')
        return [
            ReadyTool(
                Tool(providers_name(name), tool.description or "", tool.input_schema),
                functools.partial(self._call, client, name),
            )
            for name, tool in by_name.items()
            if self._only is None or name in self._only
        ]

    async def _start(self, conversation: Conversation) -> tuple[Client, list[types.Tool]]:
        sandbox = self._new_sandbox(conversation.workspace)
        await sandbox.start()
        command = self.program.command(conversation.workspace, session=conversation.session)
        child = await sandbox.spawn(command._replace(env={**without_secrets(), **command.env}))
        ready: asyncio.Future[tuple[Client, list[types.Tool]]] = asyncio.Future()
        # The library's cancel scopes must begin and end in one task, so it gets one of its own.
        holder = asyncio.create_task(_hold(child, ready))

        async def close() -> None:
            holder.cancel()
            await asyncio.gather(holder, sandbox.close(), return_exceptions=True)

        conversation.closers.append(close)
        limit = max(self._timeout, _SECONDS_TO_START)
        waited: tuple[asyncio.Future[Any], ...] = (ready, holder)
        await asyncio.wait(waited, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
        if ready.done():
            return ready.result()
        if holder.done():
            raise CallFailed(f"{self._name} {await child.why_it_ended()}")
        raise CallTimedOut(f"{self._name} did not start within {limit:g}s")

    async def _call(
        self, client: Client, name: str, arguments: dict[str, Any], _: Conversation
    ) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                result = await client.call_tool(name, arguments)
        except TimeoutError:
            raise CallTimedOut(f"{name} was still running after {self._timeout:g}s") from None
        except (MCPError, ValueError, RuntimeError) as error:
            raise CallFailed(f"{name} failed: {describe(error)}") from None
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise CallFailed(text or f"{name} failed")
        return text or result.structured_content


async def _hold(child: Child, ready: "asyncio.Future[tuple[Client, list[types.Tool]]]") -> None:
    async with Client(_streams(child)) as client:
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        ready.set_result((client, tools))
        await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def _streams(child: Child) -> AsyncIterator[Any]:
    """Adapt the child to the MCP library's transport interface."""
    received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with received, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while (line := await child.receive()) is not None:
                with contextlib.suppress(ValueError):
                    message = types.jsonrpc_message_adapter.validate_python(line, by_name=False)
                    await received.send(SessionMessage(message))

    async def write() -> None:
        async for sent in to_send:
            with contextlib.suppress(ConnectionError):  # The reader sees the end, and says so.
                await child.send(
                    sent.message.model_dump(mode="json", by_alias=True, exclude_unset=True)
                )

    with incoming, outgoing, to_send:
        async with anyio.create_task_group() as group:
            group.start_soon(read)
            group.start_soon(write)
            yield incoming, outgoing
            group.cancel_scope.cancel()


def _text_of(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type}]"
