"""How a feature's workflow, such as a calibration or an audit, starts the runs that it needs."""

import os
from contextlib import chdir
from pathlib import Path
from typing import Protocol

from fairtrial.analysis.results import Report
from fairtrial.core.concurrency import block_on
from fairtrial.runner.execute import execute
from fairtrial.runner.options import RunOptions
from fairtrial.runner.prepare import prepare
from fairtrial.suite.model import Suite

StorePath = str | os.PathLike[str] | None


class Runner(Protocol):
    """Runs suites. The command line's runner, `cli.session.Presenter`, also shows progress."""

    interrupted: bool
    """Whether Ctrl-C ended a run. A runner may let `KeyboardInterrupt` through instead."""

    def run(self, suite: Suite, options: RunOptions, store: Path) -> Report:
        """Run the suite, and return the report."""

    def check(self, suite: Suite, options: RunOptions, store: Path, *, show: bool = False) -> None:
        """Raise whatever would keep the run from starting. `show` asks for a count of its calls."""


class SilentRunner:
    """The runner for Python callers, which prints nothing."""

    interrupted = False

    def run(self, suite: Suite, options: RunOptions, store: Path) -> Report:
        # The caller gets its working folder back, whatever the target does with it.
        with chdir("."), prepare(suite, options, store) as plan:
            return block_on(execute(plan))

    def check(self, suite: Suite, options: RunOptions, store: Path, *, show: bool = False) -> None:
        with chdir("."), prepare(suite, options, store):
            pass


SILENT = SilentRunner()
