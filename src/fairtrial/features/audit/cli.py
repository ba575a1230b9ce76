"""`fairtrial audit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from fairtrial.analysis.report import EXIT_CODES, report_on
from fairtrial.cli import flags
from fairtrial.cli.main import INTERRUPTED
from fairtrial.cli.session import Presenter, StartedRun, run_with_progress
from fairtrial.core.budget import Budget
from fairtrial.core.errors import InputError
from fairtrial.core.numbers import count_of, money
from fairtrial.core.usage import Spending, Usage
from fairtrial.features.audit.model import Audit
from fairtrial.features.audit.render import write_baseline_metrics
from fairtrial.render.blocks import Line, one_line
from fairtrial.runner.options import RunOptions
from fairtrial.store.store import Store
from fairtrial.suite.model import Suite

_PATH = click.Path(path_type=Path)


@click.command("audit")
@click.argument("traces", type=_PATH)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    help="One more metric, as a suite lists it: 'agent.order: {first: a, then: b}'.",
)
@click.option("--log-format", metavar="NAME", help="Read only this format. By default, any.")
@click.option("--insights", type=_PATH, metavar="FILE", help="Map these insights to metrics.")
@click.option("--notes", type=_PATH, metavar="FILE", help="Notes on the domain and its tools.")
@click.option("--min-events", type=int, metavar="N", help="Fewer is directional-only. Default 5.")
@click.option("--max-overlap", type=float, metavar="SHARE", help="Flag above it. Default 0.7.")
@click.option("--judge", metavar="MODEL", help="The judge, for --propose and for rubrics.")
@click.option(
    "--propose",
    "proposal",
    type=_PATH,
    is_flag=False,
    flag_value="audit.yaml",
    metavar="[FILE]",
    help="Have the judge draft a suite for the insights: a new file, audit.yaml by default.",
)
@click.option("--max-cost", type=float, metavar="USD", help="The most to spend in all.")
@click.option("--resume", is_flag=True, help="Finish the last unfinished audit of these logs.")
@click.option(
    "--format",
    "shape",
    type=click.Choice(["report", "baseline"]),
    default="report",
    help="What --output writes: the report, or the shape of baseline_metrics.json.",
)
@flags.as_json
@flags.output
@flags.store
def command(
    traces: Path,
    metrics: tuple[str, ...],
    log_format: str | None,
    judge: str | None,
    proposal: Path | None,
    max_cost: float | None,
    resume: bool,
    shape: str,
    as_json: bool,
    outputs: tuple[Path, ...],
    store: str | None,
    **rules: Any,
) -> None:
    """Audit TRACES: a log, a folder of logs, or a suite file that has `traces`.

    \b
    Exit codes: 0 done; 1 an expectation broke, or a gate failed;
    2 bad input; 3 inconclusive; 130 interrupted.
    """
    from fairtrial.features.audit.suite import audit_suite, with_detectors
    from fairtrial.formats.yaml import parse_yaml
    from fairtrial.runner.options import make_options

    if proposal and resume:
        raise InputError(
            "--propose starts afresh. To finish a draft: fairtrial audit FILE --resume"
        )
    options = make_options({"max_cost": max_cost, "resume": resume})
    presenter = AuditPresenter(as_json, outputs, as_baseline=shape == "baseline")
    listings = [parse_yaml(metric, "--metric").value for metric in metrics]
    suite = audit_suite(traces, metrics=listings, rules=rules, judge=judge, log_format=log_format)
    if proposal:
        raise SystemExit(launch_proposal(suite, proposal, options.max_cost, store, presenter))
    raise SystemExit(launch_audit(with_detectors(suite), options, store, presenter))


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

    def present_audit(self, launched: StartedRun) -> int:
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
    return presenter.present_audit(run_with_progress(suite, options, store, presenter))


def launch_proposal(
    suite: Suite, path: Path, max_cost: float | None, store: str | None, presenter: AuditPresenter
) -> int:
    """Each draft is tried as a stored run, so no trace is judged twice by one rubric."""
    from fairtrial.features.audit.propose import propose

    budget = Budget(max_cost)
    drafting: list[Usage] = []
    spent = [Spending()]
    tried: list[StartedRun] = []

    def audit(draft: Suite) -> Audit | None:
        launched = run_with_progress(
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
