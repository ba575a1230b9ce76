"""`fairtrial run`."""

from pathlib import Path
from typing import Any

import click

from fairtrial.cli import flags
from fairtrial.features.fixtures import cli as fixtures
from fairtrial.features.monitor import cli as monitor


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise click.BadParameter(f'"{pair}" has no "=". Write KEY=VALUE.')
        if pairs.setdefault(key, value) != value:
            raise click.BadParameter(f'"{key}" is given two values. Give one.')
    return pairs


@click.command("run")
@click.argument("suite", default="suite.yaml")
@click.option(
    "--where",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_pairs,
    help="Only cases with this value in a field or in their metadata.",
)
@click.option("--case", metavar="ID", multiple=True, help="Only this case.")
@click.option("--tag", multiple=True, help="Only cases with this tag; all must match.")
@click.option("--variant", metavar="NAME", multiple=True, help="Only this variant.")
@click.option("--model", multiple=True, help="Use this model. Repeat it for a variant each.")
@click.option("--limit", type=int, metavar="N", help="Only the first N cases.")
@click.option("--repeats", type=int, metavar="N", help="Trials of each case and variant.")
@click.option("--concurrency", type=int, metavar="N", help="The most calls in flight.")
@click.option("--resume", is_flag=True, help="Go on with the suite's last unfinished run.")
@click.option("--ignore-changes", is_flag=True, help="Resume although the target's files changed.")
@click.option("--no-cache", is_flag=True, help="Use no cached answer or judgement.")
@click.option("--only-failed", is_flag=True, help="Run again what failed last time.")
@click.option("--run", metavar="RUN", help="Another run for --resume or --only-failed.")
@click.option("--rescore", metavar="RUN", help="Score a run's traces again; calls no target.")
@click.option("--dry-run", is_flag=True, help="Check everything and count the calls.")
@click.option("--max-cost", type=float, metavar="USD", help="Stop, resumably, at this cost.")
@click.option("--fail-fast", is_flag=True, help="Stop at the first trial that does not pass.")
@click.option("--exact", is_flag=True, help="Have `fields` compare whole values, with no judge.")
@click.option(
    "--missing",
    type=click.Choice(["fail", "ignore"]),
    help="What `fields` makes of a key that the answer lacks.",
)
@click.option("--stop-early", is_flag=True, help="Stop once every gate is settled.")
@click.option(
    "--inconclusive",
    type=click.Choice(["pass", "fail"]),
    help="Settle a gate that has too few cases this way.",
)
@flags.scaling
@monitor.options
@fixtures.options
@flags.transcript
@flags.as_json
@flags.output
@flags.store
def command(
    suite: str,
    missing: str | None,
    dry_run: bool,
    transcript: bool,
    as_json: bool,
    outputs: tuple[Path, ...],
    store: str | None,
    **options: Any,
) -> None:
    """Run SUITE, which is suite.yaml by default; or a folder of fixtures, with --cli.

    \b
    Exit codes: 0 pass, or finished with no gates; 1 a gate failed;
    2 bad input, before any call; 3 inconclusive; 130 interrupted.
    For fixtures, 1 is any FAIL or ERROR, or no case found.
    """
    from fairtrial.cli.session import Presenter, run_and_report, show_dry_run
    from fairtrial.features.fixtures.suite import with_missing
    from fairtrial.runner.options import make_options
    from fairtrial.suite.load import load_suite

    presenter = Presenter(as_json, outputs, transcript)
    for_fixtures = fixtures.take_flags(options)
    ports = monitor.take_flags(options)
    chosen = make_options(options)
    if ports is None and fixtures.is_meant(Path(suite), for_fixtures):
        from fairtrial.features.fixtures.cli import FixtureRun

        run = FixtureRun(Path(suite), for_fixtures, chosen, store, presenter)
        raise SystemExit(run.start(missing, dry_run=dry_run))

    loaded = with_missing(load_suite(suite), missing)
    if ports is not None:
        raise SystemExit(
            monitor.follow_suite(loaded, ports, chosen, store, presenter, dry_run=dry_run)
        )
    if dry_run:
        show_dry_run(loaded, chosen, store, presenter)
    else:
        raise SystemExit(run_and_report(loaded, chosen, store, presenter))
