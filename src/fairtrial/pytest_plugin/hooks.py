"""Follow a test session. A test's trials travel on its last report, from xdist's workers too."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from fairtrial.capture.session import listeners

if TYPE_CHECKING:
    from fairtrial.capture.record import Recording
    from fairtrial.pytest_plugin.evals import Evals
    from fairtrial.pytest_plugin.storing import Journal

TESTING = pytest.StashKey["Session"]()
# The phase of the report that xdist makes up for a test whose worker died.
_CRASHED = "???"


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # Read now, since tests change the environment and the working folder.
        self._store = config.getoption("fairtrial_store") or os.environ.get("FAIRTRIAL_STORE")
        self._variant: str | None = config.getoption("fairtrial_variant")
        self._judge = config.getoption("fairtrial_judge") or config.getini("fairtrial_judge")
        self._evals: Evals | None = None
        self._recordings: list[Recording] = []
        self._errors: list[BaseException] = []
        self._skipped = False
        self._started: dict[str, str] = {}
        self._journal: Journal | None = None
        self._outcome: list[str] = []

    @property
    def store(self) -> Path:
        from fairtrial.store.database import DEFAULT_PATH, store_path

        given = Path(self._store or DEFAULT_PATH).expanduser()
        return store_path(self._config.invocation_params.dir / given)

    def evals(self) -> "Evals":
        """Return the `evals` fixture of the running test."""
        from fairtrial.pytest_plugin.evals import Evals

        if self._evals is None:
            folder = self._config.rootpath
            self._evals = Evals(self._variant, self._judge or None, folder, self._recordings)
        return self._evals

    @contextmanager
    def not_recording(self) -> Iterator[None]:
        listeners.append(lambda _: None)
        try:
            yield
        finally:
            listeners.pop()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, Any, Any]:
        listeners.append(self._recordings.append)
        try:
            return (yield)
        finally:
            listeners.pop()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if call.excinfo is None:
            self._skipped &= call.when != "call"  # A subtest's skip is not its test's.
        elif report.skipped and not hasattr(report, "wasxfail"):
            self._skipped = True
        else:
            self._errors.append(call.excinfo.value)

        wants_evals = "evals" in getattr(item, "fixturenames", ())
        if call.when == "setup" and self._evals:
            report.fairtrial_started = _identity(item)
        if call.when == "teardown":
            if self._recordings or self._evals or (wants_evals and self._errors):
                from fairtrial.pytest_plugin.outcomes import lines_of

                report.fairtrial_lines = lines_of(
                    item.nodeid, _identity(item), self.evals(), self._errors, self._skipped
                )
            self._evals, self._errors, self._skipped = None, [], False
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(self._config, "workerinput"):
            return
        lines = getattr(report, "fairtrial_lines", [])
        if identity := getattr(report, "fairtrial_started", None):
            self._started[report.nodeid] = identity
        elif report.when in ("teardown", _CRASHED):
            identity = self._started.pop(report.nodeid, None)
            if identity and report.when == _CRASHED:
                from fairtrial.pytest_plugin.outcomes import lines_of

                died = ChildProcessError(str(report.longrepr))
                lines = lines_of(report.nodeid, identity, self.evals(), [died], False)
        if lines:
            from fairtrial.pytest_plugin.storing import Journal

            self._journal = self._journal or Journal(self.store)
            self._journal.add(lines)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._journal is None:
            return
        from fairtrial.core.errors import FairtrialError

        cut_short = exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail
        try:
            self._outcome = self._journal.store_as_run(self._config.rootpath, bool(cut_short))
        except FairtrialError as error:
            self._outcome = [f"The run was not stored: {error}"]
            session.exitstatus = exitstatus or pytest.ExitCode.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._outcome:
            terminalreporter.section("fairtrial")
            terminalreporter.write_line("\n".join(self._outcome))


def _identity(item: pytest.Item) -> str:
    """Return a hash of the test's code, so that a comparison notices an edited test."""
    from fairtrial.core.jsontext import fingerprint
    from fairtrial.core.usercode import code_fingerprint

    function = getattr(item, "function", None)
    return code_fingerprint(function, alone=True) if function else fingerprint(item.nodeid)
