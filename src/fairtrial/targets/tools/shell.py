"""The shell tool, which a model gets only when a suite lists it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairtrial.core import process
from fairtrial.core.errors import CallFailed
from fairtrial.targets.environment import without_secrets
from fairtrial.targets.sandbox import Bubblewrap
from fairtrial.targets.settings import SandboxSettings


def shell_tool(sandbox: SandboxSettings | None, folder: Path, timeout: float) -> Callable[..., Any]:
    bubblewrap = None if sandbox is None else Bubblewrap(sandbox, folder)

    async def run_command(workspace: Path, command: str) -> str:
        """Run a shell command in the workspace, and get what it printed."""
        arguments = ["/bin/sh", "-c", command]
        finished = await process.run_command(
            arguments if bubblewrap is None else bubblewrap.around(arguments, workspace),
            timeout=timeout,
            cwd=workspace,
            env=without_secrets(),
        )
        printed = (finished.stdout + finished.stderr).strip()
        if finished.stopped or finished.exit_code:
            problem = finished.stopped or f"the command exited with {finished.exit_code}"
            raise CallFailed(f"{problem}\n{printed}".strip())
        return printed or "(it printed nothing)"

    return run_command
