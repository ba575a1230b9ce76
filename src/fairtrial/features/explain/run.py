"""`explain`, as Python calls it and as the command does."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import InputError
from fairtrial.core.secrets import redacted, redacted_json, register_environment_secrets
from fairtrial.features.explain.categories import (
    check_writable,
    default_file,
    read_categories,
    write_categories,
)
from fairtrial.features.explain.explanation import Answers, DryRun, Explanation
from fairtrial.features.explain.failures import Subject, find_variants, subject_of
from fairtrial.features.explain.grouping import group_failures
from fairtrial.features.explain.judged import judge_failures
from fairtrial.features.explain.labels import check_labels, read_labels, write_sheet
from fairtrial.features.explain.question import Traces, put_question, traces_in_logs, traces_of_run
from fairtrial.features.explain.result import OTHER_DEFINED, explanation_of, judged_explanation
from fairtrial.formats.text import read_text
from fairtrial.runner.asking import Judging, Spent, Watcher, open_session
from fairtrial.store.database import store_path
from fairtrial.store.explanations import save_explanation
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun
from fairtrial.suite.load import load_suite, make_suite
from fairtrial.suite.model import Suite

if TYPE_CHECKING:
    from fairtrial.api import Run

File = str | os.PathLike[str]
_NO_JUDGE = "Give --judge PROVIDER/MODEL, or add a `judge` to the suite."


def explain(
    run: "Run | File" = "latest",
    *,
    against: "Run | str | None" = None,
    ask: str | None = None,
    judge: Any = None,
    metric: str | None = None,
    categories: File | None = None,
    labels: File | None = None,
    max_cost: float | None = None,
    concurrency: int | None = None,
    dry_run: bool = False,
    progress: Watcher | None = None,
    store: File | None = None,
) -> Any:
    """Sort a run's failures into categories, or put one question to each of its traces.

    It returns an `Explanation`; with `ask`, the `Answers`; and with `dry_run`, a `DryRun`.

    Args:
        run: A `Run`, or its name, which may end in `:variant`. With `ask`, also a path to logs.
        against: An earlier run, for each category's paired change.
        ask: A yes-or-no question for every trace, in place of the categories.
        judge: A model's name, a judge's settings or a judge. By default, that of the run's suite
            file. With `False`, or with none, code groups the failures and nothing is called.
        metric: Count only this metric's failures, besides crashes.
        categories: The file of categories, which is drafted if it does not exist.
        labels: A table of people's categories for some failures, to measure the assignment by.
        max_cost: The most dollars to spend. The same call again goes on from there.
        concurrency: The most calls in flight. By default, the suite's.
        dry_run: Check everything and count the calls, but make none.
        progress: Called with the stage, the items done, their total and the spending.
        store: By default that of the `Run`, `FAIRTRIAL_STORE`, or `.fairtrial/runs.db`.

    Example:
        >>> cases = [{"input": word, "reference": word.upper()} for word in "abcde"]
        >>> run = fairtrial.evaluate(cases, lambda word: "No idea", ["exact"])
        >>> [(each.name, each.count) for each in fairtrial.explain(run).categories]
        [('answered "No idea"', 5)]
    """
    register_environment_secrets()
    if ask is not None and (against or metric or categories or labels):
        raise InputError("--ask takes no --against, --metric, --categories or --labels.")
    if ask is not None and not ask.strip():
        raise InputError('the question is empty. Ask one such as "Did it promise a refund?".')
    path = store_path(store or getattr(run, "store", None))

    def terms_for(suite: Suite | None) -> Judging | None:
        folder = suite.folder if suite else Path()
        chosen = suite.judge if suite and judge is None else judge
        chosen = make_suite({"judge": None if chosen is False else chosen}).judge
        most = (suite or Suite()).concurrency if concurrency is None else concurrency
        terms = Judging(chosen, folder, path, most, max_cost, dry_run, progress)
        terms.check()
        return None if chosen is None else terms

    name = _name_of(run)
    if _names_logs(run, path):
        if ask is None:
            raise InputError(
                "logs have no scores to tell a failure by. Put a question to them with --ask, or "
                f"store them first: fairtrial audit {name}, and then fairtrial explain.",
                name,
            )
        beside = (
            load_suite("suite.yaml") if judge is None and Path("suite.yaml").is_file() else None
        )
        return _answer(ask, traces_in_logs(Path(name)), terms_for(beside))

    with Store(path) as opened:
        stored, variants = find_variants(opened, name)
        suite = None if judge is False else _suite_of(stored, needed=judge is None)
        terms = terms_for(suite)
        if ask is not None:
            return _answer(ask, traces_of_run(stored, variants), terms)
        earlier = find_variants(opened, _name_of(against)) if against else None
        subject = subject_of(stored, variants, earlier, metric)
        if terms is None:
            if categories or labels:
                raise InputError(f"only a judge assigns failures to your categories. {_NO_JUDGE}")
            is_plain = judge is None and not (suite or against or dry_run)
            if is_plain and (kept := _as_stored(subject, metric)):
                return kept
            return _by_code(subject, dry_run=dry_run, by_choice=judge is False)
        file = Path(categories or default_file(suite.path if suite else None, stored.record.suite))
        return _by_judge(subject, terms, file, Path(labels) if labels else None)


def draw_sheet(
    run: "Run | str", size: int, file: File, *, metric: str | None = None, store: File | None = None
) -> int:
    """Write `size` random failures to a new CSV file for people to label, and return how many."""
    register_environment_secrets()
    with Store(store or getattr(run, "store", None)) as opened:
        subject = subject_of(*find_variants(opened, _name_of(run)), metric=metric)
        return write_sheet(subject, size, Path(file))


def _name_of(run: "Run | File") -> str:
    return os.fspath(run) if isinstance(run, str | os.PathLike) else run.id


def _names_logs(run: "Run | File", store: Path) -> bool:
    """Return whether this is a path. A run's name wins over a file that has the same."""
    if not isinstance(run, str):
        return isinstance(run, os.PathLike)
    if not os.path.lexists(run):
        return bool(Path(run.partition(":")[0]).suffix or os.sep in run.partition(":")[0])
    with suppress(InputError), Store(store) as opened:
        find_variants(opened, run)
        return False
    return True


