"""Read insights about an agent, and find the metric that measures each."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.features.audit.model import (
    AuditedMetric,
    AuditRecord,
    AuditRules,
    AuditSettings,
    Insight,
    MappedInsight,
)
from fairtrial.formats.rows import Row, read_rows
from fairtrial.formats.text import format_suffix, read_text

_COLUMNS = ("id", "section", "title", "content", "status", "evidence")
_HEADING = re.compile(r"#{1,6}\s*\**insight\**\s*:\**\s*(.*?)[\s#]*", re.IGNORECASE)
_DASH = re.compile(r"\s*—\s*|\s+(?:–|--?)\s+")
_LABEL = re.compile(r"(?:[-*+]\s+)?\*\*([^*]+?)(?::\*\*|\*\*\s*:)\s*(.*)")
_BULLET = re.compile(r"^(?:[-*+]|\d+\.)\s+")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_RULE = re.compile(r"-{3,}|\*{3,}|_{3,}")
_NOT_THE_INSIGHT = ("confidence", "helpful/harmful")


def _check_names(key: str, noun: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            choices = f" The {noun}s are {', '.join(known)}." if known else f" Add `{noun}s:`."
            hint = did_you_mean(name, known) or choices
            raise InputError(f'{key} names the {noun} "{name}", and there is none.{hint}')


def read_insights(path: Path) -> tuple[Insight, ...]:
    """Read the insights in a Markdown summary, or in the rows of a JSON, YAML or CSV file."""
    if format_suffix(path) in (".md", ".markdown", ".txt"):
        found = _from_markdown(path)
    else:
        found = ((row.place, _from_row(row)) for row in read_rows(path, expected=_COLUMNS))
    insights: dict[str, Insight] = {}
    for place, insight in found:
        if not insight.id:
            raise InputError("this insight has no id. Give it one.", place)
        if not insight.title:
            raise InputError("this insight says nothing. Give it a title or content.", place)
        if insight.id in insights:
            raise InputError(f'a second insight has the id "{insight.id}". Change one.', place)
        insights[insight.id] = insight
    if not insights:
        raise InputError(
            'there is no insight here. In Markdown each starts with "## Insight: ID — TITLE"; '
            "in JSON each is an object with id, section and content.",
            str(path),
        )
    return tuple(insights.values())


def _from_row(row: Row) -> Insight:
    cells = {key.strip().lower(): value for key, value in row.data.items()}

    def text(key: str) -> str:
        return as_text(cells.get(key)).strip()

    evidence = cells.get("evidence")
    listed = evidence if isinstance(evidence, list) else [evidence]
    return Insight(
        id=text("id"),
        title=text("section") or text("title") or text("content").partition("\n")[0],
        text=text("content"),
        status=text("status") or None,
        evidence=tuple(filter(None, map(as_text, listed))),
    )


def _from_markdown(path: Path) -> Iterator[tuple[str, Insight]]:
    blocks: list[tuple[int, str, list[str]]] = []
    is_open = fenced = False
    for number, raw in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1):
        line = " ".join(_COLOUR.sub("", raw).split())
        fenced ^= line.startswith("```") and line.count("```") == 1
        if not fenced and (heading := _HEADING.fullmatch(line)):
            blocks.append((number, heading[1], []))
            is_open = True
        elif not fenced and re.match(r"#{1,6}\s*insight\s+\S*\d", line, re.IGNORECASE):
            problem = 'this heading is not quite an insight\'s. Write "## Insight: ID — TITLE".'
            raise InputError(problem, f"{path}:{number}")
        elif not fenced and _RULE.fullmatch(line):
            is_open = False
        elif is_open and line:
            blocks[-1][2].append(line)
        elif not fenced and blocks and line.lower().startswith("**status"):
            problem = 'this status belongs to no insight. Put "## Insight: ID — TITLE" above it.'
            raise InputError(problem, f"{path}:{number}")
    if fenced:
        raise InputError("a ``` block is never closed, and may hide insights. Close it.", str(path))
    for number, title, lines in blocks:
        yield f"{path}:{number}", _from_block(title, lines)


def _from_block(heading: str, lines: list[str]) -> Insight:
    name, *title = _DASH.split(heading, maxsplit=1)
    label, status = "", None
    text: list[str] = []
    evidence: list[str] = []
    for line in lines:
        content = line
        if labelled := _LABEL.fullmatch(line):
            label, content = labelled[1].strip().lower(), labelled[2]
        if labelled and label == "status":
            status = content
        elif label == "evidence":
            evidence.append(_BULLET.sub("", content))
        elif not (labelled and label in _NOT_THE_INSIGHT):
            text.append(content)
    body = "\n".join(filter(None, text))
    return Insight(
        id=name.strip("`*[] "),
        title="".join(title).strip("* ") or body.partition("\n")[0],
        text=body,
        status=status,
        evidence=tuple(filter(None, evidence)),
    )


def audit_record(settings: AuditSettings, folder: Path, metrics: Collection[str]) -> dict[str, Any]:
    """Return an `AuditRecord` as JSON. A name that stands for nothing is an `InputError`."""
    insights = read_insights(folder / settings.insights) if settings.insights else ()
    if settings.notes:
        read_text(folder / settings.notes)
    ids = [insight.id for insight in insights]
    _check_names("unranked", "metric", settings.unranked, metrics)
    _check_names("justify", "metric", settings.justify, metrics)
    _check_names("expect", "metric", settings.expect, metrics)
    _check_names("measures", "metric", settings.measures.values(), metrics)
    _check_names("measures", "insight", settings.measures, ids)
    _check_names("unmeasurable", "insight", settings.unmeasurable, ids)
    if both := settings.measures.keys() & settings.unmeasurable.keys():
        raise InputError(f'"{min(both)}" is under both measures and unmeasurable. Keep one.')
    rules = {name: getattr(settings, name) for name in AuditRules.model_fields}
    return AuditRecord(**rules, insights=insights).model_dump(mode="json")


# The narrowest subject comes first, since an insight about retries also speaks of errors.
_SUBJECTS = {
    "agent.single_tool_call": r"(parallel|simultaneous|multiple|several|one|single) tool.calls?"
    r"|one tool at a time|tools? in parallel",
    "agent.loops": r"loop(s|ing|ed)?|same (tool|call)s? (again|repeatedly)|repeated (tool )?calls",
    "agent.recovery": r"recover\w*|retr(y|ies|ied|ying)",
    "agent.give_up": r"(giv(e|es|ing)|gave) up|abandon\w*",
    "agent.over_exploration": r"over.?explor\w*|reads? too (much|many)",
    "agent.grounded_claims": r"(hallucinat|fabricat|invent(?!ory)|made.up|ungrounded)\w*"
    r"( \w+){0,3} (price|amount|fee|id|number|value)s?",
    "agent.tool_errors": r"tool(.call)? (error|failure)s?|(failed|failing) tool.calls?"
    r"|tool(.call)?s? (fail|error)\w*",
    "agent.clean_success": r"clean(ly)? (success|finish|complet)\w*",
}
_OF_TRUTH = r"(in)?correct(ly)?|wrong(ly)?|(in)?accura\w+|ground.truth|expected (answer|action)s?"
_HOW_TO_MAP = "Name a metric for it under `measures`, or have --propose and --judge draft one."


def map_insight(
    insight: Insight, rules: AuditRules, metrics: Mapping[str, AuditedMetric]
) -> MappedInsight:
    mapped = MappedInsight(id=insight.id, title=insight.title)
    if stated := rules.unmeasurable.get(insight.id):
        return mapped.model_copy(update=dict(stated))

    name = rules.measures.get(insight.id)
    if name is None:
        name = _by_words(insight.title, metrics) or _by_words(insight.text, metrics)
        mapped = mapped.model_copy(update={"guessed": True})
    if name is None and _matches(f"{insight.title}\n{insight.text}", _OF_TRUTH):
        kind = "needs-ground-truth"
        reason = f"It turns on what was right, which a trace does not say. {_HOW_TO_MAP}"
    elif name is None:
        reason = f"Its words name no detector. {_HOW_TO_MAP}"
        return mapped.model_copy(update={"reason": reason, "guessed": False, "attempted": False})
    elif name in metrics and metrics[name].value is not None:
        return mapped.model_copy(update={"metric": name})
    else:
        why = metrics[name].why_not if name in metrics else None
        kind, reason = "insufficient-data", f"{name} found no events: {why or 'it scored nothing'}."
    return mapped.model_copy(update={"metric": name, "classification": kind, "reason": reason})


def _by_words(text: str, metrics: Mapping[str, AuditedMetric]) -> str | None:
    return next(
        (
            name
            for source, subject in _SUBJECTS.items()
            for name, metric in metrics.items()
            if metric.source == source and _matches(text, subject)
        ),
        None,
    )


def _matches(text: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", text.replace("_", " "), re.IGNORECASE))
