"""Install each contender, and have it do one piece of work."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import Failed, cases_file, measure, run_fairtrial, run_floor
from benchmarks.peers.work import CRITERIA, JUDGE, TARGET
from tests.support.peers import CACHE, NO_TELEMETRY, peer_python

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CALLS_PER_CASE = {"function": 0, "model": 1, "judge": 2}
INSPECT, PYDANTIC, DEEPEVAL, PROMPTFOO = "0.3.298", "2.82.0", "4.3.1", "0.121.20"
QUIET = NO_TELEMETRY | {
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
}


@dataclass(frozen=True)
class Work:
    workload: str
    """`function`, `model` or `judge`."""
    size: int
    in_flight: int = 64
    latency_ms: int = 20


@dataclass(frozen=True)
class Contender:
    key: str
    name: str
    stores_trials: bool
    installed: Path
    does: Callable

    def run(self, work, folder, provider):
        """What the work cost. Every case must pass, with just the calls that it needs."""
        _calls_since_last_asked(provider)
        with tempfile.TemporaryDirectory(dir=folder) as home:
            env = QUIET | {
                "HOME": home,
                "XDG_CACHE_HOME": home,
                "OPENAI_API_KEY": "none",
                "OPENAI_BASE_URL": f"{provider}/{work.latency_ms}/{self.key}/v1",
            }
            cost = self.does(self, work, folder, env)
        calls, due = _calls_since_last_asked(provider), work.size * CALLS_PER_CASE[work.workload]
        if calls != due:
            raise Failed(f"{self.name} made {calls} calls, not {due}")
        return cost

    def installed_mb(self):
        listed = subprocess.check_output(["du", "-sk", self.installed], text=True)
        return int(listed.split()[0]) / 1024


def contenders():
    """Fairtrial, the peers and the floor, each installed if it is not yet."""

    def environment(name, *requirements):
        return peer_python(name, "--compile-bytecode", *requirements).parents[1]

    ours = environment("fairtrial", "--constraint", str(ROOT / "requirements.lock"), str(ROOT))
    inspect = environment("inspect", f"inspect-ai=={INSPECT}", "openai")
    pydantic = environment(
        "pydantic-evals", f"pydantic-evals=={PYDANTIC}", f"pydantic-ai-slim[openai]=={PYDANTIC}"
    )
    deepeval = environment("deepeval", f"deepeval=={DEEPEVAL}")
    return [
        Contender("fairtrial", "Fairtrial", True, ours, _fairtrial),
        Contender("inspect", f"Inspect {INSPECT}", True, inspect, _script),
        Contender("promptfoo", f"promptfoo {PROMPTFOO}", True, _npm_install(), _promptfoo),
        # It writes its results only once the run has ended.
        Contender("deepeval", f"DeepEval {DEEPEVAL}", False, deepeval, _script),
        Contender("pydantic", f"Pydantic Evals {PYDANTIC}", False, pydantic, _script),
        Contender("floor", "The floor", False, ours, _floor),
    ]


def reinstall(ours):
    """Have Fairtrial's environment hold this checkout as it is now."""
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode"]
    install += ["--python", ours.installed / "bin" / "python", "--reinstall-package", "fairtrial"]
    subprocess.run([*install, "--constraint", ROOT / "requirements.lock", ROOT], check=True)


def _npm_install():
    folder = CACHE / "peers" / f"promptfoo-{PROMPTFOO}"
    if not (folder / "node_modules" / ".bin" / "promptfoo").exists():
        install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run([*install, "--prefix", folder, f"promptfoo@{PROMPTFOO}"], check=True)
    return folder


def _calls_since_last_asked(provider):
    with urllib.request.urlopen(f"{provider}/calls") as reply:
        return json.load(reply)


def _fairtrial(contender, work, folder, env):
    def model(name):
        return {"model": f"openai/{name}", "base_url": env["OPENAI_BASE_URL"]}

    suite = {"target": model(TARGET), "concurrency": work.in_flight}
    if work.workload == "function":
        suite["target"] = {"function": f"{HERE / 'work.py'}:add"}
    if work.workload == "judge":
        suite |= {"judge": model(JUDGE), "metrics": ["exact", {"rubric": {"criteria": CRITERIA}}]}
    program = contender.installed / "bin" / "fairtrial"
    return run_fairtrial(folder, work.size, program=program, env=env, **suite)


def _floor(contender, work, folder, env):
    python = contender.installed / "bin" / "python"
    url, judged = env["OPENAI_BASE_URL"], work.workload == "judge"
    return run_floor(folder, work.size, url, work.in_flight, python=python, judged=judged)


def _script(contender, work, folder, env):
    command = [contender.installed / "bin" / "python", HERE / f"with_{contender.key}.py"]
    command += [work.workload, cases_file(folder, work.size), work.in_flight]
    cost = measure(command, cwd=env["HOME"], env=env)
    _require_all(contender, work, cost, int(cost.stdout.splitlines()[-1]))
    return cost


def _promptfoo(contender, work, folder, env):
    checks = [{"type": "equals", "value": "{{reference}}"}]
    if work.workload == "judge":
        checks.append({"type": "llm-rubric", "value": CRITERIA, "provider": f"openai:chat:{JUDGE}"})
    in_place = work.workload == "function"
    with cases_file(folder, work.size).open() as lines:
        config = {
            "prompts": ["{{input}}"],
            "providers": [f"file://{HERE / 'add.cjs'}" if in_place else f"openai:chat:{TARGET}"],
            "defaultTest": {"assert": checks},
            "tests": [{"vars": json.loads(line)} for line in lines],
        }
    Path(env["HOME"], "promptfooconfig.json").write_text(json.dumps(config))
    command = [contender.installed / "node_modules" / ".bin" / "promptfoo", "eval", "--no-cache"]
    command += ["--no-table", "--no-progress-bar", "--max-concurrency", work.in_flight]
    cost = measure(command, cwd=env["HOME"], env=env)
    # Its store is asked, since after a large run it may exit before it has printed its totals.
    with closing(sqlite3.connect(Path(env["HOME"], ".promptfoo", "promptfoo.db"))) as store:
        (passed,) = store.execute("SELECT count(*) FROM eval_results WHERE success").fetchone()
    _require_all(contender, work, cost, passed)
    return cost


def _require_all(contender, work, cost, passed):
    if passed != work.size:
        said = cost.stdout[-1000:]
        raise Failed(f"{contender.name} passed only {passed} of {work.size} cases:\n{said}")
