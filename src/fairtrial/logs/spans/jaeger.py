"""Spans as Jaeger's JSON export."""

from typing import Any

from fairtrial.logs.span import Span
from fairtrial.logs.values import Json


def is_span(value: Any) -> bool:
    return isinstance(value, dict) and "spanID" in value


def read_span(span: Json) -> Span:
    tags = _pairs(span.get("tags"))
    parents = (link["spanID"] for link in span.get("references") or [])
    parent = next(parents, span.get("parentSpanID"))
    logs = [_pairs(log.get("fields")) for log in span.get("logs") or []]
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    start = int(span["startTime"])
    return Span(
        trace_id=span["traceID"].lower().zfill(32),
        span_id=span["spanID"].lower().zfill(16),
        parent_id=parent.lower().zfill(16) if parent else None,
        name=span.get("operationName", ""),
        start_ns=start * 1000,
        end_ns=(start + int(span.get("duration", 0))) * 1000,
        attributes=tags,
        events=[(log.get("event", ""), log) for log in logs],
        error=tags.get("otel.status_description", "") if failed else None,
    )


def _pairs(pairs: list[Json] | None) -> Json:
    return {pair["key"]: pair.get("value") for pair in pairs or []}