def _suite_of(run: StoredRun, *, needed: bool) -> Suite | None:
    """Return the run's suite as its file is now, or `None` if the file is not here.

    The stored text is never used: its secrets are gone, and an imported run could name any command.
    """
    file = run.record.suite_path
    if file is None or not Path(file).is_file():
        return None
    try:
        suite = load_suite(file)
    except InputError:
        if needed and run.record.judge:
            raise
        return None
    # A suite is named after its folder, which is another after a move or on another machine.
    is_same = suite.title == run.record.suite or read_text(Path(file)) == run.record.suite_text
    return suite if is_same else None


def _answer(question: str, traces: Traces, terms: Judging | None) -> Answers | DryRun:
    if terms is None:
        raise InputError(f"--ask needs a judge. {_NO_JUDGE}")

    async def work() -> Answers | DryRun:
        async with open_session(terms, "explain", traces.name) as session:
            return await put_question(session, question.strip(), traces)

    return redacted(block_on(work()))


def _as_stored(subject: Subject, metric: str | None) -> Explanation | None:
    """Return what a judge said of these same failures, as of a run that was imported."""
    kept = judged_explanation(subject.run)
    variants = tuple(side.variant for side in subject.sides)
    if kept is None or (kept.metric, kept.variants) != (metric, variants):
        return None
    notice = "This explanation was stored with the run, and no judge was asked now."
    changes = {"notices": (*kept.notices, notice), "drafted": False, "spent": Spent()}
    return kept.model_copy(update=changes)


def _by_code(subject: Subject, *, dry_run: bool, by_choice: bool) -> Explanation | DryRun:
    if dry_run:
        return DryRun(judge=None, items=len(subject.every_failure))
    used = subject.run.record.judge
    notices = []
    if used and not by_choice and subject.failures:
        notices.append(f"The run's judge, {used}, was not asked: no suite file here names it.")
    return redacted(explanation_of(subject, group_failures(subject), notices))


def _by_judge(
    subject: Subject, terms: Judging, file: Path, labels_file: Path | None
) -> Explanation | DryRun:
    given = read_categories(file)
    if given is None and labels_file:
        raise InputError(
            "there are no categories for the labels to name. Explain the run without --labels "
            "first, or write this file.",
            str(file),
        )
    if given is None and subject.every_failure:
        check_writable(file)
    labels = read_labels(labels_file, subject, given) if labels_file and given else None

    async def work() -> Explanation | DryRun:
        async with open_session(terms, "explain", subject.run.id) as session:
            definitions, forecast = await judge_failures(
                session, subject, given, lambda draft: write_categories(file, draft)
            )
        if terms.dry_run:
            return forecast
        if subject.every_failure and not any(each.category for each in subject.every_failure):
            # What code can see is still worth having, and the judge's notes wait in the cache.
            for failure in subject.every_failure:
                failure.step = None
            why = session.stopped or subject.every_failure[0].fault
            return explanation_of(
                subject, group_failures(subject), spent=session.spent, stopped=why
            )
        return explanation_of(
            subject,
            [*(definitions or ()), OTHER_DEFINED],
            judge=session.judge_name,
            labels=check_labels(labels) if labels else None,
            categories_file=str(file) if definitions else None,
            drafted=given is None and definitions is not None,
            spent=session.spent,
            stopped=session.stopped,
        )

    result = redacted(block_on(work()))
    if isinstance(result, Explanation) and result.judge and not result.stopped:
        save_explanation(subject.run, redacted_json(result))
    return result
