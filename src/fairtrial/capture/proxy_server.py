"""A server on loopback that passes one trial's requests on to their providers, and watches them."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import web

from fairtrial.capture.exchanges import KEY_HEADERS, Exchange, Limits, decoder
from fairtrial.capture.proxy_routes import LOOPBACK, Route
from fairtrial.capture.routes import model_api
from fairtrial.clients.connections import Connections
from fairtrial.clients.middleware import current_meter
from fairtrial.clients.settings import Prices
from fairtrial.core.concurrency import cancel_all
from fairtrial.core.errors import AccessDenied, LimitMet, describe
from fairtrial.core.secrets import redact

# These describe one connection, and not the message that it carries.
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate"}
    | {"te", "trailer", "transfer-encoding", "upgrade", "host", "expect"}
)
# A reply must come in an encoding that we can read too, whatever the command's language offers.
_READABLE_ENCODINGS = ("gzip", "deflate", "identity")
# OpenAI's and Anthropic's SDKs say in one of these how many seconds they will wait.
_PATIENCE_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")
_LONGEST_HEADER = 2**16


class ProxyServer:
    """Serves one trial. It adds no key of its own, and each address leads to one provider."""

    def __init__(
        self,
        routes: Sequence[Route],
        connections: Connections,
        price: Prices | None,
        limits: Limits | None,
    ) -> None:
        self.exchanges: list[Exchange] = []
        """The model calls that have ended, until the caller takes them."""
        self._loop = asyncio.get_running_loop()
        self.denied: asyncio.Future[AccessDenied] = self._loop.create_future()
        """Done once a call is refused for a reason that must stop the whole run."""
        # A random path keeps out a process that is left from a trial which had the same port.
        self._routes = {secrets.token_hex(8): route for route in routes}
        self._connections = connections
        self._price = price
        self._limits = limits
        self._meter = current_meter()
        self._relays: set[asyncio.Task[Any]] = set()

    async def start(self) -> dict[str, str]:
        """Start listening, and return the variables that send a command's calls here."""
        self._server = web.Server(
            self._handle,
            access_log=None,
            handler_cancellation=True,
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        self._listener = await self._loop.create_server(self._server, LOOPBACK, 0, backlog=1024)
        port = self._listener.sockets[0].getsockname()[1]
        return {each.variable: each.address(port, f"/{at}") for at, each in self._routes.items()}

    async def end_calls(self) -> None:
        """Break off the requests in flight, so that all of them are in `exchanges`."""
        await cancel_all(list(self._relays))

    async def close(self) -> None:
        self._listener.close()
        for connection in self._server.connections:
            connection.force_close()
        await self.end_calls()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        prefix, slash, path = request.raw_path[1:].partition("/")
        route = self._routes.get(prefix)
        if route is None or not slash:
            return _error(404, "this is not an address of this trial")
        if "websocket" in request.headers.get("upgrade", "").lower():
            # On this status, Codex and others go on at once with HTTP.
            return _error(426, "calls over a WebSocket cannot be captured. Use HTTP")
        task = asyncio.current_task()
        assert task is not None
        self._relays.add(task)
        try:
            return await self._serve(request, route, prefix, route.url(slash + path))
        except AccessDenied as denial:
            if not self.denied.done():
                self.denied.set_result(denial)
            return _error(403, str(denial))
        except LimitMet:
            # The command is about to be ended, and an error would only make it act on that error.
            never: asyncio.Future[web.StreamResponse] = self._loop.create_future()
            return await never
        finally:
            self._relays.discard(task)

    async def _serve(
        self, request: web.BaseRequest, route: Route, prefix: str, url: str
    ) -> web.StreamResponse:
        _check_key(route, request.headers)
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.content.read()
        encoding = request.headers.get("content-encoding", "identity")
        plain = body if encoding == "identity" else decoder(encoding)(body)
        api = model_api(request.method, request.path, plain or None)
        if api is None:
            return await self._relay(request, url, body, route, prefix, None)

        exchange = Exchange(api, url, plain, self._price)
        exchange.hide_keys(request.headers)
        exchange.admit(self._meter, self._limits)
        started = time.monotonic()
        try:
            return await self._relay(request, url, body, route, prefix, exchange)
        except asyncio.CancelledError:
            if _has_lost_patience(request.headers, time.monotonic() - started):
                exchange.end(TimeoutError("no reply came before the SDK's timeout"))
            raise
        finally:
            exchange.end()
            self.exchanges.append(exchange)

    async def _relay(
        self,
        request: web.BaseRequest,
        url: str,
        body: bytes,
        route: Route,
        prefix: str,
        exchange: Exchange | None,
    ) -> web.StreamResponse:
        """Send the request on, and pass each piece of the reply back as it comes."""
        try:
            reply = await self._connections.forward(
                request.method, url, _request_headers(request.headers), body
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if exchange:
                exchange.end(error)
            return _error(502, f"{route.origin} cannot be reached ({describe(error)})")

        async with reply:
            headers = _reply_headers(reply.headers, route, prefix)
            response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
            if exchange:
                exchange.reply(reply.status, reply.headers.get("content-encoding"))
            with suppress(ConnectionError):  # The command has stopped reading.
                await response.prepare(request)
                while chunk := await _next_chunk(reply, request, exchange):
                    await response.write(chunk)
            return response


async def _next_chunk(
    reply: aiohttp.ClientResponse, request: web.BaseRequest, exchange: Exchange | None
) -> bytes:
    """Return the reply's next bytes. A call is charged before the command gets its last ones."""
    try:
        chunk = await reply.content.readany()
    except (aiohttp.ClientError, OSError) as error:
        if exchange:
            exchange.end(error)
        if request.transport:  # The command must see that the reply broke off, too.
            request.transport.close()
        return b""
    if exchange:
        exchange.feed(chunk)
        if reply.content.at_eof():
            exchange.end(is_whole=True)
    return chunk


def _check_key(route: Route, headers: Mapping[str, str]) -> None:
    """Refuse to send one service's key to another, which we had only assumed to be the provider."""
    for header in KEY_HEADERS:
        if name := route.foreign_keys.get(headers.get(header, "").removeprefix("Bearer ")):
            raise AccessDenied(
                f"the command sends {name} to the address in {route.variable}, which is not set, "
                f"so the key would go to {route.origin}. Set {route.variable} to its provider"
            )


def _end_to_end(headers: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    named = {name.strip() for name in headers.get("connection", "").lower().split(",")}
    dropped = _HOP_BY_HOP | named
    return ((name, value) for name, value in headers.items() if name.lower() not in dropped)


def _request_headers(headers: Mapping[str, str]) -> Iterable[tuple[str, str]]:
    for name, value in _end_to_end(headers):
        if name.lower() == "accept-encoding":
            offered = (each.strip() for each in value.split(","))
            readable = (each for each in offered if each.startswith(_READABLE_ENCODINGS))
            yield name, ", ".join(readable) or "identity"
        else:
            yield name, value


def _reply_headers(headers: Mapping[str, str], route: Route, prefix: str) -> list[tuple[str, str]]:
    """Return the headers, with a redirect within the provider leading through the proxy again."""
    passed = []
    for name, value in _end_to_end(headers):
        path = value.removeprefix(route.origin)
        is_within = name.lower() == "location" and path[:1] == "/" and path[:2] != "//"
        passed.append((name, f"/{prefix}{path}" if is_within else value))
    return passed


def _has_lost_patience(headers: Mapping[str, str], waited: float) -> bool:
    """Tell an SDK that timed out from a command that no longer wanted the reply."""
    with suppress(ValueError):
        patience = float(next(filter(None, map(headers.get, _PATIENCE_HEADERS)), "inf"))
        return waited >= 0.8 * patience > 0
    return False


def _error(status: int, problem: str) -> web.Response:
    """Return an error in the shape that OpenAI's, Anthropic's and Google's SDKs all read."""
    error = {"type": "proxy_error", "code": status, "message": redact(f"Fairtrial: {problem}")}
    return web.json_response({"type": "error", "error": error}, status=status)
