"""Ask a model outside any run, within a budget and with the store's reply cache."""

import math
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any

from fairtrial.clients.judges import open_judge
from fairtrial.clients.middleware import Meter, watching
from fairtrial.clients.settings import JudgeSettings
from fairtrial.core.budget import Budget
from fairtrial.formats.env_files import load_env_files
from fairtrial.metrics.definition import EvalContext
from fairtrial.runner.checks import check_prices
from fairtrial.store.replies import StoredReplies
from fairtrial.store.store import Store


@asynccontextmanager
async def standalone_context(
    model: Any, folder: Path, store: Path, budget: Budget, purpose: str, concurrency: int = 32
) -> AsyncIterator[EvalContext]:
    """Give a context for `ask` whose calls are cached, recorded and held to a budget.

    A call that the budget has no room for raises `BudgetSpent`. A cached reply needs no room.

    Args:
        model: The settings of the model, command or panel to ask, or the user's own judge.
        folder: The folder in which a command runs, and from which `.env` files are looked for.
        store: The store that caches the replies.
        budget: The cap, which other work may share.
        purpose: The name under which `spending_outside_runs` gives the calls' cost.
        concurrency: The most calls in flight.
    """
    load_env_files(folder)
    is_ours = isinstance(model, JudgeSettings)
    opening = aclosing(open_judge(model, folder, concurrency)) if is_ours else nullcontext(model)
    async with opening as client:
        if budget.dollars < math.inf:
            check_prices({}, client, None)
        with Store(store, create=True) as opened, watching(Meter(budget.child())):
            yield EvalContext(client=client, runs=1, cache=StoredReplies(opened, purpose))
