"""`fairtrial rank`."""

import io
from pathlib import Path
from typing import Any

import click

from fairtrial.analysis.results import EXIT_CODES
from fairtrial.cli import flags
from fairtrial.cli.outputs import refuse_to_overwrite, refuse_to_overwrite_stored
from fairtrial.cli.session import Presenter
from fairtrial.core.atomic import write_whole
from fairtrial.core.errors import InputError
from fairtrial.features.leaderboard.document import write_ranking
from fairtrial.features.leaderboard.render import leaderboard_sections, write_comparative
from fairtrial.features.leaderboard.run import rank_logs, rank_run
from fairtrial.render.data import json_text
from fairtrial.render.run import header
from fairtrial.store.database import store_path
from fairtrial.store.store import Store

_FOR_LOGS = ("judge", "judge_cli", "samples", "rubric", "resume", "max_cost")


@click.command("rank")
@click.argument("source", metavar="[RUN | LOGS]", default="latest")
@click.option("--judge", metavar="MODEL", help="For logs: the model that rates the answers.")
@click.option("--judge-cli", metavar="CMD", help="For logs: a command that does so.")
@click.option("--samples", type=click.IntRange(1), metavar="N", help="For logs: ask it N times.")
@click.option("--rubric", metavar="FILE", help="For logs: your own categories and weights.")
@click.option("--max-cost", type=float, metavar="USD", help="For logs: stop, resumably, there.")
@click.option("--resume", is_flag=True, help="For logs: go on with an unfinished ranking.")
@click.option(
    "--profile",
    default="default",
    help="production-critical, cost-optimization, real-time, or one of the rubric's.",
)
@click.option("--metric", metavar="NAME", help="For a run: the metric that stands for quality.")
@click.option(
    "--margin",
    type=click.FloatRange(0),
    metavar="X",
    help="How far below the best is good enough. By default 0.02 of the metric's range.",
)
@flags.as_json
@click.option(
    "--output",
    "-o",
    "outputs",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path, dir_okay=False),
    help="Also write the leaderboard (.json), each scenario's winner, reasons and failures (.md), "
    "or a line for each scenario (.jsonl).",
)
@flags.store
def command(
    source: str, as_json: bool, outputs: tuple[Path, ...], store: str | None, **options: Any
) -> None:
    """Rank the variants of RUN, which is only read; or the models in LOGS, as a new run.

    \b
    Exit codes: 0 ranked, even if the data cannot tell; 2 bad input;
    3 some scores are missing; 130 interrupted.
    """
    refuse_to_overwrite_stored(outputs, store)
    refuse_to_overwrite(outputs, [source])
    presenter, store_at = Presenter(as_json), store_path(store)
    for path in outputs:
        if path.suffix.lower() not in (".json", ".md", ".jsonl"):
            raise InputError("a ranking's file must end in .json, .md or .jsonl.", str(path))

    for_logs = {name: options.pop(name) for name in _FOR_LOGS}
    if source == "latest" or not Path(source).exists():
        if not source.isalnum():
            raise InputError(f'there are no logs at "{source}". Name a file or folder of them.')
        if any(for_logs.values()):
            raise InputError(
                f'there are no logs at "{source}", and a stored run is only read. Name logs, or '
                "leave out --judge, --judge-cli, --samples, --rubric, --max-cost and --resume."
            )
        with Store(store_at) as opened:
            run = opened.find(source)
            presenter.show(header(run.record, run.id))
            leaderboard = rank_run(run, **options)
    else:
        if options.pop("metric"):
            raise InputError(
                "--metric chooses among a stored run's metrics. Leave it out for logs."
            )
        needs_judge = any(path.suffix.lower() == ".jsonl" for path in outputs)
        leaderboard = rank_logs(
            source, store=store_at, runner=presenter, needs_judge=needs_judge, **for_logs, **options
        )

    if as_json:
        click.echo(json_text(leaderboard), nl=False)
    presenter.show(*leaderboard_sections(leaderboard))
    for path in outputs:
        text = io.StringIO()
        if path.suffix.lower() == ".json":
            text.write(json_text(leaderboard))
        else:
            with Store(store_at) as opened:
                run = opened.find(leaderboard.run)
                if path.suffix.lower() == ".md":
                    write_ranking(run, leaderboard, text)
                else:
                    write_comparative(
                        run, text, profile=leaderboard.profile, metric=options.get("metric")
                    )
        write_whole(path, text.getvalue())
    lacks_scores = any(entry.unscored for entry in leaderboard.overall.entries)
    raise SystemExit(presenter.exit_code(EXIT_CODES["inconclusive"] if lacks_scores else 0))
