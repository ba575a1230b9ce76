"""Have a judge draft a suite for some insights, try the draft, and have it revised."""

import inspect
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.analysis.audit import Audit
from fairtrial.clients.judges import open_judge
from fairtrial.clients.middleware import Meter, watching
from fairtrial.core.atomic import write_whole
from fairtrial.core.blocking import block_on
from fairtrial.core.budget import NO_COSTS, Budget, BudgetSpent
from fairtrial.core.errors import InputError, JudgeError, Unavailable
from fairtrial.core.secrets import keep_environment_secrets
from fairtrial.core.usage import Usage
from fairtrial.formats.insights import read_insights
from fairtrial.formats.text import read_text
from fairtrial.metrics.ask import ask
from fairtrial.metrics.binding import bind
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.notes import NOTES, Notes
from fairtrial.runner.auditing.drafts import DETECTORS, Draft, Vetted, allowed_options, vet
from fairtrial.runner.auditing.suite_file import as_yaml, keys_of, with_draft
from fairtrial.runner.auditing.suites import SUITE_SUFFIXES, default_listings, with_detectors
from fairtrial.runner.checks import check_prices
from fairtrial.suite.loading import load_suite
from fairtrial.suite.model import Suite

MOST_REVISIONS = 3

_MEASURED = {"value", "numerator", "denominator", "confidence", "why_not", "breakdown"}


@dataclass(frozen=True, slots=True)
class Proposal:
    drafts: int
    problems: list[str]
    """What is still wrong with the last draft."""
    stopped_short: bool = False


def propose(
    suite: Suite,
    path: Path,
    run: Callable[[Suite], Audit | None],
    budget: Budget,
    drafting: list[Usage],
) -> Proposal:
    """Write `suite`, with a metric for each insight that it does not place, to a new file.

    `run` audits a suite within the budget, and gives `None` if that run stopped short.
    `drafting` gains the usage of each call for a draft.
    """
    keep_environment_secrets()
    _check(suite, path)
    assert suite.audit and suite.audit.insights
    audit = suite.audit
    insights = [
        insight
        for insight in read_insights(suite.folder / suite.audit.insights)
        if insight.id not in audit.measures and insight.id not in audit.unmeasurable
    ]
    if not insights:
        raise InputError("the suite already places every insight. Leave --propose out.")
    ids = [insight.id for insight in insights]
    keys = keys_of(suite, path.parent)
    notes = Path(keys["audit"]["notes"]) if audit.notes else None
    taken = [bind(listing, path.parent).name for listing in suite.metrics]

    # A default detector stays only if the user's own keys speak of it.
    named = {*audit.justify, *audit.expect, *audit.measures.values()}
    named = named.union(gate.metric or "" for gate in suite.gates).difference(taken)
    keys["metrics"] += [one for one in default_listings(path.parent, notes) if one.keys() & named]

    survey = run(with_detectors(suite))
    if survey is None:
        return Proposal(0, [], stopped_short=True)
    material: dict[str, Any] = {
        "insights": [insight.model_dump(mode="json") for insight in insights],
        "logs": {"read": survey.read.model_dump(exclude_none=True), **_results(survey)},
        "notes": audit.notes and read_text(suite.folder / audit.notes),
    } | dict.fromkeys(("draft", "results", "problems"))
    drafts, last = 0, None
    problems: list[str] = []
    while drafts <= MOST_REVISIONS:
        try:
            draft = block_on(_ask_for_draft(suite, material, budget, drafting, drafts))
        except BudgetSpent as refusal:
            return Proposal(drafts, [*problems, f"drafting stopped: {refusal}"], stopped_short=True)
        except (JudgeError, Unavailable) as error:
            if not drafts:
                raise
            problems.append(f"the draft could not be revised: {error}")
            break
        if draft == last:
            break
        vetted = vet(draft, ids, taken, path.parent, notes)
        text = as_yaml(with_draft(keys, vetted, path.parent, notes))
        path.touch(exist_ok=bool(drafts))  # A file that appeared meanwhile is not written over.
        write_whole(path, text)
        drafts, last = drafts + 1, draft
        # A judge that is a command spends out of the budget's sight.
        is_blind = budget.dollars < math.inf and any(each.cost_usd is None for each in drafting)
        if why := NO_COSTS if is_blind else budget.exhausted:
            untried = f"this draft was not tried: {why}. To try it: fairtrial audit {path}"
            return Proposal(drafts, [*vetted.problems, untried], stopped_short=True)
        result = run(load_suite(path))
        if result is None:  # No other draft would do better.
            unfinished = f"its run stopped short. To finish it: fairtrial audit {path} --resume"
            unfinished += " --max-cost USD" if budget.dollars < math.inf else ""
            return Proposal(drafts, [*vetted.problems, unfinished], stopped_short=True)
        problems = [*vetted.problems, *_problems(result, vetted)]
        if not problems:
            break
        material |= {"draft": draft.model_dump(), "results": _results(result), "problems": problems}
    return Proposal(drafts, problems)


def _check(suite: Suite, path: Path) -> None:
    if suite.audit is None or suite.audit.insights is None:
        raise InputError("--propose drafts a metric for each insight. Add --insights FILE.")
    if suite.judge is None:
        raise InputError("--propose needs a judge. Add --judge PROVIDER/MODEL.")
    if path.suffix.lower() not in SUITE_SUFFIXES:
        raise InputError("--propose writes a suite. Name a file that ends in .yaml.", str(path))
    if os.path.lexists(path):
        raise InputError("this file exists, and is left as it is. Name a new one.", str(path))
    if not os.access(path.parent, os.W_OK):
        raise InputError("its folder is missing or read-only. Name another.", str(path))
    if suite.path and path.parent.resolve() != suite.folder.resolve():
        raise InputError(
            f"the paths in {suite.path} start from its folder. Name a file in it.", str(path)
        )


async def _ask_for_draft(
    suite: Suite, material: dict[str, Any], budget: Budget, drafting: list[Usage], draw: int
) -> Draft:
    judge = open_judge(suite.judge, suite.folder, 1)
    NOTES.set(Notes(spent=drafting))
    try:
        if budget.dollars < math.inf:
            check_prices({}, judge, None)
        ctx = EvalContext(client=judge, runs=1)
        told = {"detectors": "\n\n".join(map(_described, DETECTORS))}
        with watching(Meter(budget.child())):
            return await ask(ctx, "propose.md", Draft, material, told=told, draw=draw)
    finally:
        await judge.aclose()


def _described(name: str) -> str:
    options = ", ".join(allowed_options(name)) or "none"
    return f"## {name}\n{inspect.getdoc(DETECTORS[name])}\nOptions that you may set: {options}."


def _results(audit: Audit) -> dict[str, Any]:
    return {name: metric.model_dump(include=_MEASURED) for name, metric in audit.metrics.items()}


def _problems(audit: Audit, vetted: Vetted) -> Iterator[str]:
    """What the audit's checks found in the drafted metrics, which are all that a judge can mend."""
    for name in vetted.metrics:
        metric = audit.metrics[name]
        if metric.value is None:
            yield f"{name} found no events ({metric.why_not}). Correct it, or call it unmeasurable."
        elif metric.extreme and not metric.justification:
            yield f"{name} is at {metric.value:.0%}. Correct it, or give a justification."
    for overlap in audit.overlaps:
        if overlap.redundant and {overlap.first, overlap.second} <= vetted.metrics.keys():
            yield f"{overlap}. Keep the sharper one."
