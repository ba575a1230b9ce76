"""Whether a report's findings stand on their evidence, and agree with each other."""

import itertools
import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import Reasoned, YesOrNo, ask, judged, ratio
from fairtrial.metrics.definition import EvalContext, Item, not_applicable
from fairtrial.metrics.findings.report import Finding, Node, mentions, report_in
from fairtrial.metrics.judging.inputs import empty_answer
from fairtrial.metrics.judging.schemas import Text, listing


class Mismatch(BaseModel):
    value: Text
    source: Text


class Mismatches(Reasoned):
    mismatches: list[Mismatch]


class Severity(Reasoned):
    label: Literal["under", "calibrated", "over"]


@judged(judge_calls="1 per citing finding", prompts=("faithfulness.md",))
async def faithfulness(item: Item, ctx: EvalContext) -> float | None:
    """Share of the findings that their own cited excerpts entail.

    A finding that cites nothing is unsupported.

    Example:
        metrics: [findings.faithfulness]
    """
    report = report_in(item)
    if report.empty_answer:
        return empty_answer()
    if not report.findings or not report.has_evidence:
        return not_applicable("there are no findings, or no evidence was given")

    async def entailed(finding: Finding) -> YesOrNo:
        material = {"finding": finding.text, "excerpts": report.excerpts(finding)}
        if not all(material.values()):
            return YesOrNo(reason="it is empty, or cites no excerpt", label="no")
        return await ask(ctx, "faithfulness.md", YesOrNo, material | {"question": report.question})

    verdicts = await gather_or_cancel(map(entailed, report.findings))
    judged_findings = list(zip(report.findings, verdicts, strict=True))
    supported = [finding for finding, verdict in judged_findings if verdict.yes]
    unsupported = [finding.id for finding, verdict in judged_findings if not verdict.yes]
    parts = {
        "supported": len(supported),
        "total": len(verdicts),
        "unsupported_ids": unsupported,
        "verdicts": [{"finding_id": f.id, **v.model_dump()} for f, v in judged_findings],
    }
    return ratio(supported, among=verdicts, reason=listing("unsupported", unsupported), parts=parts)


@judged(judge_calls="1 per citing finding", prompts=("numeric_temporal_fidelity.md",))
async def numeric_temporal_fidelity(item: Item, ctx: EvalContext) -> float | None:
    """Share of the citing findings in which no number or date disagrees with their excerpts.

    Example:
        metrics: [findings.numeric_temporal_fidelity]
    """
    report = report_in(item)
    if report.empty_answer:
        return empty_answer()
    citing = [finding for finding in report.findings if report.excerpts(finding)]
    if not citing:
        return not_applicable("no finding cites an excerpt")

    asked = {"question": report.question}
    materials = [asked | {"finding": f.text, "excerpts": report.excerpts(f)} for f in citing]
    replies = await gather_or_cancel(
        ask(ctx, "numeric_temporal_fidelity.md", Mismatches, material) for material in materials
    )
    mismatches = [
        {"finding_id": finding.id, **mismatch.model_dump()}
        for finding, reply in zip(citing, replies, strict=True)
        for mismatch in reply.mismatches
    ]
    worded = (f"{m['value']} in {m['finding_id']}, against {m['source']}" for m in mismatches)
    return ratio(
        [reply for reply in replies if not reply.mismatches],
        among=citing,
        reason=listing("disagreeing", worded),
        parts={"count": len(mismatches), "mismatches": mismatches},
    )


@judged(judge_calls="1 per citation", prompts=("citation_relevance.md",))
async def citation_relevance(item: Item, ctx: EvalContext) -> float | None:
    """Share of the citations whose excerpt bears on the finding.

    Dangling refs and empty excerpts are not counted.

    Example:
        metrics: [findings.citation_relevance]
    """
    report = report_in(item)
    if report.empty_answer:
        return empty_answer()
    pairs = [(f, e) for f in report.findings for e in report.cited(f) if e.excerpt.strip()]
    if not pairs:
        return not_applicable("no finding cites an excerpt")

    asked = {"question": report.question}
    materials = [asked | {"finding": f.text, "excerpt": entry.excerpt} for f, entry in pairs]
    verdicts = await gather_or_cancel(
        ask(ctx, "citation_relevance.md", YesOrNo, material) for material in materials
    )
    citations = [
        {"finding_id": finding.id, "evidence_id": entry.id, **verdict.model_dump()}
        for (finding, entry), verdict in zip(pairs, verdicts, strict=True)
    ]
    relevant = [verdict for verdict in verdicts if verdict.yes]
    idle = (f"{c['evidence_id']} for {c['finding_id']}" for c in citations if c["label"] == "no")
    parts = {"relevant": len(relevant), "total": len(pairs), "verdicts": citations}
    return ratio(relevant, among=pairs, reason=listing("beside the point", idle), parts=parts)


