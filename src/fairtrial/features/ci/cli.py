"""`fairtrial ci`."""

import os
import sys
from pathlib import Path

import click

from fairtrial.analysis.report import report_on, self_contained
from fairtrial.cli import flags
from fairtrial.cli.main import BAD_INPUT, print_line
from fairtrial.core.atomic import replacing
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import CallError, InputError, StoreError
from fairtrial.features.ci import comment
from fairtrial.features.ci.github import (
    Comments,
    PullRequest,
    add_to_summary,
    current_pull_request,
)
from fairtrial.features.ci.log import send_command
from fairtrial.render.blocks import Line
from fairtrial.render.markdown import markdown
from fairtrial.render.terminal import Terminal
from fairtrial.store.archive import EXTENSION, write_archive
from fairtrial.store.database import store_path
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun


@click.group("ci")
def command() -> None:
    """Steps of the workflow that `fairtrial init --ci github` writes."""


@command.command("require")
@click.argument("names", metavar="SECRET...", nargs=-1, required=True)
def require(names: tuple[str, ...]) -> None:
    """Exit with 2, and say what to do, if one of these variables is empty.

    GitHub passes a secret that it withholds as an empty variable. An app that hides the error
    would then give the same wrong answers on both sides, and seem unchanged.
    """
    missing = [name for name in names if not os.environ.get(name, "").strip()]
    if not missing:
        return
    problem = f"This job has no {', '.join(missing)}. {_how_to_get_secrets(current_pull_request())}"
    add_to_summary(markdown(Line("A secret is missing"), [[Line(problem)]]))
    send_command("error", problem)
    raise SystemExit(BAD_INPUT)


@command.command("report")
@click.argument("suite", default="suite.yaml", type=click.Path(path_type=Path))
@click.option(
    "--keep",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Also write the run to this .fairtrial file, for `fairtrial import`.",
)
@flags.store
def report(suite: Path, keep: Path | None, store: str | None) -> None:
    """Post the verdict of this commit's run of SUITE, and log its failing transcripts.

    The verdict goes in the job's summary, and in one comment that later jobs update. A comment
    that GitHub refuses is a warning, since the step that ran the suite decides the job.
    """
    if keep and keep.suffix.lower() != EXTENSION:
        raise InputError(f"the file for --keep must end in {EXTENSION}.", str(keep))
    text = _log_run(suite, store, keep) or comment.no_verdict_text(suite)
    add_to_summary(text)
    pull_request = current_pull_request()
    if pull_request is None:
        print_line("No comment was posted, since no pull request started this job.")
        return
    posting = Comments(pull_request).publish(
        comment.marker_of(suite), text + comment.footer(pull_request)
    )
    try:
        print_line(f"Posted {block_on(posting)}")
    except CallError as error:
        is_read_only = pull_request.is_from_fork and "HTTP 403" in str(error)
        reason = "A fork's pull request gets a read-only token" if is_read_only else str(error)
        send_command(
            "notice" if is_read_only else "warning",
            f"No comment was posted, and the verdict is in the job's summary. {reason}.",
        )


def _log_run(suite: Path, store: str | None, keep: Path | None) -> str | None:
    """Print the failing transcripts, and return the verdict as Markdown if there was a run."""
    if not store_path(store).exists():
        return None
    with Store(store) as opened:
        run = comment.find_run(opened, suite)
        if run is None:
            return None
        if keep:
            _keep(run, keep)
        result = report_on(run)
        Terminal(sys.stderr).show(comment.failing_transcripts(run, result))
        return comment.verdict_text(run, result)


def _keep(run: StoredRun, path: Path) -> None:
    """Write the run to a file. A failure is a warning, so that the verdict is still posted."""
    try:
        with replacing(path) as draft:
            write_archive(self_contained(run), draft)
    except (InputError, StoreError, OSError) as error:
        send_command("warning", f"The run was not kept: {error}")


def _how_to_get_secrets(pull_request: PullRequest | None) -> str:
    if pull_request and pull_request.is_from_fork:
        return (
            "GitHub gives a fork's pull request no secrets. To evaluate it, review it, push it to "
            "a branch of this repository, and open a pull request from there."
        )
    place = "Dependabot" if pull_request and pull_request.is_from_dependabot else "Actions"
    return (
        f"Add it under Settings > Secrets and variables > {place}, and run the job again. "
        "If the suite does not need it, remove it from the workflow."
    )
