"""`fairtrial audit`."""

from pathlib import Path
from typing import Any

import click

from fairtrial.cli import flags
from fairtrial.core.errors import InputError

_PATH = click.Path(path_type=Path)


@click.command("audit", short_help="Run the detectors over an agent's logs.")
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
    from fairtrial.cli.auditing import AuditPresenter, launch_audit, launch_proposal
    from fairtrial.formats.yamltext import parse_yaml
    from fairtrial.runner.auditing.suites import audit_suite, with_detectors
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
