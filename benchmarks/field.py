"""The same work through Fairtrial, its peers and a bare loop, and whether each goal is reached.

    python -m benchmarks.field [--quick | --write]

Needs Linux, with `unshare`, `ip` and Node. The first run installs the peers in the cache folder.
"""

import argparse
import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from benchmarks.measuring import Failed, Markdown, machine
from benchmarks.peers.contenders import HERE, ROOT, Work, contenders, reinstall
from fairtrial import __version__
from tests.support.peers import CACHE

TITLES = {
    "function": "A function target, with exact match",
    "model": "A model target, with exact match",
    "judge": "A model target, with exact match and one judge call",
}
# Enough cases for a few seconds of CPU each. The floor does nothing but make calls.
SIZES = {
    "fairtrial": {"function": 15_000, "model": 8_000, "judge": 3_000},
    "inspect": {"function": 400, "model": 200, "judge": 128},
    "promptfoo": {"function": 600, "model": 300, "judge": 200},
    "deepeval": {"function": 2_000, "model": 500, "judge": 300},
    "pydantic": {"function": 10_000, "model": 1_000, "judge": 300},
    "floor": {"model": 8_000, "judge": 3_000},
}
# Those whose figures are close enough for noise to decide a goal, and how often each is measured.
CLOSE, ROUNDS = ("fairtrial", "pydantic", "floor"), 5


@dataclass(frozen=True)
class Figures:
    cpu_ms: float
    one_case: float


class Field:
    """Each method measures, prints its table, and returns what the goals need."""

    def __init__(self, folder, provider, quick):
        self.page = Markdown()
        self.everyone = contenders()
        self.ours, *self.peers, self.floor = self.everyone
        self._folder = folder
        self._provider = provider
        self._quick = quick

    def per_case(self, workload):
        self.page.say("", f"### {TITLES[workload]}", "")
        headings = ("CPU per case, ms", "One case, s", "Cases", "Wall time, s", "Peak MB")
        self.page.table("", *headings)
        found = {}
        for each, rounds in self._rounds(workload).items():
            size = self._scaled(SIZES[each.key][workload])
            manys, ones = zip(*rounds, strict=True)
            cpu_ms = (_median(manys, "cpu") - _median(ones, "cpu")) / (size - 1) * 1000
            found[each] = Figures(cpu_ms, _median(ones, "wall"))
            self.page.row(
                each.name,
                f"{cpu_ms:.3g}",
                f"{found[each].one_case:.2f}",
                f"{size:,}",
                f"{_median(manys, 'wall'):.1f}",
                f"{_median(manys, 'peak_mb'):.0f}",
            )
        return found

    def in_flight(self):
        loads = [Work("model", self._scaled(size), n, 200) for size, n in ((256, 64), (1024, 512))]
        self.page.say("", "### Calls of 200 ms, start-up included, and install size", "")
        headings = [f"{work.size:,} cases, {work.in_flight} in flight" for work in loads]
        self.page.table("", *headings, "Installed, MB")
        for each in self.everyone:
            size = "" if each is self.floor else f"{each.installed_mb():,.0f}"
            self.page.row(each.name, *(self._time_and_memory(each, work) for work in loads), size)

    def at_scale(self):
        crowd = Work("model", self._scaled(50_000), 512, 200)
        runs = [(self.floor, crowd), (self.ours, crowd)]
        runs += [(self.ours, Work("function", self._scaled(n, 100))) for n in (100_000, 1_000_000)]
        self.page.say("", "### At scale", "")
        self.page.table("", "Work", "Wall time, s", "CPU, s", "Peak MB")
        costs = []
        for each, work in runs:
            costs.append(cost := self._run(each, work))
            what = "512 calls of 200 ms in flight" if work is crowd else "a function target"
            figures = (f"{cost.wall:.1f}", f"{cost.cpu:.1f}", f"{cost.peak_mb:.0f}")
            self.page.row(each.name, f"{work.size:,} cases, {what}", *figures)
        return costs

    def goals(self, function, model, at_scale):
        floor_crowd, our_crowd, tenth, million = at_scale

        def against(figures, others, measure="cpu_ms"):
            best = min(others, key=lambda other: getattr(figures[other], measure))
            return getattr(figures[self.ours], measure) / getattr(figures[best], measure), best

        def goal(measure, what, most, ratio, rival=None):
            found = f"{ratio:.2f}×" + (f" {rival.name}" if rival in self.peers else "")
            self.page.row(measure, f"{most:g}× {what}", found, _reached(0 < ratio <= most))

        storing = [peer for peer in self.peers if peer.stores_trials]
        others = [peer for peer in self.peers if not peer.stores_trials]
        self.page.say("", "### The goals", "")
        self.page.table("Measure", "At most", "Found", "Reached")
        measure = "CPU per case, model target"
        goal(measure, "any peer that stores each trial", 0.1, *against(model, storing))
        goal("", "any peer that does not", 0.25, *against(model, others))
        goal("", "the floor", 2, *against(model, [self.floor]))
        goal("CPU per case, function target", "the best peer", 1, *against(function, self.peers))
        measure = "Wall time, 50,000 cases with 512 in flight"
        goal(measure, "the floor", 1.1, our_crowd.wall / floor_crowd.wall)
        peak = million.peak_mb
        self.page.row("1,000,000 trials", "200 MB", f"{peak:.0f} MB", _reached(peak < 200))
        goal("", "the time of 100,000", 12, million.wall / tenth.wall)
        for kind, figures in (("model", model), ("function", function)):
            measure = f"Start to first result, {kind} target"
            goal(measure, "the best peer", 0.5, *against(figures, self.peers, "one_case"))

    def _rounds(self, workload):
        """Each one's costs for many cases and for one. They take turns, to meet the same noise."""
        rounds = {each: [] for each in self.everyone if workload in SIZES[each.key]}
        close = [each for each in rounds if each.key in CLOSE]
        more = 0 if self._quick or workload == "judge" else ROUNDS - 1
        for each in [*rounds, *close * more]:
            many = self._run(each, Work(workload, self._scaled(SIZES[each.key][workload])))
            # The single case goes second, so that it never meets a cold file cache.
            rounds[each].append((many, self._run(each, Work(workload, 1))))
        return rounds

    def _time_and_memory(self, contender, work):
        try:
            cost = self._run(contender, work)
        except Failed as failure:  # A peer may give way under the load. No goal rests on that.
            if contender not in self.peers:
                raise
            print(failure, file=sys.stderr)
            return "failed"
        return f"{cost.wall:.1f} s, {cost.peak_mb:.0f} MB"

    def _run(self, contender, work):
        return contender.run(work, self._folder, self._provider)

    def _scaled(self, size, quick_share=20):
        return size // quick_share if self._quick else size


