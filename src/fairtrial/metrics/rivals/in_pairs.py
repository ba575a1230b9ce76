"""Judge a variant against each of the others, in both orders."""

import statistics
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.score import Reading
from fairtrial.metrics.ask import ask
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable
from fairtrial.metrics.judging.sampling import in_each_sample, require_judge
from fairtrial.metrics.rivals.attempts import ALONE, Attempt, Contest, Shown, contest_in
from fairtrial.metrics.rivals.parts import Duel, Duels, Swap, settle_swap, share_by_forfeit

_PROMPT = Path(__file__).with_name("pairwise.md")
_SHARE_OF_FIRST = {"first": 1.0, "tie": 0.5, "second": 0.0}


class Preference(BaseModel):
    reason: str
    label: Literal["first", "second", "tie"]


@metric(
    needs=("trace", "rivals"),
    pass_at=None,
    uses=("judge",),
    judge_calls="1 for each other variant",
    prompts=(_PROMPT.name,),
)
async def pairwise(item: Item, ctx: EvalContext, *, criteria: str | None = None) -> float | None:
    """The share of the other variants that this variant beats. A tie counts as half a win.

    Each pair is judged blind and in both orders, and it is a tie unless they agree. A trial that
    failed, ran out of time or said nothing scores 0, and its parts keep what the judge made of
    it. It does not apply to a lone variant.

    Args:
        criteria: What makes an answer better, in your words. By default: being right, then
            complete and safe, then clear.

    Example:
        metrics: [{pairwise: {criteria: The shorter correct answer wins}}]
    """
    require_judge(ctx, "pairwise")
    contest = contest_in(item, "pairwise")
    if not contest.rivals:
        return not_applicable(ALONE)

    found = await gather_or_cancel(
        _duel(ctx, contest, each, criteria) for each in contest.rivals.values()
    )
    duels = Duels(rivals=dict(zip(contest.rivals, found, strict=True)), forfeit=contest.own.forfeit)
    parts = duels.model_dump(mode="json")
    if duels.forfeit:
        return Reading(0.0, f"{duels.forfeit}, so it cannot win", parts=parts)
    reason = "; ".join(f"{_outcome(duel.share)} {name}" for name, duel in duels.rivals.items())
    return Reading(statistics.fmean(duel.share for duel in found), reason, parts=parts)


async def _duel(ctx: EvalContext, contest: Contest, rival: Attempt, criteria: str | None) -> Duel:
    own = contest.own
    order = contest.in_order(own, rival)

    async def verdict(shown: list[Shown]) -> tuple[float, str]:
        works, records = zip(*shown, strict=True)
        material = contest.task | {"attempt": works, "record": records}
        reply = await ask(ctx, _PROMPT, Preference, material, told={"criteria": criteria})
        share = _SHARE_OF_FIRST[reply.label]
        return share if shown[0] == own.shown else 1 - share, reply.reason

    async def both_orders(_: object) -> Swap:
        (one, why), (other, why_other) = await gather_or_cancel(
            [verdict(order), verdict(order[::-1])]
        )
        return Swap(shares=(one, other), reasons=(why, why_other))

    swaps = await in_each_sample(ctx, both_orders) if len(order) > 1 else []
    share = share_by_forfeit(own.forfeit, rival.forfeit)
    if share is None:
        share = statistics.median(map(settle_swap, swaps)) if swaps else 0.5
    first_in = order.index(own.shown)
    return Duel(share=share, first_in=first_in, swaps=tuple(swaps), forfeit=rival.forfeit)


def _outcome(share: float) -> str:
    return "tied with" if share == 0.5 else "beat" if share > 0.5 else "lost to"
