"""Read an item, flat or in the shape of a report, as a `Report`."""

import contextlib
import itertools
import re
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, from_json, without_nulls
from fairtrial.metrics.definition import Item
from fairtrial.metrics.judging.inputs import is_blank, references_in, texts_in

_OUTPUT_KEYS = ("findings", "proposed_actions", "process_graph", "reports")
_ITEM_KEYS = (
    *_OUTPUT_KEYS,
    "evidence_index",
    "workspace",
    "nc_items",
    "expected_findings",
    "lexical_missed_ids",
)
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")


class _Part(BaseModel):
    """Systems add keys of their own, number their ids, and write null for what they left out."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return without_nulls(given) if isinstance(given, dict) else given


class _Described(_Part):
    """A part that may be given as its description alone."""

    id: str = ""
    title: str = ""
    name: str = ""
    description: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"description": given} if isinstance(given, str) else given

    @property
    def text(self) -> str:
        parts = (self.title, self.name, self.description)
        return "\n".join(part for part in parts if part.strip())


class Evidence(_Part):
    id: str = ""
    locator: str = ""
    excerpt: str = ""

    @property
    def source(self) -> str:
        return self.locator.partition("#")[0].strip()


class Citation(_Part):
    evidence_id: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_an_id(cls, given: Any) -> Any:
        return {"evidence_id": given} if isinstance(given, str | int) else given


class Finding(_Described):
    severity: str = ""
    score: str = ""
    evidence_refs: tuple[Citation, ...] = ()


class Action(_Described):
    model_config = ConfigDict(extra="allow")

    finding_id: str = ""

    @property
    def shown(self) -> dict[str, Any]:
        """Return the action's content without the ids, which tell a judge nothing."""
        return self.model_dump(exclude_defaults=True, exclude={"id", "finding_id"})


class Node(_Described):
    activities: tuple["Node", ...] = ()
    decisions: tuple["Node", ...] = ()


class ProcessGraph(_Part):
    processes: tuple[Node, ...] = ()


class Expected(_Described):
    keywords: tuple[str, ...] = ()


class Report(_Part):
    findings: tuple[Finding, ...] = ()
    evidence_index: tuple[Evidence, ...] = ()
    proposed_actions: tuple[Action, ...] = ()
    process_graph: ProcessGraph | None = None
    reports: tuple[Any, ...] = ()
    workspace: _Described | None = None
    nc_items: tuple[_Described, ...] = ()
    expected_findings: tuple[Expected, ...] = ()
    lexical_missed_ids: tuple[str, ...] | None = None
    flat: bool = False
    """Whether it was made from a plain answer."""
    has_output: bool = True
    """False when the item holds neither an answer nor any part of a report."""
    has_evidence: bool = True
    """False for a flat item that says nothing of its evidence; an empty list says something."""

    @property
    def text(self) -> str:
        """Return every finding's title and description, followed by the reports."""
        texts = [*(finding.text for finding in self.findings), *map(as_text, self.reports)]
        return "\n\n".join(text for text in texts if text.strip())

    @property
    def job(self) -> str | None:
        """Return the task that the report was asked to do."""
        return (self.workspace.text or None) if self.workspace else None

    @property
    def question(self) -> str | None:
        """Return the question that a plain answer replies to, without which "yes" says nothing."""
        return self.job if self.flat else None

    @property
    def empty_answer(self) -> bool:
        return self.flat and self.has_output and not self.text

    def cited(self, finding: Finding) -> list[Evidence]:
        """Return the distinct evidence entries that a finding cites."""
        ids = {ref.evidence_id for ref in finding.evidence_refs} - {""}
        return [entry for entry in self.evidence_index if entry.id in ids]

    def excerpts(self, finding: Finding) -> list[str]:
        return [entry.excerpt for entry in self.cited(finding) if entry.excerpt.strip()]


