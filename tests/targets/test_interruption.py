import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents.playing import model, pids_in, python, survivors, until
from tests.support.provider import Say


@pytest.mark.parametrize("kind", ["command", "acp", "shell tool", "MCP server"])
async def test_ctrl_c_leaves_no_process_and_no_workspace(tmp_path, provider, kind):
    pids, temporary = tmp_path / "pids", tmp_path / "temporary"
    temporary.mkdir()
    hung = python("unruly.py", "hang", pids)
    provider.reply = Say(tools=[("run_command", {"command": " ".join(hung)})])
    targets = {
        "command": {"command": hung},
        "acp": {"acp": hung},
        "shell tool": model(provider, tools=["run_command"]),
        "MCP server": model(provider, tools=[{"mcp": hung}]),
    }
    suite = {
        "target": targets[kind],
        "repeats": 2,
        "cases": [{"files": {"a.txt": "a"}, "turns": [{"say": "go"}]}],
        "metrics": ["turns_completed"],
    }
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))

    run = subprocess.Popen(
        [Path(sys.executable).with_name("fairtrial"), "run"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A test run that was started in the background hands down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        await until(lambda: len(pids_in(pids)) == 6 or run.poll() is not None)
        workspaces = list(temporary.glob("*/workspace/a.txt"))
        run.send_signal(signal.SIGINT)
        printed, _ = run.communicate(timeout=120)
    finally:
        run.kill()
        left = survivors(pids)
    assert (run.returncode, len(workspaces)) == (130, 2), printed
    assert "Traceback" not in printed
    assert (left, list(temporary.iterdir())) == ([], [])
