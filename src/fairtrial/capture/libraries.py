"""Watch the requests to models that pass through httpx, httpx2, aiohttp and requests.

The app gets the library's own response. Its bytes are copied as the app reads them, never before.
"""

import asyncio
import functools
import logging
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fairtrial.capture.loops import transport_per_loop
from fairtrial.capture.routes import model_api
from fairtrial.capture.scope import OPEN_TRIALS, SCOPE, Scope
from fairtrial.capture.workers import may_serve_others
from fairtrial.clients.middleware import current_meter
from fairtrial.core.errors import CallFailed, FairtrialError
from fairtrial.core.score import SCORING

if TYPE_CHECKING:
    from fairtrial.capture.exchanges import Exchange
    from fairtrial.capture.patches import Patches

Request = tuple[str, Callable[[], bytes], Mapping[str, str]]
"""A POST's address, a function that gives its body, and its headers."""

_UNKNOWN: Any = object()
_MOST_REFUSALS = 20


class TrialOver(BaseException):
    """Ends a function that keeps calling a model after its trial. No retry loop catches it."""


def patch_library(patches: "Patches", module: ModuleType) -> None:
    """Patch the one method through which all of a library's requests go."""
    try:
        if module.__name__ == "aiohttp":
            watch = functools.partial(_watch_async, _aiohttp_request, _aiohttp_reply)
            patches.wrap(module.ClientSession, "_request", watch)
        elif module.__name__ == "requests":
            watch = functools.partial(_watch, _requests_request, _requests_reply)
            patches.wrap(module.adapters.HTTPAdapter, "send", watch)
        else:
            seen = _httpx_request, functools.partial(_httpx_reply, _httpx_stream(module))
            name = "_send_single_request"
            patches.wrap(module.Client, name, functools.partial(_watch, *seen))
            patches.wrap(module.AsyncClient, name, functools.partial(_watch_async, *seen))
            per_loop = functools.partial(transport_per_loop, module.AsyncHTTPTransport)
            patches.wrap(module.AsyncClient, "_transport_for_url", per_loop)
    except AttributeError:  # Another thread is still importing it, or it is a test's stand-in.
        logging.getLogger("fairtrial").warning("Calls through %s are not seen.", module.__name__)


