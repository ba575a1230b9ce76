"""Find the spans in a record, whichever exporter wrote it."""

from collections.abc import Callable, Iterator
from typing import Any

from fairtrial.logs.span import Span
from fairtrial.logs.spans import jaeger, otlp, sdk
from fairtrial.logs.values import Json, dig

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
    """Each span of an export in any of the shapes, for `read_span`."""
    request = value.get("trace") or value
    if otlp.is_request(request):
        yield from otlp.raw_spans(request)
    elif _reader(value):
        yield value
    else:
        for trace in value.get("data", [value]):
            yield from trace["spans"]


def read_span(span: Json) -> Span:
    reader = _reader(span)
    if reader is None:
        raise ValueError("it has no span id")
    return reader(span)


def _reader(span: Any) -> Callable[[Json], Span] | None:
    if sdk.is_span(span):
        return sdk.read_span
    if jaeger.is_span(span):
        return jaeger.read_span
    return otlp.read_span if dig(span, "spanId") and dig(span, "traceId") else None