def _median(costs, measure):
    return statistics.median(getattr(cost, measure) for cost in costs)


def _reached(held):
    return "yes" if held else "**no**"


@contextlib.contextmanager
def provider():
    command = [sys.executable, HERE / "provider.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            yield f"http://127.0.0.1:{int(child.stdout.readline())}"
        finally:
            child.terminate()


def start_again_without_network():
    """promptfoo reports to its server even with telemetry off, so only loopback is left.

    The environment's variables stay behind too, with any keys and proxies among them.
    """
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    env = {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": str(CACHE.parent), "LANG": "C.UTF-8"}
    command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command += [sys.executable, "-m", "benchmarks.field", "--isolated", *sys.argv[1:]]
    os.chdir(ROOT)
    os.execvpe("unshare", command, env)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    either.add_argument("--write", action="store_true", help="put the tables in the manual")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.isolated:
        reinstall(contenders()[0])
        start_again_without_network()

    node = subprocess.check_output(["node", "--version"], text=True).strip()
    with tempfile.TemporaryDirectory() as folder, provider() as address:
        field = Field(folder, address, given.quick)
        field.page.say(f"Fairtrial {__version__}, measured on {machine()}. Node is {node}.")
        if given.quick:
            field.page.say("", "A quick run: its sizes are too small for any figure to hold.")
        function, model, _ = map(field.per_case, TITLES)
        field.in_flight()
        field.goals(function, model, field.at_scale())
    if given.write:
        field.page.write("field")


if __name__ == "__main__":
    main()
