"""Whether a report does the job that was asked for, and better than the best report so far."""

import statistics
from typing import Any, Literal

from pydantic import BaseModel

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import Rated, Reasoned, ask, judged
from fairtrial.metrics.definition import EvalContext, Item, not_applicable
from fairtrial.metrics.findings.report import Action, Report, report_in
from fairtrial.metrics.judging.inputs import empty_answer, is_blank
from fairtrial.metrics.judging.schemas import Degree


class Gap(Reasoned):
    label: Literal["gap", "none"]


class ActionRating(Reasoned):
    specific: Degree
    quantified: Degree


@judged(higher_is_better=False, prompts=("open_gap.md",))
async def open_gap(item: Item, ctx: EvalContext) -> float | None:
    """1 if the report missed a weighty issue, which the reason names; else 0.

    The job is the item's `workspace`, or its question. An empty report gets 1.

    Example:
        metrics: [findings.open_gap]
    """
    report = report_in(item)
    if not report.job or not report.has_output:
        return not_applicable("there is no workspace or question, or no report")
    if not report.text:
        return Reading(1, "the report is empty", parts={"gap": "the report is empty"})

    def names_its_gap(reply: Gap) -> None:
        if reply.label == "gap" and not reply.reason.strip():
            raise ValueError("it finds a gap, and its reason does not say which")

    material = {"workspace": report.job, "report": report.text}
    verdict = await ask(ctx, "open_gap.md", Gap, material, check=names_its_gap)
    gap = verdict.reason if verdict.label == "gap" else None
    return Reading(gap is not None, verdict.reason or None, parts={"gap": gap})


@judged(judge_calls="1 per action", prompts=("actionability.md",))
async def actionability(item: Item, ctx: EvalContext) -> float | None:
    """How specific, quantified and tied to a finding the proposed actions are, on average.

    The three count equally. The judge rates two; code checks that the `finding_id` exists.

    Example:
        metrics: [findings.actionability]
    """
    report = report_in(item)
    if report.empty_answer:
        return empty_answer()
    if not report.proposed_actions:
        return not_applicable("no action is proposed")
    finding_ids = {finding.id for finding in report.findings}

    async def rate(action: Action) -> dict[str, Any]:
        rating = await ask(ctx, "actionability.md", ActionRating, {"action": action.shown})
        tied = action.finding_id in finding_ids
        value = (rating.specific + rating.quantified + tied) / 3
        return {"title": action.title, **rating.model_dump(), "tied": tied, "value": value}

    actions = await gather_or_cancel(map(rate, report.proposed_actions))
    weakest = min(actions, key=lambda action: action["value"])
    return Reading(
        statistics.fmean(action["value"] for action in actions),
        weakest["reason"] or None,
        parts={"rated": len(actions), "actions": actions},
    )


@judged(prompts=("answer_relevancy.md",))
async def answer_relevancy(item: Item, ctx: EvalContext) -> float | None:
    """How well the report serves the job: the item's `workspace`, or its question.

    One of 0, 0.25, 0.5, 0.75 and 1, from the judge alone; `rag.answer_relevancy` is another metric.

    Example:
        metrics: [findings.answer_relevancy]
    """
    report = report_in(item)
    if not report.job or not report.has_output:
        return not_applicable("there is no workspace or question, or no report")
    if not report.text:
        return empty_answer()
    material = {"workspace": report.job, "report": report.text}
    return (await ask(ctx, "answer_relevancy.md", Rated, material)).reading()


Mark = Literal["1", "2", "3", "4", "5"]


class Marks(BaseModel):
    coverage: Mark
    quality: Mark
    evidence: Mark
    actionability: Mark
    regression: Mark

    @property
    def total(self) -> int:
        return sum(int(mark) for _, mark in self)


class Comparison(Reasoned):
    first: Marks
    second: Marks
    more_consistent: Literal["first", "second", "neither"]


@judged(judge_calls="2", prompts=("comparative_vs_champion.md",))
async def comparative_vs_champion(item: Item, ctx: EvalContext) -> float | None:
    """1 if the report beats the champion, 0 if it loses, and 0.5 for a tie.

    The champion is the item's `champion`, or its `champion_answer`. The judge marks both blind,
    once in each order. The higher total wins, and orders that disagree are a tie.

    Example:
        metrics: [findings.comparative_vs_champion]
    """
    report, champion = report_in(item), _champion_in(item)
    if champion is None or not report.has_output:
        return not_applicable("there is no champion, or no report")
    if not report.text:
        return empty_answer()

    ours, theirs = _shown(report), _shown(champion)
    orders = [{"first": ours, "second": theirs}, {"first": theirs, "second": ours}]
    ahead, behind = await gather_or_cancel(
        ask(ctx, "comparative_vs_champion.md", Comparison, order | {"workspace": report.job})
        for order in orders
    )
    leads = [ahead.first.total - ahead.second.total, behind.second.total - behind.first.total]
    value = 1.0 if min(leads) > 0 else 0.0 if max(leads) < 0 else 0.5
    agreed = {("first", "second"): "candidate", ("second", "first"): "champion"}
    parts = {
        "candidate": _mean_marks(ahead.first, behind.second),
        "champion": _mean_marks(ahead.second, behind.first),
        "more_consistent": agreed.get((ahead.more_consistent, behind.more_consistent)),
    }
    reason = f"{leads[0]:+} marks when shown first, {leads[1]:+} when shown second. {ahead.reason}"
    return Reading(value, reason.strip(), parts=parts)


def _champion_in(item: Item) -> Report | None:
    champion = item.get("champion")
    if isinstance(champion, dict) and champion:
        return report_in(champion)
    answer = item.get("champion_answer") if is_blank(champion) else champion
    return None if is_blank(answer) else report_in({"answer": answer})


def _shown(report: Report) -> Any:
    """Return a report in the form that both sides share, without ids that could reveal the side."""
    if report.flat:
        return report.text
    findings = [
        {"finding": finding.text, "severity": finding.severity, "cites": report.excerpts(finding)}
        for finding in report.findings
    ]
    actions = [action.shown for action in report.proposed_actions]
    return {"findings": findings, "actions": actions, "reports": report.reports}


def _mean_marks(*orders: Marks) -> dict[str, float]:
    return {
        name: statistics.fmean(int(getattr(marks, name)) for marks in orders)
        for name in Marks.model_fields
    }
