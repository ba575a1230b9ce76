"""Run an audit for the command line, and present it."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.audit import Audit
from fairtrial.analysis.figures import count_of, money
from fairtrial.analysis.report import report_on
from fairtrial.cli.launching import Launched, carry_out
from fairtrial.cli.main import INTERRUPTED
from fairtrial.cli.presenting import Presenter
from fairtrial.core.errors import InputError
from fairtrial.core.usage import total_usage
from fairtrial.exchange.baseline_metrics import write_baseline_metrics
from fairtrial.render.blocks import Line
from fairtrial.render.plain import one_line
from fairtrial.runner.options import RunOptions
from fairtrial.store.runs import Store
from fairtrial.suite.model import Suite


@dataclass
class AuditPresenter(Presenter):
    """With `as_baseline`, the output files get the shape of `baseline_metrics.json`."""

    as_baseline: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._baselines = self.outputs if self.as_baseline else ()
        if self.as_baseline:
            if {path.suffix.lower() for path in self.outputs} != {".json"}:
                raise InputError(
                    "--format baseline writes a JSON file. Give --output baseline_metrics.json."
                )
            self.outputs = ()

    def present_audit(self, launched: Launched) -> int:
        """Present a run that has an audit, and return the exit code."""
        with Store(launched.store) as opened:
            run = opened.find(launched.run)
            report = launched.report or report_on(run)
            self.present(run, report)
        if launched.report is None:
            return INTERRUPTED
        assert report.audit is not None
        for path in self._baselines:
            write_baseline_metrics(path, report.audit)
        return report.exit_code


def launch_audit(suite: Suite, store: str | None, presenter: AuditPresenter) -> int:
    return presenter.present_audit(carry_out(suite, RunOptions(), store, presenter))


def launch_proposal(suite: Suite, path: Path, store: str | None, presenter: AuditPresenter) -> int:
    """Each draft is tried as a stored run, so no trace is judged twice by one rubric."""
    from fairtrial.runner.auditing.proposing import propose

    tried: list[Launched] = []

    def audit(draft: Suite) -> Audit:
        launched = carry_out(draft, RunOptions(), store, presenter)
        tried.append(launched)
        report = launched.report
        if report is None or report.audit is None or not report.sound:
            raise SystemExit(presenter.present_audit(launched))  # No other draft would do better.
        return report.audit

    proposal = propose(suite, path, audit)
    facts = [str(path), count_of(proposal.drafts, "draft"), count_of(len(proposal.spent), "call")]
    if cost := total_usage(proposal.spent).cost_usd:
        facts.append(money(cost))
    unsettled = [Line(one_line(each, 400), "warning", "Unsettled:") for each in proposal.problems]
    presenter.show([Line(" · ".join(facts), "strong", "Proposed:"), *unsettled])
    return presenter.present_audit(tried[-1])
