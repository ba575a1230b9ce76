"""Whether a report does the job that was asked for."""

import statistics
from typing import Any, Literal

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import Rated, Reasoned, ask, judged
from fairtrial.metrics.definition import EvalContext, Item, not_applicable
from fairtrial.metrics.findings.report import Action, report_in
from fairtrial.metrics.judging.inputs import empty_answer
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
