"""Detectors of how an agent uses its tools."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field

from fairtrial.core.trace import ToolCall, Trace
from fairtrial.metrics.agent.events import (
    calls_by_agent,
    check_patterns,
    in_parallel,
    missing,
    share,
)
from fairtrial.metrics.agent.results import (
    ERROR_CLASSES,
    error_class,
    failed_calls,
    failures_put_right,
    has_failed,
    has_result,
    is_error,
    is_mistake,
    may_pass,
    output_of,
    ran_to_its_end,
)
from fairtrial.metrics.agent.tool_kinds import command_of
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable

_NO_CALLS = "no tool was called"
# Reports cut a long reason short, and its end must be seen.
_RUNS_NAMED = 2
_QUOTED = 80
_WAITING_TOOL = re.compile(r"(^|_)(wait|sleep|poll)($|_)|^(write_stdin|BashOutput|TaskOutput)$")


@metric(needs=("trace",), per_event=True)
async def single_tool_call(item: Item, ctx: EvalContext) -> float | None:
    """Of the replies that call tools, the share that call exactly one.

    It does not apply where the log does not show which reply asked for a call.

    Example:
        metrics: [agent.single_tool_call]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    asked = Counter(call.parent for call in trace.tool_calls)
    replies = [message for message in trace.messages if message.id in asked]
    single = [reply for reply in replies if asked[reply.id] == 1]
    return share(
        single,
        among=replies,
        reason=f"{len(single)} of {len(replies)} replies with tool calls had exactly one",
        if_none="the log does not show which reply asked for a call" if asked else _NO_CALLS,
    )


def _check_classes(classes: dict[str, str] | None = None, **_: Any) -> None:
    check_patterns((classes or {}).values())


@metric(needs=("trace",), per_event=True, higher_is_better=False, check=_check_classes)
async def tool_errors(
    item: Item, ctx: EvalContext, *, classes: dict[str, str] | None = None
) -> float | None:
    """Share of tool results that are errors, with a count for each class of error.

    An error is flagged so by the log, or is text that starts with `Error`, or is JSON with a
    non-empty `error` or `errors`, or with a `status` of error or failure.

    Args:
        classes: Each class's name and a regular expression for the result, in place of the
            built-in table. Case is ignored, the first match wins, and the rest are `other`.

    Example:
        metrics: [agent.tool_errors]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    answered = [call for call in trace.tool_calls if has_result(call)]
    errors = [call for call in answered if is_error(call)]
    by_class = Counter(error_class(call, classes or ERROR_CLASSES) for call in errors)
    counts = ", ".join(f"{name} {count}" for name, count in by_class.most_common())
    return share(
        errors,
        among=answered,
        reason=f"{len(errors)} of {len(answered)} results were errors: {counts}".rstrip(": "),
        parts={"classes": dict(by_class), "tools": dict(Counter(call.name for call in errors))},
        if_none="no tool's result was seen" if trace.tool_calls else _NO_CALLS,
    )


@metric(needs=("trace",), per_event=True, higher_is_better=False)
async def bad_calls(item: Item, ctx: EvalContext) -> float | None:
    """Share of tool calls that the agent got wrong, or that met a broken tool.

    These are the errors of `tool_errors` that show a fault. A failing test or build, a missing
    program, a search that finds nothing, and a call that the user stopped are left out.

    Example:
        metrics: [agent.bad_calls]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    ended = list(filter(ran_to_its_end, trace.tool_calls))
    bad = list(filter(is_mistake, failed_calls(trace)))
    tools = ", ".join(dict.fromkeys(call.name for call in bad))
    return share(
        bad,
        among=ended,
        reason=f"{len(bad)} of {len(ended)} calls were bad: {tools}".rstrip(": "),
        if_none="no tool's result was seen" if trace.tool_calls else _NO_CALLS,
    )


