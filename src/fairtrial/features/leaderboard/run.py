"""Rank the variants of a stored run, or the models in logs."""

from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.score import Scale
from fairtrial.features.leaderboard.cases import check_profile
from fairtrial.features.leaderboard.model import Leaderboard, contenders
from fairtrial.features.leaderboard.result import leaderboard_of, margin_for
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE, read_rubric
from fairtrial.runner.options import make_options
from fairtrial.runner.workflow import SILENT, Runner, StorePath
from fairtrial.store.database import store_path
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.load import make_suite


def rank_run(run: StoredRun, **options: Any) -> Leaderboard:
    """Return `leaderboard_of(run, **options)`, or raise `InputError` if there is one variant."""
    leaderboard = leaderboard_of(run, **options)
    if leaderboard is None:
        raise InputError(
            f"run {run.id} has one variant, {contenders(run.record)[0]}, and a ranking "
            "needs two. Give the suite `variants`, repeat --model, or add another model's logs."
        )
    return leaderboard


def rank_logs(
    logs: str | Path,
    *,
    judge: str | None = None,
    judge_cli: str | None = None,
    samples: int | None = None,
    rubric: str | None = None,
    profile: str = DEFAULT_PROFILE,
    margin: float | None = None,
    needs_judge: bool = False,
    store: StorePath = None,
    runner: Runner = SILENT,
    **options: Any,
) -> Leaderboard:
    """Store the logs as a new run, and rank their models.

    The arguments are the flags of `fairtrial rank`, and `options` are `resume` and `max_cost`.
    With `needs_judge`, a ranking by usage alone is refused. All are checked before a judge is paid.
    """
    logs, store = Path(logs), store_path(store)
    if logs.suffix.lower() in (".yaml", ".yml"):
        raise InputError("this is a suite. Run it, and then rank the run.", str(logs))
    if judge and judge_cli:
        raise InputError("--judge and --judge-cli each name the judge. Give one.")
    check_profile(profile, list(read_rubric(rubric).profiles))
    margin_for(Scale(), margin)

    keys: dict[str, Any] = {"name": f"rank-{logs.resolve().stem}", "traces": logs}
    if judge or judge_cli:
        named = {"model": judge} if judge else {"command": judge_cli}
        keys["judge"] = named | {"samples": samples or 1}
        keys["metrics"] = [{"comparative": {"rubric": rubric} if rubric else {}}]
    elif rubric or samples or needs_judge:
        raise InputError(
            "--rubric, --samples and a .jsonl file all need a judge. Add --judge or --judge-cli."
        )
    report = runner.run(make_suite(keys), make_options(options), store)
    with Store(store) as opened:
        return rank_run(opened.find(report.run), profile=profile, margin=margin)