def _watch(read: Callable[..., Request | None], tap: Any, send: Any) -> Callable[..., Any]:
    def patched(client: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (exchange := _begin(read, client, args, kwargs)) is None:
            return send(client, *args, **kwargs)
        token = SCOPE.set(None)  # A transport may send it on through another library.
        try:
            response = send(client, *args, **kwargs)
        except BaseException as error:
            exchange.end(error)
            raise
        finally:
            SCOPE.reset(token)
        tap(response, exchange)
        return response

    return patched


def _watch_async(read: Callable[..., Request | None], tap: Any, send: Any) -> Callable[..., Any]:
    async def patched(client: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            exchange = _begin(read, client, args, kwargs)
        except FairtrialError:
            await asyncio.sleep(0)  # An app that tries again for ever must let its trial end.
            raise
        if exchange is None:
            return await send(client, *args, **kwargs)
        scope = SCOPE.get()
        SCOPE.set(None)
        try:
            response = await send(client, *args, **kwargs)
        except BaseException as error:
            exchange.end(error)
            raise
        finally:
            if (
                SCOPE.get(scope) is None
            ):  # Not `reset`, which raises in a coroutine being collected.
                SCOPE.set(scope)
        tap(response, exchange)
        return response

    return patched


def _begin(
    read: Callable[..., Request | None], client: Any, args: Any, kwargs: Any
) -> "Exchange | None":
    """Return the admitted exchange if the app is about to call a model, and `None` otherwise."""
    scope: Scope | None = SCOPE.get(_UNKNOWN)
    if scope is _UNKNOWN:
        if not (OPEN_TRIALS and _is_a_strangers_thread()):
            return None
    elif scope is None or scope.scoring is not SCORING.get():
        return None
    try:
        if (request := read(client, *args, **kwargs)) is None:
            return None
        url, get_body, headers = request
        path = urlsplit(url).path
        api = model_api("POST", path) and model_api("POST", path, body := get_body())
    except Exception:  # The library is about to say what is wrong with the request.
        return None
    if not api:
        return None
    trial = None if scope is _UNKNOWN else scope.trial
    is_shared = trial is not None and may_serve_others(trial)
    if scope is _UNKNOWN or is_shared or (trial and not (trial.is_open or trial.is_abandoned)):
        # Perhaps a worker that serves all trials, by a way that cannot be followed.
        for each in OPEN_TRIALS.copy():
            each.has_strays = True
        if scope is _UNKNOWN:
            return None
    if trial and trial.is_abandoned and not is_shared:
        # An ordinary error comes first, which a worker that serves other trials too will survive.
        trial.refused += 1
        raise TrialOver if trial.refused > _MOST_REFUSALS else CallFailed("its trial has ended")

    exchange = _exchange_class()(api, url, body, trial.price if trial else None)
    exchange.hide_keys(headers)
    exchange.admit(
        current_meter(), trial.limits if trial and trial.is_open and not is_shared else None
    )
    if not is_shared:
        scope.add(exchange, is_http=True)
    return exchange


@functools.cache
def _exchange_class() -> "type[Exchange]":
    from fairtrial.capture.exchanges import Exchange

    return Exchange


def _is_a_strangers_thread() -> bool:
    """Return whether the thread was there before the trials, and is not doing the run's work."""
    name = threading.current_thread().name
    is_ours = name.startswith("fairtrial-") or SCORING.get() is not None
    return not is_ours and all(each.thread != threading.get_ident() for each in OPEN_TRIALS.copy())


def _httpx_request(client: Any, request: Any) -> Request | None:
    if request.method != "POST":
        return None
    # Its own look-up by name costs more than this pass. An upload has no content until it is sent.
    headers = {
        name.lower().decode(): value.decode("latin-1")
        for name, value in request.headers.raw
        if name.lower().endswith((b"authorization", b"api-key"))
    }
    return str(request.url), lambda: getattr(request, "_content", b""), headers


def _httpx_reply(wrap: Any, response: Any, exchange: "Exchange") -> None:
    if response.is_closed:  # A mock or a cache gives it already read.
        exchange.reply(response.status_code)
        exchange.feed(getattr(response, "_content", b""))
        exchange.end(is_whole=True)
    else:
        exchange.reply(response.status_code, response.headers.get("content-encoding"))
        response.stream = wrap(response.stream, exchange)


@functools.cache
def _httpx_stream(httpx: Any) -> type:
    return type("Stream", (_HttpxStream, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _HttpxStream:
    def __init__(self, stream: Any, exchange: "Exchange") -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        return _copied(self._stream, self._exchange)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks, exchange = aiter(self._stream), self._exchange
        try:
            async for chunk in chunks:
                exchange.feed(chunk)
                yield chunk
        except BaseException as error:
            exchange.end(error)
            raise
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        exchange.end(is_whole=True)

    def close(self) -> None:
        self._exchange.end()
        self._stream.close()

    async def aclose(self) -> None:
        self._exchange.end()
        await self._stream.aclose()


def _copied(chunks: Any, exchange: "Exchange") -> Iterator[bytes]:
    try:
        for chunk in chunks:
            exchange.feed(chunk)
            yield chunk
    except BaseException as error:
        exchange.end(error)
        raise
    exchange.end(is_whole=True)


def _requests_request(adapter: Any, request: Any, *_: Any, **__: Any) -> Request | None:
    if request.method != "POST":
        return None
    return request.url, lambda: _as_bytes(request.body), request.headers


def _requests_reply(response: Any, exchange: "Exchange") -> None:
    exchange.reply(response.status_code)
    if stream := getattr(response.raw, "stream", None):  # requests has it decode the body.
        response.raw.stream = lambda *args, **kwargs: _copied(stream(*args, **kwargs), exchange)


def _aiohttp_request(session: Any, method: str, str_or_url: Any, **options: Any) -> Request | None:
    if method.upper() != "POST":
        return None

    def body() -> bytes:
        given = options.get("json")
        return _as_bytes(options.get("data") if given is None else session.json_serialize(given))

    headers = {**session.headers, **dict(options.get("headers") or {})}
    return str(str_or_url), body, {name.lower(): value for name, value in headers.items()}


def _aiohttp_reply(response: Any, exchange: "Exchange") -> None:
    """Copy what aiohttp's parser hands to the response's reader, which has slots and no hook."""
    exchange.reply(response.status)
    reader = response.content
    for index, chunk in enumerate(getattr(reader, "_buffer", ())):
        exchange.feed(chunk if index else chunk[reader._buffer_offset :])
    if reader.is_eof() or reader.exception():
        exchange.end(reader.exception(), is_whole=reader.is_eof())
    else:
        reader.__class__ = _aiohttp_reader(reader.__class__)
        reader.on_eof(_AiohttpTap(exchange))


class _AiohttpTap:
    def __init__(self, exchange: "Exchange") -> None:
        self.exchange = exchange

    def __call__(self) -> None:
        self.exchange.end(is_whole=True)


@functools.cache
def _aiohttp_reader(base: Any) -> type:
    def exchanges(reader: Any) -> list["Exchange"]:
        return [each.exchange for each in reader._eof_callbacks if isinstance(each, _AiohttpTap)]

    def feed_data(reader: Any, data: bytes, *size: int) -> Any:
        for exchange in exchanges(reader):
            exchange.feed(data)
        return base.feed_data(reader, data, *size)

    def set_exception(reader: Any, error: BaseException, *cause: Any) -> Any:
        for exchange in exchanges(reader):
            # This is also how aiohttp closes a reply that the app has stopped reading.
            exchange.end(None if str(error) == "Connection closed" else error)
        return base.set_exception(reader, error, *cause)

    methods = {"__slots__": (), "feed_data": feed_data, "set_exception": set_exception}
    return type(base.__name__, (base,), methods)


def _as_bytes(body: Any) -> bytes:
    return body.encode() if isinstance(body, str) else body if isinstance(body, bytes) else b""
