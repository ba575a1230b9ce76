"""The fingerprints that baselines, caches and resumes go by.

python -m tests.support.fingerprints    # pins them again, after a change that was meant
"""

import json
import sys
import tempfile
from pathlib import Path

from pydantic import TypeAdapter

from fairtrial.metrics.ask import prompt_fingerprint
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.catalog import all_metrics, built_in_name
from fairtrial.metrics.definition import EvalContext, definition_of
from fairtrial.targets.registry import open_target
from fairtrial.targets.settings import TargetSettings

PINNED = Path(__file__).resolve().parents[1] / "fingerprints.json"

MODEL = {"model": "openai/m", "base_url": "http://127.0.0.1:1/v1"}
TARGETS = {
    "function": {"function": "pinned.py:answer", "params": {"style": "brief"}},
    "model": MODEL | {"system": "Be brief.", "params": {"temperature": 0}},
    "model with a function as a tool": MODEL | {"tools": ["pinned.py:answer"]},
    "model with the built-in tools": MODEL | {"tools": ["workspace", "run_command"]},
    "model with an MCP server": MODEL | {"tools": [{"mcp": ["sh", "pinned.sh"]}]},
    "model with a simulated user": MODEL | {"user": MODEL},
    "command": {"command": ["sh", "pinned.sh"], "env": {"MODE": "fast"}},
    "command in a sandbox": {"command": ["sh", "-c", "cat"], "sandbox": {"network": True}},
    "http": {"http": "http://127.0.0.1:1/ask", "body": {"q": "{input}"}, "answer": "text"},
    "acp": {"acp": ["sh", "pinned.sh"]},
}


def of_metrics():
    """Each built-in's own fingerprint, and that of its prompts."""
    found = {}
    for name, function in all_metrics().items():
        if built_in_name(function):
            about = definition_of(function)
            bound = BoundMetric(name, name, function, about, {}, about.scale, None, True, True)
            prompts = [prompt_fingerprint(function, EvalContext())] if about.prompts else []
            found[name] = " ".join([bound.fingerprint(), *prompts])
    return found


def of_target(name, folder):
    (folder / "pinned.py").write_text(
        "def answer(question: str, style: str = ''):\n    return ''\n"
    )
    (folder / "pinned.sh").write_text("cat\n")
    return open_target(
        TypeAdapter(TargetSettings).validate_python(TARGETS[name]), folder
    ).fingerprint


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        targets = {name: of_target(name, Path(scratch)) for name in TARGETS}
    pins = json.dumps({"metrics": of_metrics(), "targets": targets}, indent=1)
    Path(sys.argv[1] if sys.argv[1:] else PINNED).write_text(pins + "\n")
