"""Run an audit for the command line, and present it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.audit import Audit, audit_of
from fairtrial.analysis.figures import count_of, money
from fairtrial.analysis.report import EXIT_CODES, Report, report_on
from fairtrial.cli.launching import Launched, carry_out
from fairtrial.cli.main import INTERRUPTED
from fairtrial.cli.presenting import Presenter
from fairtrial.core.errors import InputError
from fairtrial.core.usage import total_usage
from fairtrial.exchange.baseline_metrics import write_baseline_metrics
from fairtrial.render.audit import audit_banner, audit_sections
from fairtrial.render.blocks import TONE_OF_VERDICT, Line, Section
from fairtrial.render.plain import one_line
from fairtrial.render.summary import banner
from fairtrial.runner.options import RunOptions
from fairtrial.store.run import StoredRun
from fairtrial.store.runs import Store
from fairtrial.suite.model import Suite


class AuditedReport(Report):
    audit: Audit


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
            report = _audited(run, launched.report)
            self.present(run, report, _sections(report))
        if launched.report is None:
            return INTERRUPTED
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
        if (
            launched.report is None or not launched.report.sound
        ):  # No other draft would fare better.
            raise SystemExit(presenter.present_audit(launched))
        with Store(launched.store) as opened:
            return _audited(opened.find(launched.run), launched.report).audit

    proposal = propose(suite, path, audit)
    facts = [str(path), count_of(proposal.drafts, "draft"), count_of(len(proposal.spent), "call")]
    if cost := total_usage(proposal.spent).cost_usd:
        facts.append(money(cost))
    unsettled = [Line(one_line(each, 400), "warning", "Unsettled:") for each in proposal.problems]
    presenter.show([Line(" · ".join(facts), "strong", "Proposed:"), *unsettled])
    return presenter.present_audit(tried[-1])


def _audited(run: StoredRun, report: Report | None) -> AuditedReport:
    fields = dict(report or report_on(run))
    audit = fields.get("audit") or audit_of(run)
    assert audit is not None
    if audit.broken:
        fields["verdict"] = "fail"
    return AuditedReport(**fields | {"audit": audit})


def _sections(report: AuditedReport) -> Iterator[Section]:
    yield from audit_sections(report.audit)
    lines = [
        Line(f"{gate.gate}: {gate.reason}", TONE_OF_VERDICT[gate.verdict], f"Gate {gate.verdict}:")
        for gate in report.gates
    ]
    if (judge := report.spent["judge"]).calls:
        cost = "price unknown" if judge.cost_usd is None else money(judge.cost_usd)
        lines.append(Line(f"{count_of(judge.calls, 'call')} · {cost}", "strong", "Judge:"))
    if report.stopped:
        lines.append(Line(report.stopped, "warning", "Stopped:"))
    is_plain = not report.gates and report.exit_code == EXIT_CODES["pass"]
    yield [
        *lines,
        audit_banner(report.audit) if is_plain or report.audit.broken else banner(report),
    ]
