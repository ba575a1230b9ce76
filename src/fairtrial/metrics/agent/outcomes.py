"""Detectors that judge a whole trace by its outcome."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fairtrial.core.errors import InputError
from fairtrial.core.trace import Trace
from fairtrial.metrics.agent.calls import bad_calls, loops, single_tool_call, tool_errors
from fairtrial.metrics.agent.claims import give_up, grounded_claims
from fairtrial.metrics.agent.events import missing, whole_trace
from fairtrial.metrics.agent.tool_kinds import Kind, kind_by_name, kinds_in_notes
from fairtrial.metrics.definition import EvalContext, Item, definition_of, metric, not_applicable

_NO_OUTCOME = "the log records no outcome"

Fault = Literal[
    "bad_calls", "tool_errors", "loops", "single_tool_call", "give_up", "grounded_claims"
]
_FAULTS: tuple[Fault, ...] = ("bad_calls", "loops")
_DETECTORS: dict[str, Callable[..., Any]] = {
    one.__name__: one
    for one in (bad_calls, tool_errors, loops, single_tool_call, give_up, grounded_claims)
}


def _given_kinds(
    read: list[str] | None = None,
    write: list[str] | None = None,
    notes: Path | None = None,
    **_: Any,
) -> dict[str, Kind]:
    if both := set(read or []) & set(write or []):
        raise InputError(f'"{min(both)}" is under both `read` and `write`. Keep it under one.')
    kinds = dict(kinds_in_notes(Path(notes))) if notes else {}
    kinds.update(dict.fromkeys(read or [], "read"))
    kinds.update(dict.fromkeys(write or [], "write"))
    return kinds


def _check_kinds(**options: Any) -> None:
    _given_kinds(**options)


@metric(needs=("trace",), per_event=True, higher_is_better=False, check=_check_kinds)
async def over_exploration(
    item: Item,
    ctx: EvalContext,
    *,
    read: list[str] | None = None,
    write: list[str] | None = None,
    notes: Path | None = None,
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.8,
    min_reads: Annotated[int, Field(ge=1)] = 3,
    success_at: float = 1.0,
) -> float | None:
    """Share of traces that did not finish and spent nearly all their calls on reading.

    Args:
        read: The tools that only read. A tool that is listed nowhere is told by its name.
        write: The tools that change something.
        notes: A Markdown file whose `## Tools` table gives each tool a `Category`.
        threshold: The share of reads, among reads and writes, above which a trace counts.
        min_reads: The fewest reads that count as exploring.
        success_at: The lowest outcome that counts as finished.

    Example:
        metrics: [agent.over_exploration]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "tool_call"):
        return not_applicable(problem)
    if trace.outcome is None:
        return not_applicable(_NO_OUTCOME)
    kinds = _given_kinds(read, write, notes)
    counts = Counter(kinds.get(call.name) or kind_by_name(call.name) for call in trace.tool_calls)
    reads, writes = counts["read"], counts["write"]
    if not reads + writes:
        return not_applicable("no tool that reads or writes was called")

    finished = _finished(trace, success_at)
    return whole_trace(
        trace,
        not finished and reads >= min_reads and reads / (reads + writes) > threshold,
        f"{'finished' if finished else 'unfinished'}, with {reads} reads and {writes} writes",
        parts={"reads": reads, "writes": writes},
    )


@metric(needs=("trace",), per_event=True, version=2)
async def clean_success(
    item: Item, ctx: EvalContext, *, success_at: float = 1.0, faults: list[Fault] | None = None
) -> float | None:
    """Share of traces that finished with no fault on the way.

    Args:
        success_at: The lowest outcome that counts as finished.
        faults: The detectors whose findings are faults, each with no options. By default,
            `bad_calls` and `loops`.

    Example:
        metrics: [agent.clean_success]
    """
    trace: Trace = item["trace"]
    if problem := missing(trace, "message", "tool_call"):
        return not_applicable(problem)
    if trace.outcome is None:
        return not_applicable(_NO_OUTCOME)
    if not _finished(trace, success_at):
        return whole_trace(trace, False, f"unfinished: {trace.status}, outcome {trace.outcome:g}")

    found = [name for name in faults or _FAULTS if await _finds_a_fault(name, item, ctx)]
    reason = f"finished, with faults under {', '.join(found)}" if found else "finished cleanly"
    return whole_trace(trace, not found, reason, parts={"faults": found})


async def _finds_a_fault(name: Fault, item: Item, ctx: EvalContext) -> bool:
    detector = _DETECTORS[name]
    best = 1 if definition_of(detector).scale.higher_is_better else 0
    return await detector(item, ctx) not in (None, best)


def _finished(trace: Trace, success_at: float) -> bool:
    return trace.status == "ok" and trace.outcome is not None and trace.outcome >= success_at