@metric(needs=("trace",), per_event=True, version=2)
async def recovery(
    item: Item, ctx: EvalContext, *, within: Annotated[int, Field(ge=1)] | None = None
) -> float | None:
    """Share of failed calls that the agent puts right.

    A later call must do the same job and succeed: the same tool, another search for a file, or in
    a shell the same check or a corrected command. A failure with no such call is left out if the
    task succeeded, or if the agent may have found another way.

    Args:
        within: How many calls later the retry may come. By default, any number.

    Example:
        metrics: [{agent.recovery: {within: 3}}]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    put_right = failures_put_right(trace, within)
    failed = [call for call in trace.tool_calls if call.id in put_right]
    recovered = [call for call in failed if put_right[call.id]]
    reason = f"{len(recovered)} of {len(failed)} failed calls were put right"
    if left := next((call for call in failed if not put_right[call.id]), None):
        reason += f"; not {left.name}: {' '.join(output_of(left).split())[:_QUOTED]}"
    return share(
        recovered,
        among=failed,
        reason=reason,
        if_none="no call failed, or none was shown to need a retry",
    )


@metric(needs=("trace",), per_event=True, higher_is_better=False, version=2)
async def loops(
    item: Item,
    ctx: EvalContext,
    *,
    length: Annotated[int, Field(ge=2)] = 3,
    stuck: bool = True,
) -> float | None:
    """Share of calls that lie in a run of calls to one tool that makes no headway.

    Each call comes in a later reply, and fails again or repeats an earlier one, and the same call
    or result comes `length` times. Waiting for a job to end is no loop, and retries through an
    outage are one only at twice the length.

    Args:
        length: The shortest run that counts.
        stuck: If false, count every run, parallel calls and a walk through a list included.

    Example:
        metrics: [{agent.loops: {length: 4}}]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    no_headway = partial(_makes_no_headway, _first_calls_of_turns(trace))
    stuck_runs = [run for run in _runs(trace, length, no_headway) if _is_loop(run, length)]
    runs = stuck_runs if stuck else _runs(trace, length, lambda run, call: True)
    hits = [call for run in runs for call in run]
    stuck_calls = sum(map(len, stuck_runs))
    found = ", ".join(f"{run[0].name} × {len(run)}" for run in runs[:_RUNS_NAMED])
    found += f" and {len(runs) - _RUNS_NAMED} more" if len(runs) > _RUNS_NAMED else ""
    if not runs:
        reason = f"no tool was called {length} times in a row" + (" with no headway" * stuck)
    elif stuck:
        reason = f"{found}, with no headway"
    else:
        reason = f"{found}; {stuck_calls} of these make no headway"
    return share(
        hits,
        among=trace.tool_calls,
        reason=reason,
        parts={
            "runs": [{"tool": run[0].name, "steps": [call.id for call in run]} for run in runs],
            "stuck": stuck_calls,
        },
        if_none=_NO_CALLS,
    )


Continues = Callable[[list[ToolCall], ToolCall], bool]


def _runs(trace: Trace, length: int, continues: Continues) -> list[list[ToolCall]]:
    runs: list[list[ToolCall]] = []
    for first, *rest in calls_by_agent(trace):
        runs.append([first])
        for call in rest:
            if call.name == runs[-1][-1].name and continues(runs[-1], call):
                runs[-1].append(call)
            else:
                runs.append([call])
    return [run for run in runs if len(run) >= length]


def _first_calls_of_turns(trace: Trace) -> set[str]:
    from_user = {message.id for message in trace.user_messages}
    steps = (step for step in trace.steps if step.kind == "tool_call" or step.id in from_user)
    return {step.id for before, step in pairwise(steps) if before.kind == "message"}


def _makes_no_headway(asked_for: set[str], run: list[ToolCall], call: ToolCall) -> bool:
    if in_parallel(run[-1], call) or _waits(call):
        return False
    if has_failed(run[-1]) and has_failed(call):
        return True
    if call.id in asked_for:  # The user may have asked it to look again.
        return False
    return any(_same_arguments(one, call) and output_of(one) == output_of(call) for one in run)


def _is_loop(run: list[ToolCall], length: int) -> bool:
    if all(map(may_pass, run)):
        return len(run) >= 2 * length
    # With a new error each time, the agent is learning.
    same_result = max(Counter(map(output_of, run)).values())
    return same_result >= length or all(map(_same_arguments, run, run[1:]))


def _same_arguments(first: ToolCall, second: ToolCall) -> bool:
    # Arguments that the log left out are not known to be the same.
    return first.arguments is not None and first.arguments == second.arguments


def _waits(call: ToolCall) -> bool:
    """Return whether the call waits for something to end, which takes the same call many times."""
    command = command_of(call)
    sleeps = command is not None and any(words[0] == "sleep" for words in command.programs)
    return not has_failed(call) and (sleeps or bool(_WAITING_TOOL.search(call.name)))


@metric(needs=("trace",), per_event=True)
async def order(
    item: Item, ctx: EvalContext, *, first: str | list[str], then: str | list[str]
) -> float | None:
    """Share of the calls to one tool that come after a call to another.

    Args:
        first: The tool that must come first, or several of which any will do.
        then: The tool whose calls are counted, or several.

    Example:
        metrics: [{agent.order: {first: look_up_order, then: refund}}]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    firsts, thens = ([names] if isinstance(names, str) else names for names in (first, then))
    earlier: list[ToolCall] = []
    counted, preceded = [], []
    for call in trace.tool_calls:
        if call.name in thens:
            counted.append(call)
            if any(not in_parallel(one, call) for one in earlier):
                preceded.append(call)
        if call.name in firsts:
            earlier.append(call)
    before, after = " or ".join(firsts), " or ".join(thens)
    return share(
        preceded,
        among=counted,
        reason=f"{len(preceded)} of {len(counted)} calls to {after} came after {before}",
        parts={"first": firsts},
        if_none=f"{after} was not called",
    )