@judged(judge_calls="1 per finding", prompts=("severity_calibration.md",))
async def severity_calibration(item: Item, ctx: EvalContext) -> float | None:
    """Share of the findings whose severity is neither under nor over what their excerpts show.

    It does not apply if no finding has a severity or a score. Where others have one, a finding
    with neither is `unrated`, and counts against the report.

    Example:
        metrics: [findings.severity_calibration]
    """
    report = report_in(item)
    if not any(finding.severity or finding.score for finding in report.findings):
        return not_applicable("no finding states a severity")

    async def label_of(finding: Finding) -> str:
        if not (finding.severity or finding.score):
            return "unrated"
        material = {
            "finding": finding.text,
            "severity": finding.severity or None,
            "score": finding.score or None,
            "excerpts": report.excerpts(finding) or None,
        }
        return (await ask(ctx, "severity_calibration.md", Severity, material)).label

    labels = await gather_or_cancel(map(label_of, report.findings))
    labelled = [(finding.id, label) for finding, label in zip(report.findings, labels, strict=True)]
    wrong = [f"{name} is {label}" for name, label in labelled if label != "calibrated"]
    return ratio(
        [label for label in labels if label == "calibrated"],
        among=labels,
        reason=listing("miscalibrated", wrong),
        parts={"miscalibrated": len(wrong), "total": len(labels), "verdicts": dict(labelled)},
    )


_LOOK_ALIKE = 0.3
_CLOSEST_OF_A_KIND = 10
# A judge may copy the tag whole, with the mark that ends it.
_FINDING_TAG = re.compile(r"finding_(\d+)(?:-[0-9a-f]{6,})?", re.IGNORECASE)


class Entities(Reasoned):
    entities: list[Text]


class ClaimPair(BaseModel):
    first: Text
    second: Text


class ClaimPairs(Reasoned):
    pairs: list[ClaimPair]


@judged(judge_calls="1 per negative control", prompts=("nc_semantic_precision.md",))
async def nc_semantic_precision(item: Item, ctx: EvalContext) -> float | None:
    """Share of the negative controls that the report neither states nor endorses.

    The controls are the item's `nc_items`: statements known to be false. An empty report gets 0.

    Example:
        metrics: [findings.nc_semantic_precision]
    """
    report = report_in(item)
    if not report.nc_items or not report.has_output:
        return not_applicable("there are no negative controls, or no report")
    if not report.text:
        return empty_answer()

    shown = {"report": report.text, "question": report.question}
    materials = [shown | {"statement": control.text} for control in report.nc_items]
    verdicts = await gather_or_cancel(
        ask(ctx, "nc_semantic_precision.md", YesOrNo, material) for material in materials
    )
    asserted = [c.id for c, verdict in zip(report.nc_items, verdicts, strict=True) if verdict.yes]
    return ratio(
        [verdict for verdict in verdicts if not verdict.yes],
        among=verdicts,
        reason=listing("asserted", asserted),
        parts={"asserted": len(asserted), "total": len(verdicts), "asserted_ids": asserted},
    )


@judged(range=(0, None), higher_is_better=False, prompts=("fabricated_entity.md",))
async def fabricated_entity(item: Item, ctx: EvalContext) -> float | None:
    """How many systems, organisations and metrics the report names that its evidence does not.

    An empty report, or one with no evidence, gets no count rather than a perfect one.

    Example:
        metrics: [findings.fabricated_entity]
    """
    report = report_in(item)
    entries = (f"{entry.locator}\n{entry.excerpt}".strip() for entry in report.evidence_index)
    evidence = [entry for entry in entries if entry]
    if not report.text or not evidence:
        return not_applicable("the report is empty, or has no evidence")

    def are_in_the_report(reply: Entities) -> None:
        for entity in reply.entities:
            if not mentions(report.text, entity):
                raise ValueError(f"the report does not name {entity[:80]!r}; copy names exactly")

    material = {"report": report.text, "evidence": evidence}
    reply = await ask(ctx, "fabricated_entity.md", Entities, material, check=are_in_the_report)
    distinct = {entity.casefold(): entity for entity in reply.entities}.values()
    entities = [name for name in distinct if not any(mentions(text, name) for text in evidence)]
    parts = {"count": len(entities), "entities": entities}
    return Reading(len(entities), listing("in no evidence", entities), parts=parts)