def report_in(item: Item) -> Report:
    """Read an item as a `Report`. Raises `InputError`, naming the key, for a malformed part."""
    given = {key: item[key] for key in _ITEM_KEYS if item.get(key) is not None}
    if not any(key in given for key in _OUTPUT_KEYS):
        # The case's own keys win, so that an answer cannot set what it is graded against.
        given = _report_in_answer(item.get("answer")) | given
    has_evidence = "evidence_index" in given or _flat_evidence(item) is not None
    given.setdefault("evidence_index", _flat_evidence(item) or [])
    if not any(key in given for key in _OUTPUT_KEYS):
        given |= _flat_output(item, given["evidence_index"]) | {"has_evidence": has_evidence}
    if "workspace" not in given and not is_blank(item.get("question")):
        given["workspace"] = as_text(item["question"])
    if "expected_findings" not in given:
        given |= {"expected_findings": _sentences(item), "lexical_missed_ids": None}
    if isinstance(given.get("reports"), str):
        given["reports"] = [given["reports"]]
    for key in ("findings", "nc_items", "expected_findings"):
        if isinstance(given.get(key), list):
            given[key] = [_with_id(part, number) for number, part in enumerate(given[key], 1)]

    try:
        return Report.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        wanted = problem["msg"].replace("tuple", "list").removeprefix("Input ")
        raise InputError(f'the report\'s "{place}" {wanted}. Correct its shape.') from None


def _report_in_answer(answer: Any) -> dict[str, Any]:
    """Return the report that a model gave as the answer: an object, or that object's JSON."""
    if isinstance(answer, str):
        fenced = _FENCED.fullmatch(answer)
        with contextlib.suppress(ValueError):
            answer = from_json(fenced[1] if fenced else answer)
    if not isinstance(answer, dict):
        return {}
    return {key: answer[key] for key in (*_OUTPUT_KEYS, "evidence_index") if key in answer}


def _flat_evidence(item: Item) -> list[dict[str, str]] | None:
    sources = item.get("sources")
    excerpts = item.get("excerpts") or item.get("contexts")
    if all(item.get(key) is None for key in ("sources", "excerpts", "contexts")):
        return None
    pairs = itertools.zip_longest(texts_in(sources), texts_in(excerpts), fillvalue="")
    return [
        {"id": str(number), "locator": source, "excerpt": excerpt}
        for number, (source, excerpt) in enumerate(pairs, 1)
    ]


def _flat_output(item: Item, evidence: Any) -> dict[str, Any]:
    """Treat a flat answer as a single finding and action that cites every entry."""
    if is_blank(item.get("answer")):
        return {"flat": True, "has_output": "answer" in item}
    answer = as_text(item["answer"])
    entries = evidence if isinstance(evidence, list | tuple) else ()
    refs = [{"evidence_id": entry.get("id")} for entry in entries if isinstance(entry, dict)]
    return {
        "flat": True,
        "findings": [{"id": "answer", "description": answer, "evidence_refs": refs}],
        "proposed_actions": [{"description": answer, "finding_id": "answer"}],
    }


def _sentences(item: Item) -> list[str]:
    pieces = (piece for text in references_in(item) for piece in _SENTENCE_END.split(text))
    return [piece.strip() for piece in pieces if any(map(str.isalpha, piece))]


def _with_id(part: Any, number: int) -> Any:
    """Give a part with no id a positional id, so that a score can refer to the part."""
    part = {"description": part} if isinstance(part, str) else part
    if isinstance(part, dict) and is_blank(part.get("id")):
        return part | {"id": f"#{number}"}
    return part


def mentions(text: str, phrase: str) -> bool:
    """Return whether a text holds a phrase as whole words, in any case and spacing."""
    words = r"\s+".join(map(re.escape, phrase.casefold().split()))
    # Only ASCII neighbours join it to a word, since many scripts put no space between words.
    return bool(words and re.search(rf"(?<![a-z0-9_]){words}(?![a-z0-9_])", text.casefold()))
