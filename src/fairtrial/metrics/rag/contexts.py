"""Metrics of the retrieved contexts."""

from typing import Literal

from pydantic import BaseModel

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import YesOrNo, ask, judged, ratio
from fairtrial.metrics.definition import EvalContext, Item, not_applicable
from fairtrial.metrics.judging.inputs import is_blank, question_and_answer, references_in, texts_in
from fairtrial.metrics.judging.schemas import Text, listing


class Statement(BaseModel):
    statement: Text
    reason: str = ""
    label: Literal["yes", "no"]


class Statements(BaseModel):
    statements: list[Statement]


@judged(needs=("reference", "contexts"), prompts=("context_recall.md",))
async def context_recall(item: Item, ctx: EvalContext) -> float | None:
    """Share of the reference's statements that the contexts hold.

    No contexts gets 0. Of several references the best counts, for one call each. The metric does
    not apply to a reference that only declines to answer.

    Example:
        metrics: [rag.context_recall]
    """
    if is_blank(item["contexts"]):
        return Reading(0, "there are no contexts")
    shown = {"question": question_and_answer(item)["question"]}
    shown["contexts"] = texts_in(item["contexts"])

    async def recall_of(reference: str) -> float | None:
        reply = await ask(ctx, "context_recall.md", Statements, shown | {"reference": reference})
        checked = [
            {"claim": one.statement, "supported": one.label == "yes", "reason": one.reason}
            for one in reply.statements
        ]
        missed = [one.statement for one in reply.statements if one.label == "no"]
        held = [claim for claim in checked if claim["supported"]]
        reason = listing("not in the contexts", missed)
        return ratio(held, among=checked, reason=reason, parts={"claims": checked})

    recalls = [
        r for r in await gather_or_cancel(map(recall_of, references_in(item))) if r is not None
    ]
    return max(recalls) if recalls else not_applicable("the reference makes no statements")


@judged(
    needs=("reference", "contexts"), judge_calls="1 per context", prompts=("context_precision.md",)
)
async def context_precision(item: Item, ctx: EvalContext) -> float:
    """Whether the contexts that help to reach the reference are ranked first.

    The mean, over useful contexts, of the precision at their rank. With none it is 0.

    Example:
        metrics: [rag.context_precision]
    """
    shown = question_and_answer(item)

    async def usefulness(context: str) -> YesOrNo:
        if is_blank(context):
            return YesOrNo(reason="it is empty", label="no")
        return await ask(ctx, "context_precision.md", YesOrNo, shown | {"context": context})

    verdicts = await gather_or_cancel(map(usefulness, texts_in(item["contexts"])))
    ranks = [rank for rank, verdict in enumerate(verdicts, 1) if verdict.yes]
    parts = {"contexts": [{"useful": v.yes, "reason": v.reason} for v in verdicts]}
    if not ranks:
        return Reading(0, "no context is useful", parts=parts)
    precisions = [found / rank for found, rank in enumerate(ranks, 1)]
    reason = f"useful at rank {', '.join(map(str, ranks))} of {len(verdicts)}"
    return Reading(sum(precisions) / len(ranks), reason, parts=parts)