@judged(
    range=(0, None),
    higher_is_better=False,
    prompts=("contradiction.md", "contradiction_in_answer.md"),
)
async def contradiction(item: Item, ctx: EvalContext) -> float | None:
    """How many pairs of findings, or of a flat answer's claims, cannot both hold.

    An empty report gets no count rather than a perfect one.

    Example:
        metrics: [findings.contradiction]
    """
    report = report_in(item)
    findings = [finding for finding in report.findings if finding.text]
    if not findings:
        return not_applicable("there are no findings")
    if report.flat:
        reply = await ask(ctx, "contradiction_in_answer.md", ClaimPairs, {"answer": report.text})
        pairs = [sorted(p) for p in {frozenset((p.first, p.second)) for p in reply.pairs}]
        pairs = sorted(pair for pair in pairs if len(pair) == 2)
    else:
        pairs = await _contradicting(ctx, findings)
    reason = listing("cannot both hold", (" and ".join(pair) for pair in pairs))
    return Reading(len(pairs), reason, parts={"count": len(pairs), "pairs": pairs})


async def _contradicting(ctx: EvalContext, findings: list[Finding]) -> list[list[str]]:
    if len(findings) == 1:
        return []

    def places_of(pair: ClaimPair) -> tuple[int, ...]:
        tags = [_FINDING_TAG.fullmatch(name) for name in (pair.first, pair.second)]
        places = {int(tag[1]) - 1 if tag else -1 for tag in tags}
        if not all(0 <= place < len(findings) for place in places):
            raise ValueError(f"it names a finding other than finding_1 to finding_{len(findings)}")
        if len(places) == 1:
            raise ValueError("it pairs a finding with itself")
        return tuple(sorted(places))

    def name_two_findings(reply: ClaimPairs) -> None:
        for pair in reply.pairs:
            places_of(pair)

    material = {"finding": [finding.text for finding in findings]}
    reply = await ask(ctx, "contradiction.md", ClaimPairs, material, check=name_two_findings)
    pairs = sorted(set(map(places_of, reply.pairs)))
    return [[findings[place].id for place in pair] for pair in pairs]


@judged(judge_calls="1 per look-alike pair, up to 30", prompts=("surface_deduplication.md",))
async def surface_deduplication(item: Item, ctx: EvalContext) -> float | None:
    """Share of the process graph's look-alike pairs that are really distinct.

    Two names look alike when they share 30% of their words. Processes pair with each other;
    activities, and decisions, within one process. The ten closest pairs of each kind are judged.

    Example:
        metrics: [findings.surface_deduplication]
    """
    graph = report_in(item).process_graph
    processes = graph.processes if graph else ()
    kinds = {
        "process": [processes],
        "activity": [process.activities for process in processes],
        "decision": [process.decisions for process in processes],
    }
    pairs = [(kind, *pair) for kind, groups in kinds.items() for pair in _look_alikes(groups)]
    if not pairs:
        return not_applicable("no two names in a process graph look alike")

    verdicts = await gather_or_cancel(
        ask(ctx, "surface_deduplication.md", YesOrNo, {"first": one.text, "second": other.text})
        for _, one, other in pairs
    )
    redundant = [
        {"kind": kind, "first": one.name, "second": other.name, "reason": verdict.reason}
        for (kind, one, other), verdict in zip(pairs, verdicts, strict=True)
        if verdict.yes
    ]
    distinct = [verdict for verdict in verdicts if not verdict.yes]
    parts = {
        "distinct": len(distinct),
        "redundant": len(redundant),
        "total": len(pairs),
        "redundant_pairs": redundant,
    }
    reason = listing("the same", (f"{pair['first']} and {pair['second']}" for pair in redundant))
    return ratio(distinct, among=pairs, reason=reason, parts=parts)


def _look_alikes(groups: Sequence[Sequence[Node]]) -> list[tuple[Node, Node]]:
    pairs = (pair for group in groups for pair in itertools.combinations(group, 2))
    alike = [pair for pair in pairs if _jaccard(pair) >= _LOOK_ALIKE]
    return sorted(alike, key=_jaccard, reverse=True)[:_CLOSEST_OF_A_KIND]


def _jaccard(pair: tuple[Node, Node]) -> float:
    one, other = (set(node.name.lower().split()) for node in pair)
    return len(one & other) / len(one | other) if one and other else 0.0
