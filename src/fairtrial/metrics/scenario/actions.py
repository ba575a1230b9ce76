"""Metrics of an agent's turns, tool calls and words."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from fairtrial.core.errors import InputError
from fairtrial.core.score import Reading
from fairtrial.core.trace import ToolCall, Trace
from fairtrial.logs.values import parsed
from fairtrial.metrics.agent.events import require_every_call
from fairtrial.metrics.agent.results import has_result
from fairtrial.metrics.checks.matching import has_whole_words, on_one_line
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable
from fairtrial.sandbox.settings import Word

Count = Annotated[int, Field(ge=0)]

_MAIN_AGENT = "main"


@metric(needs=("trace",))
async def turns_completed(item: Item, ctx: EvalContext) -> float | None:
    """Share of a scenario's turns that ended well.

    A turn that failed, and the turns never reached after it, count against the score. With a
    simulated user, only the turns that were begun count. Gives no number for a case without turns.

    Example:
        metrics: [turns_completed]
    """
    trace: Trace = item["trace"]
    done = trace.turns_completed
    if done is None:
        return not_applicable("this trace has no turns")
    planned = max(item.get("turns") or 0, done + bool(trace.status != "ok" or trace.cut_short))
    if planned == 0:
        return not_applicable("the simulated user said nothing")
    reason = f"{done} of {planned} turns"
    if trace.status != "ok" and trace.failures:
        reason += f"; turn {done + 1} failed: {trace.failures[-1].message}"
    elif trace.cut_short:
        reason += f"; in turn {done + 1}, {trace.cut_short.message}"
    return Reading(done / planned, reason, numerator=done, denominator=planned)


def _check_bounds(*, min: int | None = None, max: int | None = None, **_: Any) -> None:
    if min is not None and max is not None and min > max:
        raise InputError(f"min ({min}) is above max ({max}), so nothing can pass. Swap them.")


@metric(needs=("trace",), check=_check_bounds, version=2)
async def tool_calls(
    item: Item,
    ctx: EvalContext,
    *,
    tool: str | Sequence[str] = (),
    arguments: dict[str, Any] | None = None,
    by: str | None = None,
    turn: Annotated[int, Field(ge=1)] | None = None,
    succeeded: bool = False,
    min: Count | None = None,
    max: Count | None = None,
    names: Sequence[str] = (),
    order: Sequence[str] = (),
) -> float | None:
    """Whether the agent's tool calls are as expected, in number, names, arguments and order.

    By default all calls count, including sub-agents'. The first five options narrow them, and the
    last four say what must hold. Gives no number where tool calls were not captured. If an event
    could not be read, the score is an error, unless the calls that were read decide it.

    Args:
        tool: Count only calls of this tool, or of any in a list.
        arguments: Count only calls that had these values, whatever else they had.
        by: Count only calls made by this sub-agent, or by `main`.
        turn: Count only this turn's calls. Even a turn's own metric sees the turns before it.
        succeeded: Count only calls that did not end in an error.
        min: The fewest calls that pass. With neither `min` nor `max`, there must be one.
        max: The most calls that pass.
        names: Each of these tools must be called, at least as often as it is listed.
        order: These tools must be called in this order, with any others between.

    Example:
        metrics: [{tool_calls: {tool: search, succeeded: true, min: 1, max: 3}}]
    """
    trace: Trace = item["trace"]
    if "tool_call" not in trace.captured:
        return not_applicable("this trace's tool calls were not captured")
    tools = _as_list(tool)
    calls = [
        call
        for call in trace.tool_calls
        if (not tools or call.name in tools)
        and (arguments is None or _matches(parsed(call.arguments), arguments))
        and (by is None or (call.agent or _MAIN_AGENT) == by)
        and (turn is None or call.turn == turn)
        and not (succeeded and call.is_error)
    ]
    least = 1 if min is None and max is None else min or 0
    counted = f"{len(calls)} {'call' if len(calls) == 1 else 'calls'}"
    counted += f" of {' or '.join(tools)}" if tools else ""
    counted += " with those arguments" if arguments else ""
    counted += f" by {by}" if by else ""
    counted += f" in turn {turn}" if turn else ""
    counted += " that succeeded" if succeeded else ""

    problems = []
    if len(calls) < least and (min is not None or not (names or order)):
        problems.append(f"{counted}, and at least {least} expected")
    if too_many := max is not None and len(calls) > max:
        problems.append(f"{counted}, and at most {max} expected")
    problems += _missing_calls(calls, _as_list(names))
    if not _in_order(calls, _as_list(order)):
        problems.append(f"not called in the order {', '.join(order)}")
    one_more_call_matters = not too_many and (problems or max is not None)
    if one_more_call_matters or (succeeded and not all(map(has_result, calls))):
        require_every_call(trace)
    return Reading(not problems, "; ".join(problems) or counted, steps=(call.id for call in calls))


def _check_mentions(*, text: str | Sequence[str], min: int | None = None, **more: Any) -> None:
    _check_bounds(min=min, **more)
    phrases = _as_list(text)
    if not phrases or not all(phrase.strip() for phrase in phrases):
        raise InputError("mentions has nothing to look for. Give `text` a word, or a list.")
    if min is not None and min > len(phrases):
        raise InputError(f"min is {min}, but `text` lists only {len(phrases)}. Lower it.")


@metric(needs=("answer",), check=_check_mentions, version=2)
async def mentions(
    item: Item,
    ctx: EvalContext,
    *,
    text: Word | Sequence[Word],
    min: Count | None = None,
    max: Count | None = None,
    whole_trace: bool = False,
) -> float | None:
    """Whether the answer mentions certain words or phrases.

    Args:
        text: A phrase or a list, matched as in `includes`: as whole words, in any letter case.
        min: The fewest that must appear; 1 asks for any. With neither bound, all must appear.
        max: The most that may appear; 0 asks for none.
        whole_trace: Read all that the main agent said, and not only its last reply.

    Example:
        metrics: [{mentions: {text: [refund, money back], min: 1}}]
    """
    _check_mentions(text=text, min=min, max=max)
    said = item["answer"]
    if whole_trace and (trace := item.get("trace")) is not None:
        replies = (m.text for m in trace.messages if m.role == "assistant" and m.agent is None)
        said = "\n".join(replies)
    phrases, said = _as_list(text), on_one_line(said, ignore_case=True)
    found = [one for one in phrases if has_whole_words(said, on_one_line(one, ignore_case=True))]
    missing = [phrase for phrase in phrases if phrase not in found]
    least = len(phrases) if min is None and max is None else min or 0
    if len(found) < least:
        return Reading(0, f"mentions {len(found)} of {len(phrases)}; not {', '.join(missing)}")
    reason = f"mentions {', '.join(found)}" if found else "mentions none of them"
    return Reading(max is None or len(found) <= max, reason)


def _as_list(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _matches(actual: Any, expected: Any) -> bool:
    """Return whether the values are equal. An object may have more keys, and `true` is not 1."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and _matches(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return (
            isinstance(actual, list)
            and len(actual) == len(expected)
            and all(map(_matches, actual, expected))
        )
    return isinstance(actual, bool) == isinstance(expected, bool) and bool(actual == expected)


def _missing_calls(calls: Sequence[ToolCall], names: Sequence[str]) -> list[str]:
    made, wanted = Counter(call.name for call in calls), Counter(names)
    never = [name for name in wanted if not made[name]]
    return [f"never called: {', '.join(never)}"] * bool(never) + [
        f"{made[name]} of {times} calls of {name}"
        for name, times in wanted.items()
        if 0 < made[name] < times
    ]


def _in_order(calls: Sequence[ToolCall], order: Sequence[str]) -> bool:
    remaining = (call.name for call in calls)
    return all(name in remaining for name in order)
