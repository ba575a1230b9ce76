from types import SimpleNamespace

from fairtrial.clients.middleware import Call, send_watched
from fairtrial.core.budget import Quote
from fairtrial.core.usage import Usage
from fairtrial.features.monitor import scorer
from fairtrial.features.monitor.scorer import DailyBudget
from fairtrial.store.monitor import Sampling, open_run
from fairtrial.store.record import RunRecord
from fairtrial.store.store import Store


async def judgements(daily, usage):
    """How many are let through, of ten."""

    async def send():
        return SimpleNamespace(usage=usage, failures=())

    async def score():
        await send_watched(Call("judge", None, lambda: Quote("judge", 1.0)), send)
        await daily.put({}, usage)
        return {}

    for count in range(10):
        if await daily.spend_on(score) is None:
            return count
    return 10


def monitored(store, run_id="first"):
    record = RunRecord(suite="live", variants={}, metrics={})
    return open_run(store, run_id, record, Sampling(shares={}, window=10))


async def test_only_a_new_day_or_a_higher_cap_gives_more_room(project, monkeypatch):
    dollar, said = Usage(cost_usd=1), []
    monkeypatch.setattr(scorer, "today", lambda: "2025-01-01")
    with Store(create=True) as store:
        assert await judgements(DailyBudget(monitored(store), 3.5, said.append), dollar) == 3
        second = monitored(store, "second")
        assert await judgements(DailyBudget(second, 3.5, said.append), dollar) == 0
        raised = DailyBudget(second, 5, said.append)
        assert await judgements(raised, dollar) == 2
        monkeypatch.setattr(scorer, "today", lambda: "2025-01-02")
        assert await judgements(raised, dollar) == 5
    assert len(said) == 3


async def test_a_judge_that_reports_no_cost_cannot_spend_without_end(project):
    said = []
    with Store(create=True) as store:
        assert await judgements(DailyBudget(monitored(store), 5, said.append), Usage()) == 3
    assert "cannot be kept" in said[0]
