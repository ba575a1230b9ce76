"""The pytest plugin. Every pytest run loads it, so whatever is heavy is imported on first use."""

from typing import TYPE_CHECKING

import pytest

from fairtrial.pytest_plugin.hooks import TESTING, Session
from fairtrial.pytest_plugin.suites import SuiteFile, is_suite

if TYPE_CHECKING:
    from pathlib import Path

    from fairtrial.pytest_plugin.evals import Evals


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fairtrial")
    group.addoption(
        "--fairtrial-variant",
        metavar="NAME",
        help="The variant that this session's recordings are stored as. By default, their model.",
    )
    group.addoption(
        "--fairtrial-store",
        metavar="PATH",
        help="The store. By default FAIRTRIAL_STORE, or .fairtrial/runs.db.",
    )
    judge = "The judge of metrics that need one, as PROVIDER/MODEL."
    group.addoption("--fairtrial-judge", metavar="MODEL", help=judge)
    parser.addini("fairtrial_judge", judge)
    parser.addini(
        "fairtrial_suites",
        "Patterns of the suite files to collect as tests.",
        type="args",
        default=["*.eval.yaml", "*.eval.yml"],
    )


def pytest_configure(config: pytest.Config) -> None:
    config.stash[TESTING] = session = Session(config)
    config.pluginmanager.register(session, "fairtrial-session")


def pytest_collect_file(file_path: "Path", parent: pytest.Collector) -> SuiteFile | None:
    return SuiteFile.from_parent(parent, path=file_path) if is_suite(file_path, parent) else None


@pytest.fixture
def evals(request: pytest.FixtureRequest) -> "Evals":
    """Record with `evals.record(...)`, and assert on metrics with `evals.check(...)`."""
    return request.config.stash[TESTING].evals()
