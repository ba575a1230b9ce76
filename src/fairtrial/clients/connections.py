"""Pool HTTP connections, with proxies and TLS.

This module imports aiohttp, so it is imported only when a request is due.
"""

import asyncio
import contextlib
import ipaddress
import math
import os
import re
import socket
import ssl
import threading
import time
import urllib.request
import weakref
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from fairtrial.clients.faults import Response
from fairtrial.clients.retries import RetryableError
from fairtrial.core.errors import AccessDenied, CallFailed, describe
from fairtrial.core.secrets import register_secret

LARGEST_REPLY_BYTES = 64 * 2**20
_LONGEST_CONNECT_SECONDS = 15.0
_KEEPALIVE_SECONDS = 60
# Some servers never close a stream. Only comments, which keep it alive, may follow the mark.
_ENDS_WITH_DONE = re.compile(rb"(?:^|[\r\n])data: ?\[DONE\](?:[\r\n]+:[^\r\n]*)*[\r\n]+\Z")
_ASKS_FOR_TOOLS = re.compile(rb'"finish_reason": ?"tool_calls"')
_TAIL_BYTES = 2048
_AFTER_DONE_SECONDS = 5.0
_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True, slots=True)
class _Route:
    proxy: URL | None
    tls: ssl.SSLContext | bool


@dataclass(frozen=True, slots=True)
class _Pool:
    session: aiohttp.ClientSession
    closer: AsyncGenerator[None, None]


_Pools = dict[asyncio.AbstractEventLoop, _Pool]


class Connections:
    """Holds a connection pool for each event loop, which is closed when that loop ends.

    `env` holds variables for proxies and certificates that win over the environment's.
    """

    def __init__(self, timeout: float, env: Mapping[str, str] | None = None) -> None:
        self._env = env or {}
        # Connecting has the shorter limit, so that a host that is down is not taken for slow.
        connect = min(_LONGEST_CONNECT_SECONDS, timeout * 0.9)
        self._timeout = aiohttp.ClientTimeout(timeout, connect, ceil_threshold=math.inf)
        self._pools: _Pools = {}
        self._routes: dict[tuple[str, str], _Route] = {}
        weakref.finalize(self, _close_pools, self._pools)

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        payload: bytes | None,
        timed: bool = False,
    ) -> Response:
        """Send a request. Raises `TimeoutError`, or `RetryableError` for a broken connection."""
        started = time.perf_counter() if timed else 0.0
        pool = self._pools.get(asyncio.get_running_loop()) or await self._open()
        try:
            address = URL(url)
            route = self._route(address)
            async with pool.session.request(
                method,
                address,
                data=payload,
                headers=headers,
                proxy=route.proxy,
                ssl=route.tls,
                allow_redirects=False,
            ) as reply:
                if timed and reply.status < 300:
                    return await _read_timed(reply, started)
                return Response(reply.status, reply.headers, await _read_bounded(reply))
        except aiohttp.ConnectionTimeoutError:
            raise RetryableError(f"could not connect to {address.origin()} in time") from None
        except TimeoutError:
            raise
        except aiohttp.ClientConnectorCertificateError as error:
            raise AccessDenied(
                f"the certificate of {error.host} is not trusted ({error.certificate_error}). "
                "Name your CA's file in SSL_CERT_FILE"
            ) from None
        except aiohttp.ClientResponseError as error:  # Its own wording would quote the URL.
            if error.status == 407:
                raise AccessDenied("the proxy refused access. Check its password") from None
            raise RetryableError(f"no usable reply ({error.status} {error.message})") from None
        except ValueError as error:
            raise CallFailed(f"the request cannot be sent ({describe(error)})") from None
        except (aiohttp.ClientError, OSError) as error:
            raise RetryableError(f"the connection failed ({describe(error)})") from None

    async def forward(
        self, method: str, url: str, headers: Iterable[tuple[str, str]], payload: bytes
    ) -> aiohttp.ClientResponse:
        """Send another client's request as it is, and return the reply unread and still encoded.

        Raises aiohttp's own errors. The caller releases the reply.
        """
        pool = self._pools.get(asyncio.get_running_loop()) or await self._open()
        address = URL(url, encoded=True)
        route = self._route(address)
        return await pool.session.request(
            method,
            address,
            data=payload or None,
            headers=list(headers),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            proxy=route.proxy,
            ssl=route.tls,
            allow_redirects=False,
            auto_decompress=False,
        )

    async def aclose(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.closer.aclose()

    async def _open(self) -> _Pool:
        for ended in [loop for loop in self._pools if loop.is_closed()]:
            _close_without_loop(self._pools.pop(ended))
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_keepalive_socket),
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),  # One case's cookie must not reach the next.
        )
        pool = self._pools[asyncio.get_running_loop()] = _Pool(session, _close_with_loop(session))
        await anext(pool.closer)
        return pool

    def _route(self, address: URL) -> _Route:
        """Return the cached proxy and TLS settings, as aiohttp's `trust_env` is slow."""
        origin = (address.scheme, address.raw_authority)
        if origin not in self._routes:
            proxy = _proxy_for(address, self._env)
            secure = "https" in (address.scheme, proxy and proxy.scheme)
            self._routes[origin] = _Route(proxy, _tls_context(self._env) if secure else True)
        return self._routes[origin]


