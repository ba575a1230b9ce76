"""The detectors' counts that are recorded beside the public data sets."""

import pytest

from fairtrial.metrics import agent
from tests.support.data import real_data
from tests.support.logs import trials_in


@pytest.fixture(scope="module")
def ace():
    return trials_in(real_data("traces/ace"))


@pytest.fixture(scope="module")
def tau():
    return trials_in(real_data("traces/tau-bench"))


async def pooled(detector, trials, **options):
    """The numerator, the denominator, and the case and reading of each trace with a hit."""
    readings = [(t.case.id, await detector({"trace": t.trace}, None, **options)) for t in trials]
    readings = [(case, reading) for case, reading in readings if reading is not None]
    assert all((len(r.hits), len(r.events)) == (r.numerator, r.denominator) for _, r in readings)
    return (
        sum(reading.numerator for _, reading in readings),
        sum(reading.denominator for _, reading in readings),
        [(case, reading) for case, reading in readings if reading.hits],
    )


async def test_ace(ace):
    assert (await pooled(agent.single_tool_call, ace))[:2] == (191, 257)
    *counts, fired = await pooled(agent.tool_errors, ace)
    assert (counts, len(fired)) == ([37, 349], 18)
    # One looks up a town that the user named, and finds none.
    assert (await pooled(agent.bad_calls, ace))[:2] == (37 - 1, 349)
    recovered, _, fired = await pooled(agent.recovery, ace, within=1)
    assert (recovered, list(dict(fired))) == (3, ["base_96", "base_98", "disambiguation_53"])
    *counts, fired = await pooled(agent.loops, ace, stuck=False)
    assert (counts, sum(len(reading.parts["runs"]) for _, reading in fired)) == ([19, 349], 6)
    assert list(dict(fired)) == ["base_86", "base_88", "disambiguation_55", "hallucination_52"]
    tools = {"first": "get_current_navigation_state", "then": "set_new_navigation"}
    assert (await pooled(agent.order, ace, **tools))[:2] == (5, 14)
    assert await pooled(agent.clean_success, ace) == (0, 0, [])


async def test_tau_bench(tau):
    assert (await pooled(agent.single_tool_call, tau))[:2] == (1164, 1164)
    *counts, fired = await pooled(agent.tool_errors, tau)
    assert (counts, len(fired)) == ([73, 1164], 36)
    tools = {"first": "get_user_details", "then": "cancel_reservation"}
    assert (await pooled(agent.order, tau, **tools))[:2] == (52, 69)
    clean, known, _ = await pooled(agent.clean_success, tau)
    assert 0 < clean < 84 and known == 200
