"""A judge's draft, and what of it may go into a suite.

A draft is untrusted, since the logs and insights that the judge read are. Only a built-in
detector or a rubric passes, with options that name no file.
"""

import json
import re
import typing
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fairtrial.core.audit import Classification
from fairtrial.core.errors import InputError
from fairtrial.metrics import agent
from fairtrial.metrics.binding import bind
from fairtrial.metrics.options import options_of
from fairtrial.runner.auditing.suites import listing_of

DETECTORS = {f"agent.{name}": getattr(agent, name) for name in agent.__all__}

_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")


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
    """`insights` are the ids to place, and `taken` the names of the suite's own metrics."""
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
