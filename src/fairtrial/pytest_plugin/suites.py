"""Collect a suite file as a test."""

import re
from pathlib import Path
from typing import Any

import pytest

from fairtrial.pytest_plugin.hooks import TESTING

_SOURCE_KEY = re.compile(rb"""^(\xef\xbb\xbf)?["']?(cases|traces)["']?\s*:""", re.MULTILINE)


def is_suite(path: Path, parent: pytest.Collector) -> bool:
    """Return whether a file matches `fairtrial_suites`, or was named and looks like a suite."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    if any(path.match(pattern) for pattern in parent.config.getini("fairtrial_suites")):
        return True
    return parent.session.isinitpath(path) and bool(_SOURCE_KEY.search(path.read_bytes()))


class SuiteFile(pytest.File):
    def collect(self) -> list[pytest.Item]:
        return [SuiteTest.from_parent(self, name="gates")]


class SuiteTest(pytest.Item):
    """A test that passes exactly when `fairtrial run` would exit with 0."""

    def runtest(self) -> None:
        from fairtrial.api import run_suite
        from fairtrial.core.errors import FairtrialError
        from fairtrial.core.secrets import redact

        session = self.config.stash[TESTING]
        try:
            with session.not_recording():
                run = run_suite(self.path, store=session.store)
        except FairtrialError as error:
            problem = redact(str(error))
        else:
            if run.report.exit_code == 0:
                print(run)
                return
            problem = str(run)
        pytest.fail(problem, pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.path.name
