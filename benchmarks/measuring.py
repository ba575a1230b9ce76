"""Measure whole processes, and write the work that they are given."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

FAIRTRIAL = str(Path(sys.executable).with_name("fairtrial"))


@dataclass(frozen=True)
class Cost:
    cpu: float
    """User and system seconds."""
    wall: float
    peak_mb: float
    stdout: str


def measure(command, cwd=None, env=None):
    """What a command cost. It must succeed."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{command} exited with {process.returncode}:\n{out.read()}\n{err.read()}")
        per_mb = 2**20 if sys.platform == "darwin" else 2**10
        return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / per_mb, out.read())


def cpu_per_case(contenders, small, large, rounds=3):
    """For each `run(size) -> Cost`, the slope of CPU between two sizes, in ms: a median of rounds.

    The slope leaves start-up out. Contenders take turns, so that they meet the same noise.
    """
    slopes = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            slopes[name].append((run(large).cpu - run(small).cpu) / (large - small) * 1000)
    return {name: statistics.median(each) for name, each in slopes.items()}


def cases_file(folder, size):
    """A file of sums, which the loopback provider answers rightly."""
    path = Path(folder) / f"cases-{size}.jsonl"
    if not path.exists():
        with path.open("w") as file:
            for n in range(size):
                case = {"id": f"q{n}", "input": f"What is {n} + 7?", "reference": str(n + 7)}
                file.write(json.dumps(case) + "\n")
    return path


def run_fairtrial(folder, size, **suite):
    """One run into a new store, report included. Every trial must pass."""
    suite = {"cases": cases_file(folder, size).name, "metrics": ["exact"], **suite}
    (Path(folder) / "suite.yaml").write_text(json.dumps(suite))
    with tempfile.TemporaryDirectory(dir=folder) as store:
        cost = measure([FAIRTRIAL, "run", "--json", "--store", f"{store}/runs.db"], cwd=folder)
    passed = json.loads(cost.stdout)["variants"]["default"]["trials"]["passed"]
    if passed != size:
        sys.exit(f"only {passed} of {size} trials passed")
    return cost


def run_floor(folder, size, url, in_flight):
    floor = Path(__file__).with_name("floor.py")
    return measure([sys.executable, floor, cases_file(folder, size), url, in_flight])
