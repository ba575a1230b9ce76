"""Spans as OTLP's JSON, with the older keys that Grafana Tempo still writes."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from fairtrial.logs.records import RESOURCE_KEYS, SCOPE_KEYS
from fairtrial.logs.span import Span
from fairtrial.logs.values import Json, first_of

_HEX = re.compile(r"[0-9a-fA-F]*")


def is_request(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(first_of(value, *RESOURCE_KEYS), list)


def raw_spans(request: Json) -> Iterator[Json]:
    """Yield each span of an export request, for `read_span`."""
    for resource in first_of(request, *RESOURCE_KEYS):
        for scope in first_of(resource, *SCOPE_KEYS) or []:
            yield from scope.get("spans") or []


def read_span(span: Json) -> Span:
    status = span.get("status") or {}
    failed = status.get("code") in (2, "2", "STATUS_CODE_ERROR")
    parent = _id(first_of(span, "parentSpanId", "parent_span_id") or "", 16)
    return Span(
        trace_id=_id(span.get("trace_id") or span["traceId"], 32),
        span_id=_id(span.get("span_id") or span["spanId"], 16),
        parent_id=parent if parent.strip("0") else None,
        name=span.get("name", ""),
        start_ns=int(first_of(span, "startTimeUnixNano", "start_time_unix_nano") or 0),
        end_ns=int(first_of(span, "endTimeUnixNano", "end_time_unix_nano") or 0),
        attributes=_attributes(span.get("attributes")),
        events=[
            (event.get("name", ""), _attributes(event.get("attributes")))
            for event in span.get("events") or []
        ],
        error=status.get("message", "") if failed else None,
    )


def _id(given: str, digits: int) -> str:
    """Return an id as hex. The specification asks for hex, but protobuf's JSON has base64."""
    found = given if _HEX.fullmatch(given) else base64.b64decode(given, validate=True).hex()
    return found.lower().zfill(digits)


def _attributes(pairs: list[Json] | None) -> Json:
    return {pair["key"]: _value(pair.get("value")) for pair in pairs or []}


def _value(tagged: Json | None) -> Any:
    for kind, value in (tagged or {}).items():
        if kind.startswith("int"):
            return int(value)
        if kind.startswith("array"):
            return [_value(element) for element in value.get("values") or []]
        return _attributes(value.get("values")) if kind.startswith("kvlist") else value
    return None
