"""A real Dask scheduler and workers on loopback, each started by its own command."""

import contextlib
import json
import os
import subprocess
import sys
import time

DASK = [sys.executable, "-m", "dask"]
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Cluster(contextlib.ExitStack):
    """Each process has a folder of its own under `folder`, with its log."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.workers = []

    def start(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self._start(
            "scheduler", ["scheduler", "--port", "0", "--scheduler-file", file]
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        return self

    def add_workers(self, count, **env):
        arguments = ["worker", self.address, "--no-nanny", "--nthreads", "1"]
        for _ in range(count):
            self.workers.append(self._start(f"worker-{len(self.workers)}", arguments, env))
        wait_until(lambda: self.logs().count("Registered to:") == len(self.workers))

    def logs(self):
        return "".join(log.read_text() for log in sorted(self.folder.glob("*/log")))

    def _start(self, name, arguments, env=None):
        folder = self.folder / name
        folder.mkdir(parents=True)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [*DASK, *map(str, arguments), *ON_LOOPBACK],
                cwd=folder,
                env={**os.environ, "TMPDIR": str(folder), **(env or {})},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process
