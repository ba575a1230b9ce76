"""`fairtrial explain`."""

import sys
from pathlib import Path
from typing import Any

import click

from fairtrial.analysis.results import EXIT_CODES
from fairtrial.cli import flags
from fairtrial.cli.outputs import check_output, refuse_to_overwrite, refuse_to_overwrite_stored
from fairtrial.cli.stages import showing_stages
from fairtrial.core.atomic import write_whole
from fairtrial.core.jsontext import encodable
from fairtrial.core.numbers import count_of
from fairtrial.features.explain.explanation import DryRun
from fairtrial.features.explain.render import sections_of
from fairtrial.features.explain.run import draw_sheet, explain
from fairtrial.render.blocks import Line
from fairtrial.render.data import json_text
from fairtrial.render.markdown import markdown
from fairtrial.render.terminal import Terminal


@click.command("explain")
@click.argument("run", default="latest")
@click.option("--against", metavar="RUN", help="Give each category's change since this run.")
@click.option("--ask", metavar="QUESTION", help="Put a yes-or-no question to every trace.")
@click.option("--judge", metavar="MODEL", help="The judge. By default, the suite's.")
@click.option("--no-judge", is_flag=True, help="Group by what code can see, and call nothing.")
@click.option("--metric", metavar="NAME", help="Explain only this metric's failures, and crashes.")
@click.option("--categories", metavar="FILE", help="By default categories.yaml, beside the suite.")
@click.option(
    "--sample", type=click.IntRange(1), metavar="N", help="Write N failures to label, to -o FILE."
)
@click.option("--labels", metavar="FILE", help="Measure the assignment against these labels.")
@click.option("--max-cost", type=float, metavar="USD", help="The most to spend.")
@click.option("--concurrency", type=int, metavar="N", help="The most calls in flight.")
@click.option("--dry-run", is_flag=True, help="Check everything and count the calls; make none.")
@flags.as_json
@flags.output
@flags.store
def command(
    run: str,
    no_judge: bool,
    sample: int | None,
    as_json: bool,
    outputs: tuple[Path, ...],
    store: str | None,
    **options: Any,
) -> None:
    """Say how RUN fails, and what to fix first. RUN may end in :VARIANT.

    With --ask, RUN may also be a file or folder of logs. Replies are cached, so the same command
    goes on where it stopped.

    \b
    Exit codes: 0 done; 2 bad input; 3 stopped short; 130 interrupted.
    """
    if no_judge and options["judge"]:
        raise click.UsageError("--judge and --no-judge contradict each other. Give one.")
    if sample:
        _write_sheet(run, sample, outputs, store, options)
        return
    for path in outputs:
        if path.suffix.lower() not in (".json", ".md"):
            raise click.UsageError("an explanation is written as .json or .md. Rename --output.")
        check_output(path)
    refuse_to_overwrite_stored(outputs, store)
    refuse_to_overwrite(outputs, [run, options["labels"]])

    if no_judge:
        options["judge"] = False
    with showing_stages("judge call") as progress:
        result = explain(run, **options, progress=progress, store=store)

    sections = sections_of(result)
    if as_json:
        click.echo(json_text(result), nl=False)
    Terminal(sys.stderr if as_json else sys.stdout).show(sections)
    if isinstance(result, DryRun):
        return
    for path in outputs:
        is_json = path.suffix.lower() == ".json"
        text = json_text(result) if is_json else markdown(Line("Explanation"), sections)
        write_whole(path, encodable(text))
    if not result.is_complete:
        raise SystemExit(EXIT_CODES["inconclusive"])


def _write_sheet(
    run: str, size: int, outputs: tuple[Path, ...], store: str | None, options: dict[str, Any]
) -> None:
    metric = options.pop("metric")
    if len(outputs) != 1 or any(options.values()):
        raise click.UsageError("--sample takes one -o FILE.csv, and of the other flags --metric.")
    drawn = draw_sheet(run, size, outputs[0], metric=metric, store=store)
    click.echo(
        f'Drew {count_of(drawn, "failure")}. Put a category or "other" in each label cell. '
        f"Then: fairtrial explain {run} --labels {outputs[0].name}",
        err=True,
    )
