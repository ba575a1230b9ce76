"""The retrying JSON POST that models, embedders and HTTP targets share.

This module imports aiohttp, so it is itself imported only when a request is due.
"""

import asyncio
import contextlib
import ipaddress
import math
import os
import socket
import ssl
import threading
import urllib.request
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from fairtrial import __version__
from fairtrial.clients.faults import Response, diagnose
from fairtrial.clients.retries import Outcome, Retries, RetryableError
from fairtrial.core.errors import AccessDenied, CallFailed, describe
from fairtrial.core.jsontext import to_json
from fairtrial.core.secrets import register_secret

T = TypeVar("T")

_HEADERS = {"content-type": "application/json", "user-agent": f"fairtrial/{__version__}"}


class Transport:
    """Requests to one service, which share its connections, limits and retries.

    `name` begins every error message. `authorize` gives further headers before each attempt.
    `diagnose` says what a status other than 2xx means; the default suits a model provider.
    """

    def __init__(
        self,
        name: str,
        *,
        headers: Mapping[str, str] | None = None,
        timeout: float = 300.0,
        max_retries: int = 5,
        concurrency: int = 32,
        requests_per_minute: float | None = None,
        authorize: Callable[[], Awaitable[Mapping[str, str]]] | None = None,
        diagnose: Callable[[Response], Exception] = diagnose,
        silence_is_outage: bool = False,
    ) -> None:
        self._headers = _HEADERS | {key.lower(): value for key, value in (headers or {}).items()}
        self._timeout = timeout
        self._authorize = authorize
        self._diagnose = diagnose
        self._retries = Retries(
            name,
            timeout=timeout,
            max_retries=max_retries,
            concurrency=concurrency,
            requests_per_minute=requests_per_minute,
            silence_is_outage=silence_is_outage,
        )

    async def post(
        self,
        url: str,
        body: Any,
        read: Callable[[Response], T],
        *,
        method: str = "POST",
        headers: Mapping[str, str] | None = None,
    ) -> Outcome[T]:
        """Send the body as JSON (`None` sends none), and give what `read` makes of the 2xx reply.

        A reply that `read` stumbles over is asked for again; `read` raises `CallFailed` to
        prevent that. Raises `CallFailed`, `CallTimedOut`, `Unavailable` or `AccessDenied`.
        """
        payload = None if body is None else to_json(body).encode()
        fixed = {**self._headers, **headers} if headers else self._headers
        connections = self._connections

        async def attempt() -> T:
            sent = {**fixed, **await self._authorize()} if self._authorize else fixed
            response = await connections.send(method, url, sent, payload)
            if not 200 <= response.status < 300:
                raise _with_path(self._diagnose(response), response, url)
            try:
                return read(response)
            except (ValueError, LookupError, TypeError, AttributeError):
                raise RetryableError(f"the reply cannot be read: {response.excerpt()}") from None

        return await self._retries.run(attempt)

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        if "_connections" in vars(self):
            await self._connections.aclose()

    @cached_property
    def _connections(self) -> "Connections":

        return Connections(self._timeout)


def _with_path(fault: Exception, response: Response, url: str) -> Exception:
    """An address that lacks its `/v1` looks the same as a model that does not exist."""
    if response.status == 404 and isinstance(fault, AccessDenied):
        return AccessDenied(f"{fault}, whose path was {urlsplit(url).path}")
    return fault


LARGEST_REPLY_BYTES = 64 * 2**20
_LONGEST_CONNECT_SECONDS = 15.0
_KEEPALIVE_SECONDS = 60
_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True, slots=True)
class _Route:
    proxy: URL | None
    tls: ssl.SSLContext | bool


@dataclass(frozen=True, slots=True)
class _Pool:
    session: aiohttp.ClientSession
    keeper: AsyncGenerator[None, None]


_Pools = dict[asyncio.AbstractEventLoop, _Pool]


class Connections:
    """A pool of connections for each event loop, closed with that loop if not before."""

    def __init__(self, timeout: float) -> None:
        # Connecting has the shorter limit, so that a host that is down is not taken for slow.
        connect = min(_LONGEST_CONNECT_SECONDS, timeout * 0.9)
        self._timeout = aiohttp.ClientTimeout(timeout, connect, ceil_threshold=math.inf)
        self._pools: _Pools = {}
        self._routes: dict[tuple[str, str], _Route] = {}
        weakref.finalize(self, _abandon, self._pools)

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], payload: bytes | None
    ) -> Response:
        """Raises `TimeoutError` for silence, and `RetryableError` for a broken connection."""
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

    async def aclose(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.keeper.aclose()

    async def _open(self) -> _Pool:
        for ended in [loop for loop in self._pools if loop.is_closed()]:
            _close_without_loop(self._pools.pop(ended))
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_kept_alive),
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),  # One case's cookie must not reach the next.
        )
        pool = self._pools[asyncio.get_running_loop()] = _Pool(session, _keep(session))
        await anext(pool.keeper)
        return pool

    def _route(self, address: URL) -> _Route:
        """Worked out once, since aiohttp's `trust_env` visits a thread for every request."""
        origin = (address.scheme, address.raw_authority)
        if origin not in self._routes:
            proxy = _proxy_for(address)
            secure = "https" in (address.scheme, proxy and proxy.scheme)
            self._routes[origin] = _Route(proxy, _tls_context() if secure else True)
        return self._routes[origin]


async def _read_bounded(reply: aiohttp.ClientResponse) -> bytes:
    chunks, size = [], 0
    while chunk := await reply.content.readany():
        size += len(chunk)
        if size > LARGEST_REPLY_BYTES:
            raise CallFailed(f"the reply is larger than {LARGEST_REPLY_BYTES // 2**20} MB")
        chunks.append(chunk)
    return b"".join(chunks)


async def _keep(session: aiohttp.ClientSession) -> AsyncGenerator[None, None]:
    """A loop closes its async generators as it ends: the one such hook that asyncio offers."""
    try:
        yield
    finally:
        await session.close()


def _abandon(pools: _Pools) -> None:
    """Once dropped, a keeper is closed by its loop, unless that is never going to run again."""
    exiting = not threading.main_thread().is_alive()
    while pools:
        loop, pool = pools.popitem()
        if loop.is_closed():
            _close_without_loop(pool)
        elif exiting and not loop.is_running():
            loop.run_until_complete(pool.keeper.aclose())


def _close_without_loop(pool: _Pool) -> None:
    """With its loop closed there is nothing to wait for, so closing takes one step."""
    with contextlib.suppress(StopIteration, RuntimeError):
        pool.keeper.aclose().send(None)


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A model can think for minutes, and routers drop a connection that is idle for so long."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE"):  # The second is macOS's name for the first.
        if option := getattr(socket, name, None):
            with contextlib.suppress(OSError):
                made.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
    return made


def _proxy_for(address: URL) -> URL | None:
    proxies = urllib.request.getproxies()
    written = proxies.get(address.scheme) or proxies.get("all")
    if not written or urllib.request.proxy_bypass(f"{address.host}:{address.port}"):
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


def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()  # It reads SSL_CERT_DIR by itself.
    files = {os.environ[name]: name for name in _CA_FILE_VARIABLES if os.environ.get(name)}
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
