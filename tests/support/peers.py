"""Other projects' packages, each in a virtual environment of its own, for tests to compare with."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairtrial"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "RAGAS_DO_NOT_TRACK": "true",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGSMITH_TRACING": "false",
}


def peer_python(name, *requirements):
    """The interpreter of an environment that has these requirements, built on first use."""
    digest = hashlib.sha256(repr((sys.version_info[:2], requirements)).encode()).hexdigest()
    folder = CACHE / "peers" / f"{name}-{digest[:8]}"
    python = folder / "bin" / "python"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            _build(folder, python, requirements)
            (folder / "ready").touch()
    return python


def run_peer(python, script, given, timeout=600):
    """Run a script there, with `given` as JSON on stdin. Returns the JSON of its last line."""
    finished = subprocess.run(
        [python, "-I", script],
        input=json.dumps(given),
        capture_output=True,
        text=True,
        env=os.environ | NO_TELEMETRY,
        timeout=timeout,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def _build(folder, python, requirements):
    if uv := shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv"):
        create = [uv, "venv", "--quiet", "--python", sys.executable, folder]
        install = [uv, "pip", "install", "--quiet", "--python", python]
    else:
        create = [sys.executable, "-m", "venv", folder]
        install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run(create, check=True, cwd=folder.parent)
    subprocess.run([*install, *requirements], check=True, cwd=folder.parent)
