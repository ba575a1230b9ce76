"""Find and read the spans in a record, whichever exporter wrote it."""

from collections.abc import Callable, Iterator
from typing import Any

from fairtrial.logs.span import Span
from fairtrial.logs.spans import otlp
from fairtrial.logs.values import Json, dig, epoch_seconds

_JAEGER_KEYS = {"data", "total", "limit", "offset", "errors"}


def holds_spans(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    data = value.get("data")
    if isinstance(data, list) and value.keys() <= _JAEGER_KEYS:
        return all(dig(trace, "traceID") for trace in data)
    return (
        otlp.is_request(value)
        or otlp.is_request(value.get("trace"))
        or isinstance(value.get("spans"), list)
        or _reader(value) is not None
    )


def raw_spans(value: Json) -> Iterator[Json]:
    """Yield each span of an export of any shape, for `read_span`."""
    request = value.get("trace") or value
    if otlp.is_request(request):
        yield from otlp.raw_spans(request)
    elif _reader(value):
        yield value
    else:
        for trace in value.get("data", [value]):
            yield from trace["spans"]


def read_span(span: Json) -> Span:
    if (reader := _reader(span)) is None:
        raise ValueError("it has no span id")
    return reader(span)


def _reader(span: Any) -> Callable[[Json], Span] | None:
    if dig(span, "context", "span_id") is not None:
        return _sdk_span
    if isinstance(span, dict) and "spanID" in span:
        return _jaeger_span
    return otlp.read_span if dig(span, "spanId") and dig(span, "traceId") else None


def _sdk_span(span: Json) -> Span:
    """Read a span as OpenTelemetry's Python SDK prints it, or as a dump of its span object."""
    parent = span.get("parent_id") or dig(span, "parent", "span_id")
    status = span["status"] if isinstance(span.get("status"), dict) else span
    failed = str(status.get("status_code")).upper().endswith("ERROR")
    return Span(
        trace_id=_id(span["context"]["trace_id"], 32),
        span_id=_id(span["context"]["span_id"], 16),
        parent_id=_id(parent, 16) if parent else None,
        name=span.get("name", ""),
        start_ns=_nanoseconds(span.get("start_time")),
        end_ns=_nanoseconds(span.get("end_time")),
        attributes=dict(span.get("attributes") or {}),
        events=[(one["name"], one.get("attributes") or {}) for one in span.get("events") or []],
        error=status.get("description") or "" if failed else None,
    )


def _id(given: int | str, digits: int) -> str:
    text = f"{given:x}" if isinstance(given, int) else given.lower().removeprefix("0x")
    return text.zfill(digits)


def _nanoseconds(moment: Any) -> int:
    seconds = epoch_seconds(moment)
    return int(moment or 0) if seconds is None else round(seconds * 1e6) * 1000


def _jaeger_span(span: Json) -> Span:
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
