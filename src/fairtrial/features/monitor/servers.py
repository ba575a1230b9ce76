"""Serve the OTLP/HTTP receiver and Prometheus's metrics on loopback."""

import asyncio
import gzip
import io
import socket
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.jsontext import encodable, from_json, to_json
from fairtrial.features.monitor.intake import Intake, Parsed
from fairtrial.features.monitor.status import MonitorStatus
from fairtrial.logs.spans import otlp
from fairtrial.logs.values import expecting

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Sample = tuple[dict[str, str], float | None]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
# Each gauge of a metric: its name, its field of the status, and its help.
_GAUGES = (
    ("coverage_ratio", "covered", "Share of traces that the metric saw."),
    ("window_size", "window", "Values in the rolling window."),
    ("window_mean", "mean", "Mean over the rolling window."),
    ("window_low", "low", "Lower end of the window's 95% interval."),
    ("window_high", "high", "Upper end of the window's 95% interval."),
    ("baseline_mean", "baseline", "Mean of the baseline."),
    ("baseline_line", "line", "The worse end of the baseline's interval."),
    ("alert_evidence", "evidence", "How near an alert is, from 0 to 1."),
    ("alert_firing", "firing", "1 while an incident lasts."),
)


def exposition(suite: str, status: MonitorStatus) -> str:
    """Return Prometheus's text. An unknown value has no sample, so it never reads as zero."""
    lines = []
    for name, about, samples in _families(status):
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP fairtrial_{name} {about}", f"# TYPE fairtrial_{name} {kind}"]
        for own, value in samples:
            labels = {"suite": suite, **own}.items()
            written = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels)
            if value is not None:
                lines.append(f"fairtrial_{name}{{{written}}} {float(value)!r}")
    return encodable("\n".join(lines) + "\n")


def _families(status: MonitorStatus) -> Iterator[tuple[str, str, Iterable[_Sample]]]:
    metrics = status.metrics
    yield "traces_total", "Traces stored.", [({}, status.traces)]
    yield "backlog", "Traces stored and still to be scored.", [({}, status.backlog)]
    yield "waiting", "Traces whose spans are still coming.", [({}, status.waiting)]
    yield "cost_today_usd", "Known cost of scoring this UTC day.", [({}, status.cost_today_usd)]
    events: list[_Sample] = [({"event": name}, count) for name, count in status.events.items()]
    yield "intake_events_total", "What was dropped, repeated or incomplete.", events
    outcomes: list[_Sample] = [
        ({"metric": name, "outcome": outcome}, count)
        for name, metric in metrics.items()
        for outcome, count in metric.outcomes.items()
    ]
    yield "scores_total", "Traces by what a metric made of them.", outcomes
    raised = [alert.metric for alert in status.alerts]
    yield "alerts_total", "Incidents.", [({"metric": name}, raised.count(name)) for name in metrics]
    for gauge, field, about in _GAUGES:
        yield gauge, about, [({"metric": name}, getattr(metrics[name], field)) for name in metrics]


HOST = "127.0.0.1"
LARGEST_REQUEST = 64 << 20

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_READ_SECONDS = 30


class _Refused(Exception):
    def __init__(self, status: int, problem: str) -> None:
        super().__init__(problem)
        self.status = status


def listen(port: int, setting: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({error.strerror}). Give another as {setting}."
        ) from None


@asynccontextmanager
async def serving(listener: socket.socket, route: web.RouteDef) -> AsyncIterator[str]:
    """Serve a route on a socket until the block ends, and yield the route's URL."""
    app = web.Application(middlewares=[_only_by_a_local_name], client_max_size=LARGEST_REQUEST)
    app.add_routes([route])
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=2)
    await runner.setup()
    try:
        url = f"http://{HOST}:{listener.getsockname()[1]}{route.path}"
        await web.SockSite(runner, listener).start()
        yield url
    finally:
        await runner.cleanup()


def metrics_route(text: Callable[[], str]) -> web.RouteDef:
    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=text().encode(), headers={"Content-Type": CONTENT_TYPE})

    return web.get("/metrics", scrape)


def traces_route(intake: Intake) -> web.RouteDef:
    # Only so many bodies are in memory at once. Other senders wait their turn.
    turns = asyncio.Semaphore(4)

    async def receive(request: web.Request) -> web.Response:
        kind = request.content_type
        try:
            if kind not in (_JSON, _PROTOBUF):
                raise _Refused(415, f"Send {_PROTOBUF} or {_JSON}.")
            async with turns:
                body = await _body_of(request)
                packing = request.headers.get("Content-Encoding", "identity").lower()
                parsed = await in_thread(partial(_parse, intake, body, kind, packing))
                intake.commit(parsed)
        except StoreError:
            return _failure(kind, _Refused(503, "The store cannot be written. Send it again."))
        except _Refused as refusal:
            return _failure(kind, refusal)
        return _success(kind, parsed.counts["", "unreadable"])

    return web.post("/v1/traces", receive)


@web.middleware
async def _only_by_a_local_name(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse a Host that is not local, which guards against DNS rebinding."""
    if request.host.lower().partition(":")[0] not in (HOST, "localhost"):
        raise web.HTTPForbidden(text=f"This answers only at localhost or {HOST}.")
    return await handler(request)


def _too_large() -> _Refused:
    return _Refused(413, f"A request may hold {LARGEST_REQUEST >> 20} MiB. Send smaller batches.")


async def _body_of(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(_READ_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise _too_large() from None
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise _Refused(503, "The body did not come whole. Send it again.") from None


def _parse(intake: Intake, body: bytes, kind: str, packing: str) -> Parsed:
    from google.protobuf import json_format, message  # type: ignore[import-untyped, unused-ignore]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    body = _unpacked(body, packing)
    try:
        with expecting("request"):
            export: Any = (
                from_json(body)
                if kind == _JSON
                else json_format.MessageToDict(ExportTraceServiceRequest.FromString(body))
            )
            raw_spans = list(otlp.raw_spans({"resourceSpans": [], **export}))
    except (InputError, message.DecodeError, json_format.Error):
        raise _Refused(400, "This is not an OTLP request to export traces.") from None
    return intake.parser.spans(raw_spans, "a span sent over OTLP")


def _unpacked(body: bytes, packing: str) -> bytes:
    if packing == "identity":
        return body
    try:
        if packing == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(LARGEST_REQUEST + 1)
        elif packing == "deflate":
            body = zlib.decompressobj().decompress(body, LARGEST_REQUEST + 1)
        else:
            raise _Refused(415, "Send it plain, or with gzip or deflate.")
    except (OSError, EOFError, zlib.error):
        raise _Refused(400, f"The body is not valid {packing}.") from None
    if len(body) > LARGEST_REQUEST:
        raise _too_large()
    return body


def _success(kind: str, rejected: int) -> web.Response:
    from google.protobuf import json_format
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    reply = ExportTraceServiceResponse()
    if rejected:
        reply.partial_success.rejected_spans = rejected
        reply.partial_success.error_message = "These spans could not be read."
    body = json_format.MessageToJson(reply).encode() if kind == _JSON else reply.SerializeToString()
    return web.Response(body=body, content_type=kind)


def _failure(kind: str, refusal: _Refused) -> web.Response:
    """A `google.rpc.Status` with a short message alone, which needs no package for its class."""
    message = str(refusal).encode()
    if kind == _PROTOBUF:
        body = b"\x12" + bytes([len(message)]) + message
    else:
        kind, body = _JSON, to_json({"message": str(refusal)}).encode()
    return web.Response(status=refusal.status, body=body, content_type=kind)
