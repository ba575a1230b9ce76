"""`fairtrial audit`."""

from pathlib import Path
from typing import Any

import click

from fairtrial.analysis.results import EXIT_CODES
from fairtrial.cli import flags
from fairtrial.cli.session import Presenter
from fairtrial.core.errors import InputError
from fairtrial.core.numbers import count_of, money
from fairtrial.features.audit.render import write_baseline_metrics
from fairtrial.features.audit.run import Proposed, audit, propose_audit
from fairtrial.formats.yaml import parse_yaml
from fairtrial.render.blocks import Line, Section, one_line
from fairtrial.store.database import store_path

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
    proposal: Path | None,
    resume: bool,
    shape: str,
    as_json: bool,
    outputs: tuple[Path, ...],
    store: str | None,
    **settings: Any,
) -> None:
    """Audit TRACES: a log, a folder of logs, or a suite file that has `traces`.

    \b
    Exit codes: 0 done; 1 an expectation broke, or a gate failed;
    2 bad input; 3 inconclusive; 130 interrupted.
    """
    if proposal and resume:
        raise InputError(
            "--propose starts afresh. To finish a draft: fairtrial audit FILE --resume"
        )
    presenter, store_at = Presenter(as_json, outputs), store_path(store)
    if shape == "baseline":
        if {path.suffix.lower() for path in outputs} != {".json"}:
            raise InputError(
                "--format baseline writes a JSON file. Give --output baseline_metrics.json."
            )
        presenter.outputs = ()
    settings["metrics"] = [parse_yaml(metric, "--metric").value for metric in metrics]

    if proposal:
        proposed = propose_audit(traces, proposal, store=store_at, runner=presenter, **settings)
        presenter.show(_proposal_section(proposed, proposal))
        report = proposed.report
        stopped_short = proposed.proposal.stopped_short
        code = report.exit_code or (EXIT_CODES["inconclusive"] if stopped_short else 0)
    else:
        report = audit(traces, resume=resume, store=store_at, runner=presenter, **settings)
        code = report.exit_code
    presenter.present_stored(report, store_at)
    if shape == "baseline" and report.audit and not presenter.interrupted:
        for path in outputs:
            write_baseline_metrics(path, report.audit)
    raise SystemExit(presenter.exit_code(code))


def _proposal_section(proposed: Proposed, path: Path) -> Section:
    proposal, _, spent = proposed
    facts = [str(path), count_of(proposal.drafts, "draft")] if proposal.drafts else ["nothing"]
    facts.append(count_of(sum(each.calls for each in spent), "call"))
    cost = sum(each.cost_usd for each in spent)
    if cost and not any(each.unknown_cost for each in spent):
        facts.append(money(cost))
    unsettled = [Line(one_line(each, 400), "warning", "Unsettled:") for each in proposal.problems]
    return [Line(" · ".join(facts), "strong", "Proposed:"), *unsettled]
