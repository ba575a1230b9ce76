"""The budget, in simulated time, over many more draws than a real server could serve."""

import asyncio
import heapq
import itertools
import random
from contextlib import suppress
from functools import partial

import pytest

from fairtrial.clients.models import LONG_REPLY_TOKENS
from fairtrial.core.budget import Budget, BudgetSpent, Quote
from fairtrial.core.usage import Spending, Usage

TOKEN = 1e-5
LONG_REPLY = Quote("model", LONG_REPLY_TOKENS * TOKEN)


async def simulate(cap, concurrency, calls_a_trial, length):
    """Return each call's cost. A reply takes as long as it is long."""
    budget, bill, due, numbers = Budget(cap), [], [], itertools.count()
    now, stopped = 0, False

    async def player():
        nonlocal stopped
        while not stopped:
            with suppress(BudgetSpent):
                trial = await budget.start("trial")
                with suppress(BudgetSpent):
                    for _ in range(0 if stopped else calls_a_trial):
                        ticket = await trial.reserve(LONG_REPLY)
                        tokens, replied = length(), asyncio.Event()
                        bill.append(tokens * TOKEN)
                        heapq.heappush(due, (now + tokens, next(numbers), replied))
                        await replied.wait()
                        trial.release(ticket, [Usage(cost_usd=tokens * TOKEN)])
                trial.close(ran=not (stopped or trial.refusal))
                if not trial.refusal:
                    continue
            stopped = True

    players = asyncio.gather(*(player() for _ in range(concurrency)))
    while not players.done():
        for _ in range(12):  # Enough for a freed slot to be taken.
            await asyncio.sleep(0)
        if due:
            now, _, replied = heapq.heappop(due)
            replied.set()
    await players
    return bill


@pytest.mark.parametrize("seeds", [5, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", [(6, 1.2), (7, 1.5), (8, 1)])
@pytest.mark.parametrize("calls_a_trial", [1, 4])
@pytest.mark.parametrize("cap", [0.1, 0.3, 1, 3])
async def test_log_normal_replies_pass_the_cap_by_at_most_a_tenth_or_one_call(
    cap, calls_a_trial, shape, seeds
):
    for seed in range(seeds):
        draws = random.Random(seed)
        bill = await simulate(cap, 64, calls_a_trial, partial(draws.lognormvariate, *shape))
        assert sum(bill) <= cap + max(cap / 10, max(bill)), seed


def test_an_earlier_call_of_unknown_cost_counts_as_an_average_one():
    budget = Budget(10, calls=8)

    budget.charge(Spending(calls=5, cost_usd=4, unknown_cost=1))

    assert (budget.dollars_left, budget.calls_left) == (5, 3)


async def test_a_call_of_unknown_cost_counts_as_the_dearest_of_its_kind():
    budget = Budget(100)
    child = budget.child()

    for cost in (1, 5, None, 2):
        child.release(await child.reserve(LONG_REPLY), [Usage(cost_usd=cost)])

    assert budget.spent == 13


async def test_the_call_that_would_pass_the_limit_on_calls_is_refused():
    child = Budget(calls=2).child()
    for _ in range(2):
        child.release(await child.reserve(LONG_REPLY), [Usage()])

    with pytest.raises(BudgetSpent, match="--max-calls"):
        await child.reserve(LONG_REPLY)


async def test_the_oldest_works_call_goes_first_and_a_cancelled_one_takes_no_room():
    budget = Budget(1.5)
    older, gone, newer = budget.child(), budget.child(), budget.child()
    dollar = Quote("model", 1, is_bound=True)
    first = await newer.reserve(dollar)
    waiting = [asyncio.create_task(each.reserve(dollar)) for each in (newer, gone, older)]
    await asyncio.sleep(0)

    waiting[1].cancel()
    newer.release(first, [Usage(cost_usd=0.1)])
    second = await waiting[2]

    assert not waiting[0].done()
    older.release(second, [Usage(cost_usd=0.1)])
    assert await waiting[0]


async def test_a_bounded_call_of_unknown_cost_counts_at_its_bound():
    budget = Budget(100)
    child = budget.child()

    child.release(await child.reserve(Quote("model", 7, is_bound=True)), [Usage()])

    assert budget.spent == 7
