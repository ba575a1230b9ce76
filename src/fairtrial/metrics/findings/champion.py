"""Compare a report with the best report so far."""

import statistics
from typing import Any, Literal

from pydantic import BaseModel

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import Reasoned, ask, judged
from fairtrial.metrics.definition import EvalContext, Item, not_applicable
from fairtrial.metrics.findings.report import Report, report_in
from fairtrial.metrics.judging.inputs import empty_answer, is_blank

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
