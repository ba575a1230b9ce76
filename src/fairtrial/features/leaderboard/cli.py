"""`fairtrial rank`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fairtrial.cli import flags
from fairtrial.core.atomic import write_whole

if TYPE_CHECKING:
    from fairtrial.cli.session import Presenter
    from fairtrial.store.stored_run import StoredRun
    from fairtrial.suite.model import Suite

_JUDGING = ("judge", "judge_cli", "samples", "rubric")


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
    help="Also write the leaderboard (.json), or a line for each scenario (.jsonl).",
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
    from fairtrial.cli.main import INTERRUPTED
    from fairtrial.cli.outputs import refuse_to_overwrite, refuse_to_overwrite_stored
    from fairtrial.cli.session import Presenter, run_with_progress
    from fairtrial.core.errors import InputError
    from fairtrial.render.run import header
    from fairtrial.runner.options import make_options
    from fairtrial.store.store import Store

    refuse_to_overwrite_stored(outputs, store)
    refuse_to_overwrite(outputs, [source])
    presenter = Presenter(as_json)
    judging = {name: options.pop(name) for name in _JUDGING}
    running = {name: options.pop(name) for name in ("resume", "max_cost")}
    for path in outputs:
        if path.suffix.lower() not in (".json", ".jsonl"):
            raise InputError("a ranking's file must end in .json or .jsonl.", str(path))

    if source == "latest" or not Path(source).exists():
        if not source.isalnum():
            raise InputError(f'there are no logs at "{source}". Name a file or folder of them.')
        if any((judging | running).values()):
            raise InputError(
                f'there are no logs at "{source}", and a stored run is only read. Name logs, or '
                "leave out --judge, --judge-cli, --samples, --rubric, --max-cost and --resume."
            )
        with Store(store) as opened:
            run = opened.find(source)
            presenter.show(header(run.record, run.id))
            raise SystemExit(_present(run, presenter, outputs, options))

    suite = _suite_for(Path(source), outputs, options, **judging)
    launched = run_with_progress(suite, make_options(running), store, presenter)
    with Store(launched.store) as opened:
        code = _present(opened.find(launched.run), presenter, outputs, options)
    raise SystemExit(INTERRUPTED if launched.report is None else code)


def _suite_for(
    logs: Path,
    outputs: tuple[Path, ...],
    reading: dict[str, Any],
    *,
    judge: str | None,
    judge_cli: str | None,
    samples: int | None,
    rubric: str | None,
) -> "Suite":
    """Whatever would spoil the report is refused here, before the judge is paid."""
    from fairtrial.core.errors import InputError
    from fairtrial.core.score import Scale
    from fairtrial.features.leaderboard.cases import check_profile
    from fairtrial.features.leaderboard.result import margin_for
    from fairtrial.metrics.rivals.rubrics import read_rubric
    from fairtrial.suite.load import make_suite

    if logs.suffix.lower() in (".yaml", ".yml"):
        raise InputError("this is a suite. Run it, and then rank the run.", str(logs))
    if judge and judge_cli:
        raise InputError("--judge and --judge-cli each name the judge. Give one.")
    if reading["metric"]:
        raise InputError("--metric chooses among a stored run's metrics. Leave it out for logs.")
    check_profile(reading["profile"], list(read_rubric(rubric).profiles))
    margin_for(Scale(), reading["margin"])

    keys: dict[str, Any] = {"name": f"rank-{logs.resolve().stem}", "traces": logs}
    if judge or judge_cli:
        named = {"model": judge} if judge else {"command": judge_cli}
        keys["judge"] = named | {"samples": samples or 1}
        keys["metrics"] = [{"comparative": {"rubric": rubric} if rubric else {}}]
    elif rubric or samples or any(path.suffix.lower() == ".jsonl" for path in outputs):
        raise InputError(
            "--rubric, --samples and a .jsonl file all need a judge. Add --judge or --judge-cli."
        )
    return make_suite(keys)


def _present(
    run: "StoredRun", presenter: "Presenter", outputs: tuple[Path, ...], reading: dict[str, Any]
) -> int:
    """Returns the exit code."""
    import io

    from fairtrial.analysis.report import EXIT_CODES
    from fairtrial.core.errors import InputError
    from fairtrial.features.leaderboard.render import leaderboard_sections, write_comparative
    from fairtrial.features.leaderboard.result import leaderboard_of
    from fairtrial.render.data import json_text

    leaderboard = leaderboard_of(run, **reading)
    if leaderboard is None:
        raise InputError(
            f"run {run.id} has one variant, {next(iter(run.record.variants))}, and a ranking "
            "needs two. Give the suite `variants`, repeat --model, or add another model's logs."
        )
    if presenter.as_json:
        click.echo(json_text(leaderboard), nl=False)
    presenter.show(*leaderboard_sections(leaderboard))
    for path in outputs:
        text = io.StringIO()
        if path.suffix.lower() == ".json":
            text.write(json_text(leaderboard))
        else:
            write_comparative(run, text, profile=leaderboard.profile, metric=reading["metric"])
        write_whole(path, text.getvalue())
    lacking = any(entry.unscored for entry in leaderboard.overall.entries)
    return EXIT_CODES["inconclusive"] if lacking else 0
