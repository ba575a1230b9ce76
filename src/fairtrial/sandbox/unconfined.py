"""The sandbox that confines nothing: commands run on this machine with the user's rights."""

import asyncio
from pathlib import Path

from fairtrial.sandbox.process import Child, Finished, run_command
from fairtrial.sandbox.protocol import Command


class Unconfined:
    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd
        self._children: list[Child] = []

    async def start(self) -> None:
        pass

    async def exec(self, command: Command, *, timeout: float, stdin: str = "") -> Finished:
        return await run_command(
            command.arguments, timeout=timeout, stdin=stdin, cwd=self._cwd, env=command.env
        )

    async def spawn(self, command: Command) -> Child:
        self._children.append(Child(command.arguments, self._cwd, command.env))
        return self._children[-1]

    async def close(self) -> None:
        await asyncio.gather(*(child.close() for child in self._children), return_exceptions=True)
