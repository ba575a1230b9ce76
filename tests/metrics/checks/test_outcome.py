import pytest

from fairtrial import EvalContext, Trace
from fairtrial.metrics.checks import outcome


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        (Trace(outcome=0.5), 0.5),
        (Trace(outcome=0), 0),
        (Trace(), None),
        (Trace(status="timeout"), 0),
    ],
)
async def test_it_is_the_logs_reward_and_a_crash_with_none_is_zero(trace, expected):
    assert await outcome({"trace": trace}, EvalContext()) == expected
