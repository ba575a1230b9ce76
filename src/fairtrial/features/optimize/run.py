"""Run an optimization: the search, one comparison on the held-out cases, and the new file."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairtrial.analysis.compare import compare_sides
from fairtrial.analysis.comparison import Comparison
from fairtrial.analysis.report import sides_of
from fairtrial.core.atomic import write_whole
from fairtrial.core.errors import InputError
from fairtrial.core.numbers import count_of, signed
from fairtrial.features.optimize.ledger import Ledger, Limits, Paused, calls_needed
from fairtrial.features.optimize.model import Optimization, Searched, SearchPlan
from fairtrial.features.optimize.proposals import file_text, write_beside
from fairtrial.features.optimize.search import BATCH, candidate_file, search
from fairtrial.features.optimize.subject import Subject
from fairtrial.features.prompts.history import HELD_OUT
from fairtrial.stats.paired import ALPHA, mcnemar
from fairtrial.store.store import Store, run_lock
from fairtrial.store.stored_run import StoredRun

Progress = Callable[[str], None]


def plan_of(subject: Subject, store: Path) -> SearchPlan:
    """Return what the search is about to do."""
    notices, tag = list(subject.notices), _tag(subject)
    if store.exists():
        with Store(store) as opened:
            earlier = opened.runs(_held_out_name(subject))
            comparisons = sum(tag not in run.record.tags for run in earlier)
        if comparisons:
            notices.append(
                f"This suite has had {count_of(comparisons, 'other held-out comparison')}. "
                "Each is one more chance of a false gain, so confirm a gain on new cases."
            )
    folder = store.parent / "optimize" / subject.id
    return SearchPlan(
        suite=subject.suite.title,
        variant=subject.variant,
        role=subject.role,
        original=subject.prompt.path and _shown(subject.prompt.path),
        metric=subject.metric,
        proposer=subject.proposer.model,
        seed=subject.seed,
        cases={part: len(ids) for part, ids in subject.split._asdict().items()},
        folder=_shown(folder),
        resumed=folder.exists(),
        notices=tuple(notices),
    )


def optimize(
    subject: Subject, plan: SearchPlan, limits: Limits, store: Path, tell: Progress
) -> Optimization:
    """Finish the search and its comparison. Steps that were paid for are read from the store."""
    folder = Path(plan.folder).absolute()
    with ExitStack() as stack:
        users = stack.enter_context(Store(store, create=True))
        own = stack.enter_context(Store(folder / "runs.db", create=True))
        stack.enter_context(run_lock(own.path, subject.id))
        ledger = Ledger(own, limits, 2 * len(subject.split.held_out), subject.calls_per_case)
        searched = None
        found: dict[str, Any] = {"verdict": "nothing_found"}
        try:
            searched = _search_once(subject, ledger, folder, tell)
            if searched.text is not None:
                run = _held_out_run(subject, ledger, folder, searched.text, users, tell)
                found = _conclude(subject, run, searched.text)
        except Paused as pause:
            found = {"verdict": "unfinished", "paused": str(pause).rstrip(".")}
    spent = ledger.spent
    cost = None if spent.unknown_cost else spent.cost_usd
    return Optimization(plan=plan, search=searched, calls=spent.calls, cost_usd=cost, **found)


def check_budget(subject: Subject, limits: Limits) -> None:
    """Refuse a budget that could not pay for one proposal and its comparison."""
    searched, held_out = 2 * (len(subject.split.dev) + BATCH), 2 * len(subject.split.held_out)
    least = 1 + calls_needed(searched, held_out, subject.calls_per_case)
    if limits.calls and limits.calls < least:
        raise InputError(
            f"--max-calls {limits.calls} cannot pay for one proposal and the held-out comparison. "
            f"Give at least {least}, and better a few times that."
        )


def _search_once(subject: Subject, ledger: Ledger, folder: Path, tell: Progress) -> Searched:
    """Return the saved winner, or else search. A second winner would need a second comparison."""
    saved = folder / "winner.json"
    if saved.exists():
        return Searched.from_json(saved.read_text(encoding="utf-8"))
    searched = search(subject, ledger, folder, tell)
    if searched.text is not None:
        write_whole(saved, searched.to_json())
    return searched


def _held_out_run(
    subject: Subject, ledger: Ledger, folder: Path, text: str, store: Store, tell: Progress
) -> StoredRun:
    name, tag = _held_out_name(subject), _tag(subject)
    prompts = {"original": None, "optimized": candidate_file(subject, folder, text)}
    suite = subject.suite_with(name, prompts).model_copy(update={"tags": (tag,)})
    begun = next((run for run in store.runs(name) if tag in run.record.tags), None)
    if begun is None:
        tell(f"Comparing it with the original on {len(subject.split.held_out):,} held-out cases")
    return ledger.run_held_out(suite, subject.split.held_out, store, begun)


def _conclude(subject: Subject, run: StoredRun, text: str) -> dict[str, Any]:
    """Return the verdict's fields. The metric was chosen in advance, so it is tested alone."""
    sides = sides_of(run)
    pair = [(sides["original"], sides["optimized"])]
    others = [name for name in run.record.metrics if name != subject.metric]
    if subject.metric not in run.record.metrics:
        raise InputError(f"no held-out case lists {subject.metric}. Name another with --metric.")
    (main,) = compare_sides(pair, [subject.metric])
    shown = main.finding == "better" and _survives_the_unknown(main)
    note = (
        f"{'gain shown' if shown else 'no gain shown'}; {main.metric} "
        f"{signed(main.difference)} on held-out cases, in run {run.id}"
    )
    return {
        "verdict": "gain" if shown else "no_gain",
        "run": run.id,
        "held_out": main,
        "other_metrics": tuple(compare_sides(pair, others)) if others else (),
        "file": _shown(write_beside(subject, file_text(subject, text, note))),
    }


def _survives_the_unknown(comparison: Comparison) -> bool:
    """Return whether the new prompt would still win if it had lost every case with no score."""
    hidden = comparison.left_out.unscored
    if comparison.more_not_applicable:
        hidden += comparison.left_out.not_applicable
    wins, losses = comparison.wins, comparison.losses + hidden
    return not hidden or (wins > losses and mcnemar(wins, losses) < ALPHA)


def _shown(path: Path) -> str:
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _held_out_name(subject: Subject) -> str:
    return subject.suite.title + HELD_OUT


def _tag(subject: Subject) -> str:
    return f"optimize-{subject.id}"
