"""`fairtrial calibrate`."""

import sys
from pathlib import Path
from typing import Any

import click

from fairtrial.cli import flags
from fairtrial.cli.main import print_note
from fairtrial.cli.outputs import refuse_to_overwrite
from fairtrial.cli.session import Presenter
from fairtrial.core.atomic import write_whole
from fairtrial.features.calibration.model import SettingsError
from fairtrial.features.calibration.render import calibration_sections
from fairtrial.features.calibration.run import calibrate
from fairtrial.render.data import json_text
from fairtrial.render.terminal import Terminal


@click.command("calibrate")
@click.argument("sources", nargs=-1, metavar="[RUN... | SUITE | FILE...]")
@click.option("--metric", metavar="NAME", help="The judged metric, if there are several.")
@click.option("--labels", metavar="COLUMN|FILE", help="Where the labels are; by default the store.")
@flags.words
@click.option(
    "--judge",
    "judges",
    metavar="MODEL",
    multiple=True,
    help="Run with this judge. Repeat it to rank several.",
)
@click.option("--samples", type=click.IntRange(1), metavar="N", help="Judge each answer N times.")
@click.option(
    "--field",
    "fields",
    metavar="ROLE=COLUMN",
    multiple=True,
    help="In a file to be judged, the column of the input, answer, reference or contexts.",
)
@click.option("--rescore", metavar="RUN", help="Have the suite's judges score this run's traces.")
@click.option("--limit", type=int, metavar="N", help="Judge only the first N cases.")
@click.option("--max-cost", type=float, metavar="USD", help="The most to spend on each judge.")
@click.option("--dry-run", is_flag=True, help="Check everything and count each judge's calls.")
@click.option("--resume", is_flag=True, help="Go on with the suite's unfinished calibration.")
@click.option("--verdict", metavar="PATH", help="In recorded files, where the verdict is.")
@click.option("--swapped", metavar="PATH", help="And where it is with the second answer first.")
@click.option("--answers", nargs=2, metavar="PATH PATH", help="And where a pair's answers are.")
@flags.as_json
@click.option("--output", "-o", type=click.Path(path_type=Path), help="Also write this .json file.")
@flags.store
def command(sources: tuple[str, ...], as_json: bool, output: Path | None, **given: Any) -> None:
    """Compare a judge's verdicts with labels, and rank several judges.

    \b
    A stored run:       fairtrial calibrate latest
    A suite, run now:   fairtrial calibrate suite.yaml --labels human --judge A --judge B
    Labelled answers:   fairtrial calibrate a.csv --labels human --metric correctness --judge A
    Recorded verdicts:  fairtrial calibrate a.jsonl b.jsonl --labels human --verdict judge
    """
    if output and (output.suffix.lower() != ".json" or output.is_dir()):
        raise click.UsageError("give --output a file whose name ends in .json.")
    if given["dry_run"] and (as_json or output):
        raise click.UsageError("--dry-run has no figures to write. Leave --json and --output out.")
    refuse_to_overwrite([output] if output else [], [*sources, given["labels"]])
    runner = Presenter(as_json=not given["dry_run"])  # Progress goes to stderr.
    try:
        report, complete = calibrate(*sources, runner=runner, notice=print_note, **given)
    except SettingsError as error:
        raise click.UsageError(str(error)) from None
    if given["dry_run"]:
        return
    if output:
        write_whole(output, json_text(report))
    if as_json:
        sys.stdout.write(json_text(report))
    else:
        Terminal(sys.stdout).show(calibration_sections(report))
    raise SystemExit(0 if complete and not report.unmeasured else 3)
