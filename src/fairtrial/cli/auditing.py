"""Run an audit for the command line, and present it."""

from dataclasses import dataclass
from pathlib import Path

from fairtrial.analysis.audit import Audit
from fairtrial.analysis.figures import count_of, money
from fairtrial.analysis.report import EXIT_CODES, report_on
from fairtrial.cli.launching import Launched, carry_out
from fairtrial.cli.main import INTERRUPTED
from fairtrial.cli.presenting import Presenter
from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.core.usage import Usage
from fairtrial.exchange.baseline_metrics import write_baseline_metrics
from fairtrial.render.blocks import Line
from fairtrial.render.plain import one_line
from fairtrial.runner.options import RunOptions
from fairtrial.store.runs import Store
from fairtrial.store.spending import Spending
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


def launch_audit(
    suite: Suite, options: RunOptions, store: str | None, presenter: AuditPresenter
) -> int:
    return presenter.present_audit(carry_out(suite, options, store, presenter))


def launch_proposal(
    suite: Suite, path: Path, max_cost: float | None, store: str | None, presenter: AuditPresenter
) -> int:
    """Each draft is tried as a stored run, so no trace is judged twice by one rubric."""
    from fairtrial.runner.auditing.proposing import propose

    budget = Budget(max_cost)
    drafting: list[Usage] = []
    spent = [Spending()]
    tried: list[Launched] = []

    def audit(draft: Suite) -> Audit | None:
        launched = carry_out(
            draft, RunOptions(max_cost=max_cost and budget.dollars_left), store, presenter
        )
        tried.append(launched)
        with Store(launched.store) as opened:
            spent.append(opened.find(launched.run).spending()["judge"])
        budget.charge(spent[-1])
        return launched.report.audit if launched.report and launched.report.sound else None

    proposal = propose(suite, path, audit, budget, drafting)
    for usage in drafting:
        spent[0].add(usage)
    facts = [str(path), count_of(proposal.drafts, "draft")] if proposal.drafts else ["nothing"]
    facts.append(count_of(sum(each.calls for each in spent), "call"))
    cost = sum(each.cost_usd for each in spent)
    if cost and not any(each.unknown_cost for each in spent):
        facts.append(money(cost))
    unsettled = [Line(one_line(each, 400), "warning", "Unsettled:") for each in proposal.problems]
    presenter.show([Line(" · ".join(facts), "strong", "Proposed:"), *unsettled])
    code = presenter.present_audit(tried[-1])
    return code or (EXIT_CODES["inconclusive"] if proposal.stopped_short else 0)
