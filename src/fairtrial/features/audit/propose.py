"""Have a judge draft a suite for some insights, try the draft, and have it revised.

A draft is untrusted, since the logs and insights that the judge read are. Only a built-in
detector or a rubric passes, with options that name no file.
"""

import inspect
import json
import math
import os
import re
import typing
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from fairtrial.core.atomic import write_whole
from fairtrial.core.budget import NO_COSTS, Budget, BudgetSpent
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import InputError, JudgeError, Unavailable
from fairtrial.core.jsontext import encodable
from fairtrial.core.secrets import redact, register_environment_secrets
from fairtrial.core.usage import Usage
from fairtrial.features.audit.insights import read_insights
from fairtrial.features.audit.model import Audit, Classification
from fairtrial.features.audit.suite import (
    SUITE_SUFFIXES,
    UNRANKED,
    default_listings,
    listing_of,
    with_detectors,
)
from fairtrial.formats.text import read_text
from fairtrial.metrics import agent
from fairtrial.metrics.ask import ask
from fairtrial.metrics.binding import bind, options_of
from fairtrial.metrics.definition import SCORE_SINK, ScoreSink
from fairtrial.runner.standalone import standalone_context
from fairtrial.suite.load import load_suite
from fairtrial.suite.model import Suite

DETECTORS = {f"agent.{name}": getattr(agent, name) for name in agent.__all__}

_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_HEADING = "# A judge drafted this suite. Read it before you rely on its figures.\n"
MOST_REVISIONS = 3
_PROMPT = Path(__file__).with_name("propose.md")
_MEASURED = {"value", "numerator", "denominator", "confidence", "why_not", "breakdown"}


class Entry(BaseModel):
    insight: str
    reason: str = ""
    metric: str | None = None
    name: str | None = None
    options: str | None = None
    """A JSON object as text, since providers refuse an object whose keys are not known."""
    unmeasurable: Classification | None = None
    justification: str | None = None


class Draft(BaseModel):
    entries: list[Entry]


@dataclass(slots=True)
class Vetted:
    """The parts of a suite that a draft gives, and what was refused."""

    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)
    unmeasurable: dict[str, dict[str, str]] = field(default_factory=dict)
    justify: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def allowed_options(metric: str) -> list[str]:
    if metric == "rubric":
        return ["criteria"]
    hints = typing.get_type_hints(DETECTORS[metric])
    return [name for name in options_of(DETECTORS[metric]) if not _holds_a_path(hints[name])]


def _holds_a_path(annotation: Any) -> bool:
    return annotation is Path or any(map(_holds_a_path, typing.get_args(annotation)))


def vet(
    draft: Draft, insights: Sequence[str], taken: Collection[str], folder: Path, notes: Path | None
) -> Vetted:
    """Check a draft. `insights` are the ids to place, and `taken` the metric names in use."""
    vetted = Vetted()
    for entry in draft.entries:
        try:
            if entry.insight not in insights:
                raise InputError("there is no insight with this id. Leave it out.")
            if entry.insight in vetted.measures or entry.insight in vetted.unmeasurable:
                raise InputError("it has two entries. Give one.")
            _place(entry, vetted, taken, folder, notes)
        except InputError as error:
            vetted.problems.append(f"insight {entry.insight}: {error}")
    drafted = {entry.insight for entry in draft.entries}
    vetted.problems += [
        f"insight {one}: it has no entry." for one in insights if one not in drafted
    ]
    return vetted


def _place(
    entry: Entry, vetted: Vetted, taken: Collection[str], folder: Path, notes: Path | None
) -> None:
    if bool(entry.metric) == bool(entry.unmeasurable):
        raise InputError("give it either a metric or a kind of unmeasurable.")
    if entry.unmeasurable:
        if not entry.reason.strip():
            raise InputError("give the reason why it cannot be measured.")
        vetted.unmeasurable[entry.insight] = {
            "classification": entry.unmeasurable,
            "reason": entry.reason,
        }
        return

    metric, name = entry.metric or "", entry.name or ""
    options = _options(metric, entry.options)
    if not _NAME.fullmatch(name):
        raise InputError("a name is up to 40 lower-case letters, digits and underscores.")
    listing = listing_of(metric, {"as": name, **options}, folder, notes)
    bind(listing, folder)
    if name in taken or vetted.metrics.setdefault(name, listing) != listing:
        raise InputError(f'another metric is named "{name}". Choose another name.')
    vetted.measures[entry.insight] = name
    if (entry.justification or "").strip():
        vetted.justify[name] = f"The judge's view: {entry.justification}"


