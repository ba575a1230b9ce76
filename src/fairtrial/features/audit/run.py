"""Audit logs, or have a judge draft the suite that audits them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fairtrial.analysis.results import Report
from fairtrial.core.budget import Budget
from fairtrial.core.usage import Spending, Usage
from fairtrial.features.audit.model import Audit
from fairtrial.features.audit.suite import audit_suite, with_detectors
from fairtrial.runner.options import RunOptions, make_options
from fairtrial.runner.workflow import SILENT, Runner, StorePath
from fairtrial.store.database import store_path
from fairtrial.store.store import Store
from fairtrial.suite.model import Suite

if TYPE_CHECKING:
    from fairtrial.features.audit.propose import Proposal


class Proposed(NamedTuple):
    proposal: "Proposal"
    report: Report
    """The report on the last suite that was tried."""
    spent: list[Spending]
    """The judge's spending on the drafts, and then in each run."""


def audit(
    traces: str | Path,
    *,
    max_cost: float | None = None,
    resume: bool = False,
    store: StorePath = None,
    runner: Runner = SILENT,
    **settings: Any,
) -> Report:
    """Run the detectors over logs, and return the report. `settings` go to `audit_suite`."""
    options = make_options({"max_cost": max_cost, "resume": resume})
    suite = with_detectors(audit_suite(Path(traces), **settings))
    return runner.run(suite, options, store_path(store))


def propose_audit(
    traces: str | Path,
    path: str | Path,
    *,
    max_cost: float | None = None,
    store: StorePath = None,
    runner: Runner = SILENT,
    **settings: Any,
) -> Proposed:
    """Have the judge draft a suite for the insights, and write the suite to a new file.

    Each draft is tried as a stored run, so no trace is judged twice by one rubric.
    """
    from fairtrial.features.audit.propose import propose  # It loads aiohttp and Jinja.

    budget, store_at = Budget(make_options({"max_cost": max_cost}).max_cost), store_path(store)
    drafting: list[Usage] = []
    spent = [Spending()]
    reports: list[Report] = []

    def try_draft(draft: Suite) -> Audit | None:
        report = runner.run(draft, RunOptions(max_cost=max_cost and budget.dollars_left), store_at)
        reports.append(report)
        with Store(store_at) as opened:
            spent.append(opened.find(report.run).spending()["judge"])
        budget.charge(spent[-1])
        return report.audit if report.sound and not runner.interrupted else None

    suite = audit_suite(Path(traces), **settings)
    proposal = propose(suite, Path(path), try_draft, budget, drafting, store_at)
    for usage in drafting:
        spent[0].add(usage)
    return Proposed(proposal, reports[-1], spent)
