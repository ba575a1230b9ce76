"""Detectors: metrics that count events in an agent's trace. `share` helps to write your own."""

from fairtrial.metrics.agent.calls import (
    bad_calls,
    loops,
    order,
    recovery,
    single_tool_call,
    tool_errors,
)
from fairtrial.metrics.agent.claims import give_up, grounded_claims
from fairtrial.metrics.agent.events import share as share
from fairtrial.metrics.agent.outcomes import clean_success, over_exploration
from fairtrial.metrics.agent.results import is_error as is_error

DEFAULT_DETECTORS = (
    single_tool_call,
    tool_errors,
    bad_calls,
    recovery,
    loops,
    give_up,
    over_exploration,
    grounded_claims,
    clean_success,
)
"""The detectors that need no options."""

COUNTED_ONLY = (single_tool_call, tool_errors, give_up, over_exploration, grounded_claims)
"""The detectors whose hits are often no fault, so that an audit ranks them only when asked to."""

__all__ = [
    "bad_calls",
    "clean_success",
    "give_up",
    "grounded_claims",
    "loops",
    "order",
    "over_exploration",
    "recovery",
    "single_tool_call",
    "tool_errors",
]
