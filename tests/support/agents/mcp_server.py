"""A real MCP server, on the official library: `mcp_server.py [PID_FILE]`."""

import asyncio
import os
import sys

from mcp.server import MCPServer
from unruly import start_children

server = MCPServer("tally")
total = 0


@server.tool()
def add(amount: int) -> int:
    """Add to the running total."""
    global total
    total += amount
    return total


@server.tool(name="env.read")
def read_variable(name: str) -> str:
    """Read an environment variable."""
    return os.environ.get(name, "unset")


@server.tool()
def refuse() -> str:
    """Always fail."""
    raise ValueError("not today")


@server.tool()
async def dawdle() -> str:
    """Never answer."""
    await asyncio.sleep(600)
    return "late"


@server.tool()
def crash() -> str:
    """End the server."""
    os._exit(3)


if __name__ == "__main__":
    if sys.argv[1:]:
        start_children(sys.argv[1])
    server.run()
