"""Export a run as OTLP JSON, to a file or an endpoint. Scores become log records."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TextIO
from urllib.parse import unquote, urlsplit

import fairtrial
from fairtrial.clients.faults import Response
from fairtrial.clients.transport import Transport
from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.jsontext import encodable, from_json, to_json, without_nulls
from fairtrial.core.score import Score
from fairtrial.core.secrets import redact, register_secret
from fairtrial.features.exchange.otel_spans import OPERATION, trial_spans
from fairtrial.features.exchange.tables import batches
from fairtrial.logs.span import Span
from fairtrial.logs.values import Json, dig, first_of
from fairtrial.store.stored_run import StoredRun

_Extra = Literal["file_changes", "images", "turn_numbers"]
_SCOPE = {"name": "fairtrial", "version": fairtrial.__version__}
_INTERNAL, _CLIENT = 1, 3
_STATUS_OK, _STATUS_ERROR = 1, 2
_TRIALS_AT_ONCE = 100
LARGEST_REQUEST = 3_000_000
"""In characters. A collector takes 4 MiB by default."""


def write_otel(run: StoredRun, out: TextIO) -> list[str]:
    """Write a line for each trial, and return a notice of whatever the spans leave out.

    Each line is both a request for traces and a request for logs.
    """
    extras: set[_Extra] = set()
    for spans, records in _trials(run, extras):
        out.write(f"{to_json(traces_request(run, spans) | _logs_request(run, records))}\n")
    return _left_out(extras)


def send_otel(run: StoredRun, endpoint: str) -> list[str]:
    """Post to `/v1/traces` and `/v1/logs` under the endpoint. Anything rejected is an error."""
    if urlsplit(endpoint).scheme not in ("http", "https"):
        raise InputError("--endpoint must be an http(s) address, such as http://localhost:4318.")
    extras: set[_Extra] = set()
    block_on(_send(run, endpoint.rstrip("/").removesuffix("/v1/traces"), extras))
    return [f"The endpoint took the traces and scores of run {run.id}.", *_left_out(extras)]


def traces_request(run: StoredRun, spans: Iterable[Span]) -> Json:
    scoped = [{"scope": _SCOPE, "spans": [_span(span) for span in spans]}]
    return {"resourceSpans": [{"resource": _resource(run), "scopeSpans": scoped}]}


def characters_in(spans: Iterable[Span]) -> int:
    """Estimate the length of the spans as JSON."""
    return sum(500 + len(str(span.attributes)) + len(str(span.events)) for span in spans)


def check_accepted(reply: bytes) -> None:
    """Raise `CallFailed` if the receiver kept only part of a request, which still gets a 200."""
    try:
        partial = dig(from_json(reply), "partialSuccess") or {}
    except ValueError:  # An empty reply, or protobuf's empty message.
        return
    if rejected := int(first_of(partial, "rejectedSpans", "rejectedLogRecords") or 0):
        why = redact(partial.get("errorMessage") or "no reason was given")
        raise CallFailed(f"the endpoint rejected {rejected} of the records in a request: {why}")


async def _send(run: StoredRun, base: str, extras: set[_Extra]) -> None:
    def read(response: Response) -> None:
        check_accepted(response.body)

    def size_of(trial: tuple[list[Span], list[Json]]) -> int:
        return max(characters_in(trial[0]), len(str(trial[1])))

    transport = Transport("the OTLP endpoint", headers=_headers(), timeout=60)
    try:
        for batch in batches(_trials(run, extras), _TRIALS_AT_ONCE, size_of, LARGEST_REQUEST):
            spans = [span for spans, _ in batch for span in spans]
            await transport.post(f"{base}/v1/traces", traces_request(run, spans), read)
            if records := [record for _, records in batch for record in records]:
                await transport.post(f"{base}/v1/logs", _logs_request(run, records), read)
    finally:
        await transport.aclose()


def _headers() -> dict[str, str]:
    listed = os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "").split(",")
    pairs = (unquote(pair).partition("=") for pair in listed if pair.strip())
    headers = {name.strip(): value.strip() for name, _, value in pairs}
    for value in headers.values():
        register_secret(value.rpartition(" ")[2])
    return headers


def _left_out(extras: set[_Extra]) -> list[str]:
    if not extras:
        return []
    files = "The contents of files are left out. " if "file_changes" in extras else ""
    lacking = ", ".join(sorted(extras)).replace("_", " ")
    return [
        f"{files}Read back as a log, the spans will lack this run's {lacking}. "
        "For a whole copy, use --format jsonl."
    ]


def _trials(run: StoredRun, extras: set[_Extra]) -> Iterator[tuple[list[Span], list[Json]]]:
    """Yield each trial's spans and records, and add to `extras` what the conventions lack."""
    for trial in run.trials():
        for step in trial.trace.steps:
            extras.update(["turn_numbers"] if step.turn else [])
            extras.update(["images"] if step.kind == "message" and step.images else [])
            extras.update(["file_changes"] if step.kind == "file_change" else [])
        spans = trial_spans(run, trial)
        yield spans, [_record(run, spans[0], *scored) for scored in trial.scores.items()]


def _logs_request(run: StoredRun, records: list[Json]) -> Json:
    scoped = [{"scope": _SCOPE, "logRecords": records}]
    return {"resourceLogs": [{"resource": _resource(run), "scopeLogs": scoped}]}


def _resource(run: StoredRun) -> Json:
    return {"attributes": _attributes({"service.name": run.record.suite, "fairtrial.run": run.id})}


def _span(span: Span) -> Json:
    failed = {"code": _STATUS_ERROR, "message": encodable(span.error or "")}
    return {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        **({"parentSpanId": span.parent_id} if span.parent_id else {}),
        "name": encodable(span.name),
        "kind": _CLIENT if span.attributes.get(OPERATION) == "chat" else _INTERNAL,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _attributes(span.attributes),
        "events": [
            {"name": name, "timeUnixNano": str(span.end_ns), "attributes": _attributes(attributes)}
            for name, attributes in span.events
        ],
        "status": {"code": _STATUS_OK} if span.error is None else failed,
    }


def _record(run: StoredRun, root: Span, metric: str, score: Score) -> Json:
    scale = run.record.metrics[metric].scale
    label: str | None = score.status
    if score.status == "scored":
        label = None if scale.pass_at is None else "pass" if scale.passes(score) else "fail"
    return {
        "eventName": "gen_ai.evaluation.result",
        "timeUnixNano": str(root.end_ns),
        "traceId": root.trace_id,
        "spanId": root.span_id,
        "attributes": _attributes(
            {
                "gen_ai.evaluation.name": metric,
                "gen_ai.evaluation.score.value": score.value,
                "gen_ai.evaluation.score.label": label,
                "gen_ai.evaluation.explanation": score.reason,
                "error.type": "_OTHER" if score.status == "error" else None,
            }
        ),
    }


def _attributes(attributes: Mapping[str, Any]) -> list[Json]:
    known = without_nulls(attributes)
    return [{"key": key, "value": _value(value)} for key, value in known.items()]


def _value(value: Any) -> Json:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": [_value(element) for element in value]}}
    return {"stringValue": encodable(value)}
