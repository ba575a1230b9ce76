"""Detectors of how an agent uses its tools."""

from collections import Counter
from collections.abc import Callable, Iterator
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
from fairtrial.metrics.agent.results import ERROR_CLASSES, error_class, has_result, is_error
from fairtrial.metrics.context import EvalContext
from fairtrial.metrics.definition import Item, metric
from fairtrial.metrics.notes import not_applicable

_NO_CALLS = "no tool was called"
# Reports cut a long reason short, and the advice at its end must be seen.
_RUNS_NAMED = 2


@metric(needs=("trace",), per_event=True)
async def single_tool_call(item: Item, ctx: EvalContext) -> float | None:
    """Of the replies that call tools, the share that call exactly one.

    It does not apply where the log does not show which reply asked for a call.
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


@metric(needs=("trace",), per_event=True)
async def recovery(
    item: Item, ctx: EvalContext, *, within: Annotated[int, Field(ge=1)] = 1
) -> float | None:
    """Share of failed calls that the very next call puts right.

    That call must be to the same tool, in a later reply, and succeed.

    Args:
        within: How many calls on the retry may come, for an agent that looks things up first.
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    failed = [call for call in trace.tool_calls if is_error(call)]
    recovered = [
        call
        for calls in calls_by_agent(trace)
        for index, call in enumerate(calls, 1)
        if is_error(call) and _put_right(call, calls[index : index + within])
    ]
    return share(
        recovered,
        among=failed,
        reason=f"{len(recovered)} of {len(failed)} failed calls were put right by a retry",
        if_none="no call failed",
    )


def _put_right(call: ToolCall, following: list[ToolCall]) -> bool:
    retries = (one for one in following if one.name == call.name and not in_parallel(call, one))
    retry = next(retries, None)
    return retry is not None and has_result(retry) and not is_error(retry)


@metric(needs=("trace",), per_event=True, higher_is_better=False)
async def loops(
    item: Item,
    ctx: EvalContext,
    *,
    length: Annotated[int, Field(ge=2)] = 3,
    stuck: bool = False,
) -> float | None:
    """Share of calls that lie in a run of consecutive calls to one tool.

    Most such runs are parallel calls, or a walk through a list. To find real loops, set `stuck`.

    Args:
        length: The shortest run that counts.
        stuck: Count only runs that make no headway, in which each call comes in a later reply,
            and follows an error or repeats the arguments of an earlier call of the run.
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    runs = _runs(trace, length, _makes_no_headway if stuck else lambda run, call: True)
    hits = [call for run in runs for call in run]
    stuck_calls = sum(map(len, _runs(trace, length, _makes_no_headway)))
    found = ", ".join(f"{run[0].name} × {len(run)}" for run in runs[:_RUNS_NAMED])
    found += f" and {len(runs) - _RUNS_NAMED} more" if len(runs) > _RUNS_NAMED else ""
    if not runs:
        reason = f"no tool was called {length} times in a row" + (" with no headway" * stuck)
    elif stuck:
        reason = f"{found}, with no headway"
    else:
        reason = f"{found}; {stuck_calls} of these are stuck: `stuck: true` counts only real loops"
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
    runs = (run for calls in calls_by_agent(trace) for run in _split(calls, continues))
    return [run for run in runs if len(run) >= length]


def _split(calls: list[ToolCall], continues: Continues) -> Iterator[list[ToolCall]]:
    run: list[ToolCall] = []
    for call in calls:
        if run and not (call.name == run[-1].name and continues(run, call)):
            yield run
            run = []
        run.append(call)
    yield run


def _makes_no_headway(run: list[ToolCall], call: ToolCall) -> bool:
    # Arguments that the log left out are not known to be the same.
    repeats = call.arguments is not None and any(call.arguments == one.arguments for one in run)
    return not in_parallel(run[-1], call) and (repeats or is_error(run[-1]))


@metric(needs=("trace",), per_event=True)
async def order(
    item: Item, ctx: EvalContext, *, first: str | list[str], then: str | list[str]
) -> float | None:
    """Share of the calls to one tool that come after a call to another.

    Args:
        first: The tool that must come first, or several of which any will do.
        then: The tool whose calls are counted, or several.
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
