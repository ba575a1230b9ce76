"""Draw a run for a pull request: the comment, and the transcripts that go in the job's log."""

import itertools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from fairtrial.analysis.results import Report
from fairtrial.core.case import Trial
from fairtrial.features.ci.github import PullRequest, log_url
from fairtrial.render.blocks import Card, Line, Section
from fairtrial.render.markdown import markdown, run_markdown
from fairtrial.render.trials import transcript_card, trial_card
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun

MOST_TRANSCRIPTS = 50


def find_run(store: Store, suite: Path) -> StoredRun | None:
    """Return the suite's newest run on the commit that is checked out, or `None`.

    A store that was restored from a cache may hold older runs, whose verdicts are not this job's.
    """
    commit = git_output(suite.parent, "rev-parse", "HEAD").strip() or None
    for run in store.runs():
        path = run.record.suite_path
        if path and Path(path).resolve() == suite.resolve() and run.record.git_commit == commit:
            return run
    return None


def git_output(folder: Path, *arguments: str) -> str:
    """Return what git prints in a folder, or nothing if git fails or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return done.stdout.decode(errors="replace")


def marker_of(suite: Path) -> str:
    """Return the hidden first line by which a later job finds this suite's comment."""
    prefix = git_output(suite.parent, "rev-parse", "--show-prefix").strip()
    return f"<!-- fairtrial {quote(prefix + suite.name)} -->"


def verdict_text(run: StoredRun, report: Report) -> str:
    """Return the run's report as Markdown, which calls the base by its branch's name."""
    branch = os.environ.get("GITHUB_BASE_REF")
    if branch and report.base and report.base.ref == "HEAD^1":
        report = report.model_copy(update={"base": report.base.model_copy(update={"ref": branch})})
    return run_markdown(run, report)


def no_verdict_text(suite: Path) -> str:
    """Return the Markdown for a job that ended before its run began."""
    reason = Line(f"The job ended before {suite.as_posix()} was run. The log says why.")
    return markdown(Line("NO VERDICT: this change was not evaluated"), [[reason]])


def footer(pull_request: PullRequest) -> str:
    """Return the comment's last line, which names the commit and links to the log."""
    facts = ["Fairtrial"]
    if pull_request.commit:
        facts.append(f"commit {pull_request.commit[:7]}")
    if url := log_url():
        facts.append(f"[log and transcripts]({url})")
    return f"\n<sub>{' · '.join(facts)}</sub>\n"


def failing_transcripts(run: StoredRun, report: Report) -> Iterator[Section]:
    """Yield one failing trial of each of the change's cases, with the broken cases first."""
    trials = _one_failure_a_case(run, report)
    for trial in itertools.islice(trials, MOST_TRANSCRIPTS):
        said = transcript_card(trial)
        told = {"input", "answer", trial.trace.status}
        judged = [each for each in trial_card(trial, report.scales).lines if each.label not in told]
        yield [Card(said.title, [*said.lines, *judged])]
    if next(trials, None):
        command = f"fairtrial show {run.id} --failures --transcript"
        yield [Line(f"For the rest, import the job's artifact and run: {command}", "quiet")]


def _one_failure_a_case(run: StoredRun, report: Report) -> Iterator[Trial]:
    changes = report.changed_cases.values()
    broken = [case for changed in changes for case in (*changed.broken, *changed.looks_broken)]
    seen = set()
    for case in (*broken, None):
        for trial in run.trials(failures=True, case=case):
            key = (trial.case.id, trial.variant)
            if key not in seen and run.record.variants[trial.variant].base_of is None:
                seen.add(key)
                yield trial
