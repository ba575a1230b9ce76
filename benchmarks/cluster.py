"""How much faster a CPU-heavy metric runs on two Dask workers than on one.

    python -m benchmarks.cluster

The scheduler and the workers are started by their own commands, on loopback. It needs two idle
cores. A run's time is its report's: connecting and sending the folder are counted apart.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from tests.support.cli import finished, spawn, write
from tests.support.clusters import Cluster
from tests.support.suites import sums, write_suite

HEAVY = """
    def heavy(item):
        total = len(item["answer"])
        for number in range({steps}):
            total = (total * 31 + number) % 1_000_003
        return total % 100 / 100
"""


def timed_run(folder: Path, *flags: str) -> tuple[float, float, float]:
    """The seconds of the run and of the whole command, and the metric's mean."""
    began = time.perf_counter()
    result = finished(spawn("run", "--json", *flags, cwd=folder))
    if result.code:
        raise SystemExit(result.err)
    report = result.json
    mean = report["variants"]["default"]["metrics"]["heavy"]["value"]
    return report["seconds"], time.perf_counter() - began, mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--steps", type=int, default=2_000_000, help="of arithmetic, for a case")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as made, Cluster(Path(made, "cluster")) as cluster:
        folder = Path(made, "suite")
        write(folder, {"checks.py": HEAVY.format(steps=given.steps)})
        write_suite(
            folder,
            sums(given.cases),
            target={"function": "builtins:str"},
            metrics=["checks.py:heavy"],
            concurrency=8,
        )
        cluster.start()
        runs = []
        for workers in (1, 2):
            cluster.add_workers(1)
            runs.append(run := timed_run(folder, "--cluster", cluster.address))
            print(f"workers: {workers}   run: {run[0]:5.1f} s   whole command: {run[1]:5.1f} s")

    one, two = runs
    if one[2] != two[2]:
        raise SystemExit(f"the means differ: {one[2]} and {two[2]}")
    print(f"speed-up: {one[0] / two[0]:.2f}x ({one[1] / two[1]:.2f}x for the whole command)")
    print(f"{given.cases} cases, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
