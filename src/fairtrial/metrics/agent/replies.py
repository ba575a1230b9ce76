"""How an agent groups its calls."""

from collections import Counter

from fairtrial.core.trace import Trace
from fairtrial.metrics.agent.events import share
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable


@metric(needs=("trace",), per_event=True)
async def single_tool_call(item: Item, ctx: EvalContext) -> float | None:
    """Share of the replies that call tools which call exactly one."""
    trace: Trace = item["trace"]
    asked = Counter(call.parent for call in trace.tool_calls)
    replies = [message for message in trace.messages if message.id in asked]
    if "tool_call" not in trace.captured:
        return not_applicable("tool calls were not captured")
    return share([reply for reply in replies if asked[reply.id] == 1], among=replies)
