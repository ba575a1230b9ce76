"""Building blocks for detectors: shares of events, and checks that a trace is complete."""

from collections.abc import Iterable
from typing import Any, Protocol

from fairtrial.core.errors import CallFailed
from fairtrial.core.score import Reading
from fairtrial.core.trace import StepKind, ToolCall, Trace
from fairtrial.metrics.checks.matching import compiled
from fairtrial.metrics.definition import not_applicable


class Event(Protocol):
    """Anything with the id of a step, such as a step."""

    @property
    def id(self) -> str: ...


def share(
    hits: Iterable[Event],
    *,
    among: Iterable[Event],
    reason: str | None = None,
    parts: Any = None,
    if_none: str = "the trace has no such event",
) -> float | None:
    """Return the share of events that are hits, as a `Reading` that keeps the ids of both.

    Args:
        hits: The steps that count, each of which must be in `among`.
        among: All the steps that could have counted.
        reason: The explanation to report. By default, such as `2 of 5`.
        parts: Details as plain JSON.
        if_none: The reason to report when `among` is empty, and the metric does not apply.

    Example:
        >>> call = {"id": "s1", "kind": "tool_call", "name": "rm"}
        >>> calls = fairtrial.Trace(steps=[call]).tool_calls
        >>> share([call for call in calls if call.name == "rm"], among=calls).reason
        '1 of 1'
    """
    event_ids, hit_ids = [event.id for event in among], [hit.id for hit in hits]
    if len(hit_ids) > len(event_ids) or not set(hit_ids) <= set(event_ids):
        raise ValueError("every hit must be one of the events given as `among`")
    if not event_ids:
        return not_applicable(if_none)
    return Reading(
        len(hit_ids) / len(event_ids),
        reason or f"{len(hit_ids)} of {len(event_ids)}",
        numerator=len(hit_ids),
        denominator=len(event_ids),
        parts=parts,
        events=event_ids,
        hits=hit_ids,
    )


def whole_trace(trace: Trace, hit: bool, reason: str, parts: Any = None) -> Reading:
    """Return the reading of a detector that judges a whole trace, citing the last step."""
    events = [step.id for step in trace.steps[-1:]]
    return Reading(
        hit,
        reason,
        numerator=int(hit),
        denominator=1,
        parts=parts,
        events=events,
        hits=events if hit else (),
    )


def missing(trace: Trace, *kinds: StepKind) -> str | None:
    """Return why a detector cannot run if a kind of step was not captured; else `None`."""
    if "tool_call" in kinds:
        require_every_call(trace)
    unseen = [kind.replace("_", " ") + "s" for kind in kinds if kind not in trace.captured]
    return f"{' and '.join(unseen)} were not captured" if unseen else None


def require_every_call(trace: Trace) -> None:
    """Raise if an event was unreadable. An error, unlike "not applicable", lets no gate pass."""
    if unread := trace.unread:
        raise CallFailed(f"the tool calls are not fully known: {unread[0].message}")


def calls_by_agent(trace: Trace) -> list[list[ToolCall]]:
    """Return the tool calls grouped by agent, since the steps of sub-agents interleave."""
    started_by = {message.id: message.parent for message in trace.messages}
    threads: dict[tuple[str | None, str | None], list[ToolCall]] = {}
    for call in trace.tool_calls:
        starter = started_by.get(call.parent or "") if call.agent else None
        threads.setdefault((call.agent, starter), []).append(call)
    return list(threads.values())


def in_parallel(first: ToolCall, second: ToolCall) -> bool:
    """Return whether the second call was requested before the first call's result was seen."""
    if first.parent is not None:
        return first.parent == second.parent
    if first.start_ms is None or first.duration_ms is None or second.start_ms is None:
        return False
    return second.start_ms < first.start_ms + first.duration_ms


def check_patterns(patterns: Iterable[str]) -> None:
    for pattern in patterns:
        compiled(pattern)