async def _read_bounded(reply: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await reply.content.readany():
        size += len(chunk)
        if size > LARGEST_REPLY_BYTES:
            raise _too_large()
        chunks.append(chunk)
    return b"".join(chunks)


async def _read_timed(reply: aiohttp.ClientResponse, started: float) -> Response:
    """Read a body that may be a stream, noting when each chunk came and whether it broke off."""
    body, arrivals, broke_off = bytearray(), [], None
    done_at = None
    try:
        async with asyncio.timeout(None) as patience:
            while chunk := await reply.content.readany():
                arrivals.append((len(chunk), time.perf_counter() - started))
                body += chunk
                if len(body) > LARGEST_REPLY_BYTES:
                    raise _too_large()
                if b"[DONE]" in (tail := body[-_TAIL_BYTES:]) and _ENDS_WITH_DONE.search(tail):
                    if done_at is None:
                        done_at = time.perf_counter()
                        # After a call for tools, an app may pass on the model's next reply.
                        if not _ASKS_FOR_TOOLS.search(tail):
                            patience.reschedule(
                                asyncio.get_running_loop().time() + _AFTER_DONE_SECONDS
                            )
                elif done_at is not None:
                    done_at = None
                    patience.reschedule(None)
    except TimeoutError:
        if done_at is None:
            raise
        idle_ms = (time.perf_counter() - done_at) * 1000
        return Response(reply.status, reply.headers, bytes(body), arrivals, idle_ms=idle_ms)
    except aiohttp.ClientPayloadError:
        if reply.content_length is not None:
            raise
        broke_off = "the connection was closed in the middle of the reply"
    return Response(reply.status, reply.headers, bytes(body), arrivals, broke_off)


def _too_large() -> CallFailed:
    return CallFailed(f"the reply is larger than {LARGEST_REPLY_BYTES // 2**20} MB")


async def _close_with_loop(session: aiohttp.ClientSession) -> AsyncGenerator[None, None]:
    """Close the session when the loop closes its async generators, asyncio's only such hook."""
    try:
        yield
    finally:
        await session.close()


def _close_pools(pools: _Pools) -> None:
    """Drop the pools. A loop then closes its own pool, unless that loop will never run again."""
    exiting = not threading.main_thread().is_alive()
    while pools:
        loop, pool = pools.popitem()
        if loop.is_closed():
            _close_without_loop(pool)
        elif exiting and not loop.is_running():
            loop.run_until_complete(pool.closer.aclose())


def _close_without_loop(pool: _Pool) -> None:
    """Close a pool whose loop has ended. Nothing can be awaited, so closing takes one step."""
    with contextlib.suppress(StopIteration, RuntimeError):
        pool.closer.aclose().send(None)


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Return a socket with TCP keepalive, since routers drop a connection while a model thinks."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE"):  # The second is macOS's name for the first.
        if option := getattr(socket, name, None):
            with contextlib.suppress(OSError):
                made.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
    return made


def _proxy_for(address: URL, env: Mapping[str, str]) -> URL | None:
    own = {name.lower()[:-6]: env[name] for name in env if name.lower().endswith("_proxy")}
    proxies = urllib.request.getproxies() | own
    written = proxies.get(address.scheme) or proxies.get("all")
    host = f"{address.host}:{address.port}"
    if not written or (
        urllib.request.proxy_bypass_environment(host, proxies)  # type: ignore[attr-defined]
        if own
        else urllib.request.proxy_bypass(host)
    ):
        return None
    if any(_in_range(address.host or "", entry) for entry in proxies.get("no", "").split(",")):
        return None
    try:
        proxy = URL(written if "://" in written else f"http://{written}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise AccessDenied(
            f"the proxy is not an http:// or https:// address. Correct "
            f"{address.scheme.upper()}_PROXY or ALL_PROXY, or add {address.host} to NO_PROXY"
        )
    register_secret(proxy.password or "")
    return proxy


def _in_range(host: str, addresses: str) -> bool:
    """Return whether a host is in a range such as `10.0.0.0/8`, which urllib does not read."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(addresses.strip(), strict=False)
    except ValueError:
        return False


def _tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()  # It reads SSL_CERT_DIR by itself.
    named = {name: env.get(name, os.environ.get(name)) for name in _CA_FILE_VARIABLES}
    files = {path: name for name, path in named.items() if path}
    for path, variable in files.items():
        try:
            context.load_verify_locations(path)
        except IsADirectoryError:
            context.load_verify_locations(capath=path)
        except OSError as error:
            raise AccessDenied(
                f"no certificates can be read from {path} ({error}). Correct {variable}"
            ) from None
    return context
