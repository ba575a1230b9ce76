"""Spans as OpenTelemetry's Python SDK prints them, or as programs dump its span objects."""

from typing import Any

from fairtrial.logs.span import Span
from fairtrial.logs.values import Json, dig, epoch_seconds


def is_span(value: Any) -> bool:
    return dig(value, "context", "span_id") is not None


def read_span(span: Json) -> Span:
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
