"""The two things served on loopback: the OTLP/HTTP receiver, and Prometheus's text."""

import asyncio
import gzip
import io
import socket
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from fairtrial.core.errors import InputError, StoreError
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.threads import in_thread
from fairtrial.formats.logs.spans import otlp
from fairtrial.formats.logs.values import expecting
from fairtrial.monitor import prometheus
from fairtrial.monitor.intake import Intake
from fairtrial.monitor.parsing import Haul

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
    """Gives the route's URL."""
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
        return web.Response(body=text().encode(), headers={"Content-Type": prometheus.CONTENT_TYPE})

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
                haul = await in_thread(partial(_parse, intake, body, kind, packing))
                intake.commit(haul)
        except StoreError:
            return _failure(kind, _Refused(503, "The store cannot be written. Send it again."))
        except _Refused as refusal:
            return _failure(kind, refusal)
        return _success(kind, haul.counts["", "unreadable"])

    return web.post("/v1/traces", receive)


@web.middleware
async def _only_by_a_local_name(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Otherwise a web page could point a name of its own at this machine, and use it."""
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


def _parse(intake: Intake, body: bytes, kind: str, packing: str) -> Haul:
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
