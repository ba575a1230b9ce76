"""Where a run came from: its suite, its commit and its versions, as fields of its record."""

import subprocess
from pathlib import Path
from typing import Any

import fairtrial
from fairtrial.formats.text import read_text
from fairtrial.runner.suite_secrets import keep_suite_secrets, redact_suite_text
from fairtrial.suite.model import Suite


def of_suite(suite: Suite, *, priced: bool) -> dict[str, Any]:
    keep_suite_secrets(suite)
    return {
        "suite": suite.title,
        "description": suite.description,
        "tags": suite.tags,
        "suite_path": suite.path and suite.path.as_posix(),
        "suite_text": suite.path and redact_suite_text(read_text(suite.path)),
        **of_folder(suite.folder, priced=priced),
    }


def of_folder(folder: Path, *, priced: bool) -> dict[str, Any]:
    commit, dirty = _git_state(folder)
    return {"git_commit": commit, "git_dirty": dirty, "versions": _versions(priced=priced)}


def _git_state(folder: Path) -> tuple[str | None, bool]:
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


def _versions(*, priced: bool) -> dict[str, str]:
    found = {"fairtrial": fairtrial.__version__}
    if priced:
        from importlib.metadata import version

        found["genai-prices"] = version("genai-prices")
    return found
