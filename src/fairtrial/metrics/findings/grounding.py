"""Whether each finding stands on the excerpts that it cites."""

from typing import Literal

from pydantic import BaseModel

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.metrics.ask import Reasoned, YesOrNo, ask, judged, ratio
from fairtrial.metrics.definition import EvalContext, Item, not_applicable
from fairtrial.metrics.findings.report import Finding, report_in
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
