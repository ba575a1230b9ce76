"""What an audit holds its metrics to."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fairtrial.core.base import Frozen
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.formats.rows import Row, read_rows
from fairtrial.formats.text import format_suffix, read_text

Classification = Literal["qualitative-only", "insufficient-data", "needs-ground-truth"]


class Insight(Frozen):
    """Something that was noticed about an agent, in words."""

    id: str
    title: str
    text: str = ""
    status: str | None = None
    evidence: tuple[str, ...] = ()


class KnownTrace(Frozen):
    """The traces of a case, or only some of them. A bare id is the case."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    case: str
    variant: str | None = None
    repeat: int | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, given: Any) -> Any:
        return {"case": given} if isinstance(given, str | int | float) else given

    def __str__(self) -> str:
        variant = "" if self.variant is None else f" of {self.variant}"
        return self.case + variant + ("" if self.repeat is None else f", repeat {self.repeat}")


_KnownTraces = Annotated[
    tuple[Annotated[KnownTrace, BeforeValidator(lambda one: one, str | int | KnownTrace)], ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]


class Expected(Frozen):
    """A metric fires on a trace in which its numerator is above zero."""

    fires: _KnownTraces = Field((), description="Cases that it must fire on.")
    silent: _KnownTraces = Field((), description="Cases that it must not fire on.")


class Unmeasurable(Frozen):
    classification: Classification
    reason: str = Field(min_length=1)


class AuditRules(Frozen):
    min_events: int = Field(5, ge=1, description="With fewer, a metric is directional-only.")
    max_overlap: float = Field(
        0.7, ge=0, le=1, description="Flag two metrics that share more of their events than this."
    )
    unranked: tuple[str, ...] = Field((), description="Metrics to count, but not to rank.")
    justify: dict[str, str] = Field(
        default_factory=dict, description="For a metric at 0% or 100%, why that is plausible."
    )
    expect: dict[str, Expected] = Field(
        default_factory=dict, description="For a metric, the traces whose result is known."
    )
    measures: dict[str, str] = Field(
        default_factory=dict, description="For an insight's id, the metric that measures it."
    )
    unmeasurable: dict[str, Unmeasurable] = Field(
        default_factory=dict, description="For an insight's id, why no metric can measure it."
    )


class AuditRecord(AuditRules):
    """The rules as a run keeps them, with the insights themselves in place of their file."""

    insights: tuple[Insight, ...] = ()


_COLUMNS = ("id", "section", "title", "content", "status", "evidence")
_HEADING = re.compile(r"#{1,6}\s*\**insight\**\s*:\**\s*(.*?)[\s#]*", re.IGNORECASE)
_DASH = re.compile(r"\s*—\s*|\s+(?:–|--?)\s+")
_LABEL = re.compile(r"(?:[-*+]\s+)?\*\*([^*]+?)(?::\*\*|\*\*\s*:)\s*(.*)")
_BULLET = re.compile(r"^(?:[-*+]|\d+\.)\s+")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_RULE = re.compile(r"-{3,}|\*{3,}|_{3,}")
_NOT_THE_INSIGHT = ("confidence", "helpful/harmful")


class AuditSettings(AuditRules):
    """A suite's `audit`."""

    insights: Path | None = Field(None, description="A Markdown or JSON file of insights.")
    notes: Path | None = Field(None, description="Notes on the domain, for --propose.")

    def to_store(self, folder: Path, metrics: Collection[str]) -> dict[str, Any]:
        """An `AuditRecord` as JSON. Raises `InputError` for a name that stands for nothing."""
        insights = read_insights(folder / self.insights) if self.insights else ()
        if self.notes:
            read_text(folder / self.notes)
        ids = [insight.id for insight in insights]
        _check_names("unranked", "metric", self.unranked, metrics)
        _check_names("justify", "metric", self.justify, metrics)
        _check_names("expect", "metric", self.expect, metrics)
        _check_names("measures", "metric", self.measures.values(), metrics)
        _check_names("measures", "insight", self.measures, ids)
        _check_names("unmeasurable", "insight", self.unmeasurable, ids)
        if both := self.measures.keys() & self.unmeasurable.keys():
            raise InputError(f'"{min(both)}" is under both measures and unmeasurable. Keep one.')
        rules = {name: getattr(self, name) for name in AuditRules.model_fields}
        return AuditRecord(**rules, insights=insights).model_dump(mode="json")


def _check_names(key: str, noun: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            choices = f" The {noun}s are {', '.join(known)}." if known else f" Add `{noun}s:`."
            hint = did_you_mean(name, known) or choices
            raise InputError(f'{key} names the {noun} "{name}", and there is none.{hint}')


def read_insights(path: Path) -> tuple[Insight, ...]:
    """The insights in a Markdown summary, or in the rows of a JSON, YAML or CSV file."""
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
    said = "\n".join(filter(None, text))
    return Insight(
        id=name.strip("`*[] "),
        title="".join(title).strip("* ") or said.partition("\n")[0],
        text=said,
        status=status,
        evidence=tuple(filter(None, evidence)),
    )
