"""dot-ai's interaction files: one model call or tool loop each, with counts and no steps."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Failure, TraceBuilder
from fairtrial.core.usage import Usage
from fairtrial.logs.records import Record
from fairtrial.logs.trials import failure_from, logged_trial, status_of
from fairtrial.logs.values import Json, dig, epoch_seconds, number, parsed

_PLACEHOLDER = "Tool execution scenario"
# Each count's name in `Trace.metadata`, in the usual record, and in the flat one.
_COUNTS = {
    "iterations": ("iterations", "iterationCount"),
    "tool_calls": ("tool_calls_executed", "toolCallCount"),
    # These two stay out of the usage: with some SDKs the input count holds them, with others not.
    "cache_read_tokens": ("cache_read_tokens", "cacheReadTokens"),
    "cache_write_tokens": ("cache_creation_tokens", "cacheCreationTokens"),
}


@dataclass(slots=True)
class Interaction:
    tool: str
    scenario: str
    model: str
    sdk: str | None
    intent: str
    setup_context: str
    answer: str
    usage: Usage
    duration_ms: float | None
    ended_at: float | None
    counts: dict[str, int | None]
    failure: Failure | None


def is_interaction(value: Any) -> bool:
    return dig(value, "performance", "model_version") is not None or (
        dig(value, "modelVersion") is not None and "test_scenario" in value
    )


def read_interaction(record: Record) -> Interaction | None:
    """Read one interaction. Return `None` for a call of dot-ai's own judge, which is no trial."""
    value, name = record.value, PurePath(record.file).name
    operation = as_text(dig(value, "metadata", "test_scenario") or value.get("test_scenario"))
    if "-comparative-" in operation or "_comparative_evaluation_" in name:
        return None
    if "performance" not in value:
        return _flat(value)

    performance, metadata = value["performance"], value.get("metadata") or {}
    named = re.match(rf"([^_]+)_(?:(.*)_)?{re.escape(str(performance.get('sdk')))}_", name)
    if named is None:
        raise ValueError(
            "the scenario is only in the file's name, which must be TOOL_SCENARIO_SDK_MODEL_TIME"
        )
    if not named[2]:
        return None
    return Interaction(
        tool=named[1],
        scenario=named[2],
        model=str(performance["model_version"]),
        sdk=performance.get("sdk"),
        intent=as_text(dig(value, "input", "issue")),
        setup_context=as_text(dig(value, "input", "setup_context")),
        answer=as_text(value.get("output")),
        usage=Usage(
            input_tokens=performance.get("input_tokens"),
            output_tokens=performance.get("output_tokens"),
        ),
        duration_ms=number(performance.get("duration_ms")),
        ended_at=epoch_seconds(metadata.get("timestamp")),
        counts={name: _count(performance.get(key)) for name, (key, _) in _COUNTS.items()},
        failure=_failure(metadata.get("failure_analysis")),
    )


def read_interactions(records: list[Record]) -> Trial:
    """Return one trial from the successive calls of one model in one scenario."""
    records = sorted(records, key=lambda record: record.value.ended_at or 0)
    calls: list[Interaction] = [record.value for record in records]
    builder = TraceBuilder()
    for call in calls:
        if call.intent not in ("", _PLACEHOLDER):
            builder.message("user", call.intent)
        builder.model_call(
            model=call.model,
            usage=call.usage,
            calls=call.counts["iterations"],
            duration_ms=call.duration_ms,
        )
        builder.message("assistant", call.answer)
        if call.failure:
            builder.failures.append(call.failure)

    first = calls[0]
    counts = {name: _sum([call.counts[name] for call in calls]) for name in _COUNTS}
    trace = builder.build(
        status_of(builder),
        started_at=first.ended_at and first.ended_at - (first.duration_ms or 0) / 1000,
        duration_ms=_sum([call.duration_ms for call in calls]),
        metadata={**counts, "interactions": len(calls), "sdk": first.sdk},
    )
    context = next((call.setup_context for call in calls if call.setup_context), None)
    return logged_trial(
        trace,
        records[0].place,
        case_id=f"{first.tool}_{first.scenario}",
        variant=first.model,
        fields={"setup_context": context} if context else {},
        metadata={"tool": first.tool, "scenario": first.scenario},
    )


def _flat(value: Json) -> Interaction:
    failure = _failure(value.get("failure_analysis"))
    if failure is None and value.get("status") in ("failed", "timeout", "parse_error"):
        failure = failure_from(f"its status is {value['status']}")
    return Interaction(
        tool=re.split(r"[-_]", value["operation"])[0],
        scenario=str(value["test_scenario"]),
        model=str(value["modelVersion"]),
        sdk=value.get("sdk"),
        intent=as_text(value.get("user_intent")),
        setup_context=as_text(value.get("setup_context")),
        answer=as_text(value.get("ai_response_summary")),
        usage=Usage(input_tokens=value.get("inputTokens"), output_tokens=value.get("outputTokens")),
        duration_ms=number(value.get("durationMs")),
        ended_at=epoch_seconds(value.get("timestamp")),
        counts={name: _count(value.get(key)) for name, (_, key) in _COUNTS.items()},
        failure=failure,
    )


def _failure(analysis: Any) -> Failure | None:
    analysis = parsed(analysis)
    if not analysis:
        return None
    reason = as_text(dig(analysis, "failure_reason") or analysis)
    timed_out = dig(analysis, "failure_type") == "timeout"
    return Failure(kind="timeout" if timed_out else "error", message=reason)


def _count(value: Any) -> int | None:
    return None if value is None else int(value)


def _sum(counts: list[Any]) -> Any:
    return None if None in counts else sum(counts)