def _options(metric: str, text: str | None) -> dict[str, Any]:
    if metric != "rubric" and metric not in DETECTORS:
        raise InputError(f'"{metric}" may not be proposed. Use {", ".join(DETECTORS)} or rubric.')
    try:
        options = json.loads(text or "{}")
    except (ValueError, RecursionError):
        options = None
    if not isinstance(options, dict):
        raise InputError("its options are not a JSON object. Write one.")
    allowed = allowed_options(metric)
    if refused := [name for name in options if name not in allowed]:
        choices = f"Its options are {', '.join(allowed)}." if allowed else "Give it none."
        raise InputError(f'the option "{refused[0]}" of {metric} may not be proposed. {choices}')
    return options | {"whole_trace": True} if metric == "rubric" else options


def keys_of(suite: Suite, folder: Path) -> dict[str, Any]:
    """Return the suite's keys, with its paths made relative to `folder`."""
    keys = suite.model_dump(mode="json", exclude_defaults=True, exclude={"metrics"})
    paths = [(keys["traces"], "path"), (keys["audit"], "insights"), (keys["audit"], "notes")]
    for owner, key in paths:
        if key in owner:
            found = (suite.folder / Path(owner[key]).expanduser()).resolve()
            same_drive = found.drive == folder.resolve().drive
            moved = Path(os.path.relpath(found, folder.resolve())) if same_drive else found
            owner[key] = moved.as_posix()
    return keys | {"name": suite.title, "metrics": list(suite.metrics)}


def with_draft(
    keys: dict[str, Any], vetted: Vetted, folder: Path, notes: Path | None
) -> dict[str, Any]:
    audit = dict(keys["audit"])
    for key in ("measures", "unmeasurable", "justify"):
        if merged := getattr(vetted, key) | audit.get(key, {}):
            audit[key] = merged
    metrics = [*keys["metrics"], *vetted.metrics.values()]
    if not metrics:
        metrics = list(default_listings(folder, notes))
        audit["unranked"] = [*audit.get("unranked", ()), *UNRANKED]
    rest = {key: value for key, value in keys.items() if key not in ("metrics", "audit")}
    return rest | {"metrics": metrics, "audit": audit}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def as_written(self, text: str) -> yaml.ScalarNode:
        """A scalar that the suite's reader kept as text, such as 0.80, goes back unquoted."""
        tag = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(text))


_Dumper.add_multi_representer(str, _Dumper.as_written)


def as_yaml(keys: dict[str, Any]) -> str:
    text = yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    return redact(encodable(_HEADING + text))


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
    store: Path,
) -> Proposal:
    """Write `suite`, with a metric for each insight that it does not place, to a new file.

    `run` audits a suite within the budget, and gives `None` if that run stopped short.
    `drafting` gains the usage of each call for a draft.
    """
    register_environment_secrets()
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
            draft = block_on(_ask_for_draft(suite, store, budget, drafting, material, drafts))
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
    suite: Suite,
    store: Path,
    budget: Budget,
    drafting: list[Usage],
    material: dict[str, Any],
    draw: int,
) -> Draft:
    SCORE_SINK.set(ScoreSink(spent=drafting))
    told = {"detectors": "\n\n".join(map(_described, DETECTORS))}
    async with standalone_context(suite.judge, suite.folder, store, budget, "audit draft") as ctx:
        return await ask(ctx, _PROMPT, Draft, material, told=told, draw=draw)


def _described(name: str) -> str:
    options = ", ".join(allowed_options(name)) or "none"
    described = (inspect.getdoc(DETECTORS[name]) or "").partition("\n\nExample:")[0]
    return f"## {name}\n{described}\nOptions that you may set: {options}."


def _results(audit: Audit) -> dict[str, Any]:
    return {name: metric.model_dump(include=_MEASURED) for name, metric in audit.metrics.items()}


def _problems(audit: Audit, vetted: Vetted) -> Iterator[str]:
    """Yield what the audit found wrong with the drafted metrics, which are all a judge can mend."""
    for name in vetted.metrics:
        metric = audit.metrics[name]
        if metric.value is None:
            yield f"{name} found no events ({metric.why_not}). Correct it, or call it unmeasurable."
        elif metric.extreme and not metric.justification:
            yield f"{name} is at {metric.value:.0%}. Correct it, or give a justification."
    for overlap in audit.overlaps:
        if overlap.redundant and {overlap.first, overlap.second} <= vetted.metrics.keys():
            yield f"{overlap}. Keep the sharper one."
