"""Where a run came from: its commit and its versions."""

import subprocess
from pathlib import Path

import fairtrial


def git_state(folder: Path) -> tuple[str | None, bool]:
    """The commit that the folder is at, if any, and whether tracked files differ from it."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None, False
    lines = status.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), None)
    if commit in (None, "(initial)"):
        return None, False
    return commit, any(not line.startswith("#") for line in lines)


def versions(*, priced: bool) -> dict[str, str]:
    found = {"fairtrial": fairtrial.__version__}
    if priced:
        from importlib.metadata import version

        found["genai-prices"] = version("genai-prices")
    return found
