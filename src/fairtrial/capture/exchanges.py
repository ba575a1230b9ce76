"""One HTTP request that an app sent to a model, with its reply: seen, admitted, read and priced."""

import functools
import importlib
import re
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import parse_qsl, urlsplit

from fairtrial.capture.scope import error_message, new_ids
from fairtrial.clients.faults import Response, diagnose, fault_inside
from fairtrial.clients.middleware import Meter
from fairtrial.clients.outages import find_outage, is_outage_status
from fairtrial.clients.prices import Tier, own_price, pricing_of, tier_of
from fairtrial.clients.providers import PROVIDERS
from fairtrial.clients.retries import RetryableError
from fairtrial.clients.settings import Price, Prices
from fairtrial.clients.streams.stream import Stream
from fairtrial.clients.wire import anthropic, gemini, ollama, openai_chat, openai_responses
from fairtrial.clients.wire.format import ParsedReply, count
from fairtrial.core.budget import Quote
from fairtrial.core.errors import CallFailed
from fairtrial.core.jsontext import from_json
from fairtrial.core.secrets import register_secrets_in
from fairtrial.core.trace import Failure
from fairtrial.core.usage import UNKNOWN_USAGE, Usage
from fairtrial.logs import api_calls, interactions
from fairtrial.logs.api_calls import UNREADABLE
from fairtrial.logs.span import Span
from fairtrial.logs.spans.conventions import SEEN, SeenCall
from fairtrial.logs.values import Json

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")

_READERS: dict[str, Callable[[Any], ParsedReply]] = {
    module.__name__.rpartition(".")[2]: module.read
    for module in (anthropic, gemini, ollama, openai_chat, openai_responses)
}
# The trial has its room in the budget already, so a call's quote need only be of the right order.
_QUOTED_REPLY_TOKENS = 1000


class Limits(Protocol):
    """The limits of one trial."""

    def admit(self) -> None: ...

    def charge(self, usage: Usage | None, outage: str | None = None) -> None: ...


class Exchange:
    """A request in flight. Call `admit` before sending it, then `reply`, `feed` and `end`.

    Until `outcome` is read, bytes are only kept. Neither the address nor a header is recorded.
    """

    def __init__(self, api: str, url: str, body: bytes, price: Prices | None = None) -> None:
        self.id, self._parent = new_ids()
        self.start_ns, self._end_ns = time.time_ns(), 0
        self._is_interaction = api == "interactions"
        self._api = "gemini" if self._is_interaction else api
        self._body, self._price = body, price
        self._url = urlsplit(url)
        self._request: Json = {}
        self._asked_for: str | None = None
        self._stream = Stream()
        self._status = 0
        self._decode: Callable[[bytes], bytes] | None = None
        self._error: BaseException | None = None
        self._is_whole = False
        self._limits: Limits | None = None
        self._charge: Callable[[Usage | None], None] | None = None
        self._outcome: SeenCall | None = None
        if self._url.query:
            _hide_keys(tuple(parse_qsl(self._url.query)))

    def hide_keys(self, headers: Mapping[str, str]) -> None:
        """Redact the request's key from now on, since errors and prompts may repeat it."""
        _hide_keys(tuple((name, key) for name in KEY_HEADERS if (key := headers.get(name))))

    def admit(self, meter: Meter | None, limits: Limits | None = None) -> None:
        """Raise `BudgetSpent` or `LimitMet` if the request must not be sent. `end` charges it."""
        if limits is not None:
            limits.admit()
        if meter is not None:
            try:
                self._charge = meter.admit(self._quote)
            except BaseException:
                if limits is not None:
                    limits.charge(None)
                raise
        self._limits = limits

    def reply(self, status: int, encoding: str | None = None) -> None:
        """Note the reply's status, and its `content-encoding` if `feed` will get encoded bytes."""
        self._status = status
        if encoding and encoding != "identity":
            self._decode = decoder(encoding)

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the reply."""
        self._stream.feed(self._decode(chunk) if self._decode else chunk)

    def end(self, error: BaseException | None = None, *, is_whole: bool = False) -> None:
        """End the exchange, and charge it. Only the first call counts.

        Args:
            error: What the HTTP library raised, if anything.
            is_whole: The server ended the body. Otherwise the app stopped reading it.
        """
        if self._end_ns:
            return
        self._end_ns, self._is_whole = time.time_ns(), is_whole
        self._error = error if isinstance(error, Exception) else None  # Or it was cancelled.
        if self._charge is not None:
            self._charge(self.outcome.paid)
        if self._limits is not None:
            self._limits.charge(self.outcome.paid, self.outcome.outage)

    @property
    def has_begun_to_reply(self) -> bool:
        return self._status != 0

    @property
    def outcome(self) -> SeenCall:
        """Return what has come of the exchange so far."""
        if self._outcome is not None:
            return self._outcome
        has_ended, model = self._end_ns, self._read_request()
        call = SeenCall("model", model, usage=UNKNOWN_USAGE, asked_for=model)
        call.failure = self._read(call)
        if has_ended:
            self._outcome = call
        return call

    def times(self, origin_ns: int) -> Json:
        """Return when the call began and how long it took, as its step has them."""
        duration_ms = (self._end_ns - self.start_ns) / 1e6 if self._end_ns else None
        return {"start_ms": (self.start_ns - origin_ns) / 1e6, "duration_ms": duration_ms}

    def read(self) -> Span:
        attributes = {SEEN: self.outcome}
        return Span("", self.id, self._parent, self._api, self.start_ns, self._end_ns, attributes)

    def _read_request(self) -> str | None:
        """Parse the request, once, and return the model that it asks for."""
        if not self._request:
            self._request = _object(self._body) or {}
            self._asked_for = api_calls.model_of(self._url.path, self._request)
        return self._asked_for

    def _quote(self) -> Quote:
        tokens = {"input_tokens": len(self._body) // 4, "output_tokens": _QUOTED_REPLY_TOKENS}
        model = self._read_request()
        return Quote(f"seen {model}", self._cost(tokens, model) or 0.0)

    def _cost(self, tokens: Json, model: str | None, tier: Tier = ()) -> float | None:
        price = None
        # A price that names no model is the chat model's.
        if self._price and not (self._api == "embeddings" and isinstance(self._price, Price)):
            price = own_price(self._price, model) or own_price(self._price, self._asked_for)
        if price is None and (self._api == "ollama" or not model):  # It runs others' models.
            return None
        return pricing_of(model or "", price, _provider_at(self._url.netloc)).cost(tokens, tier)

    def _read(self, call: SeenCall) -> Failure | None:
        """Fill in what the request and the reply say of a call, and return how it failed."""
        request, body = self._request, self._stream.body
        call.details["params"] = api_calls.settings_of(request)
        try:
            if self._api in _READERS:
                asked = interactions.as_request(request) if self._is_interaction else request
                call.request = api_calls.read_request(self._api, asked)
        except UNREADABLE:
            pass  # What it cost is still known from the reply.
        if self._status >= 300:
            call.is_billed = False
            return self._refusal(body)
        failure = None if self._error is None else _failure_of(self._error)
        if not self._status:  # A provider may bill for a request that is given up on.
            call.is_billed = failure is None or "ReadTimeout" in failure.message
            return failure

        if self._api == "media":  # Images and sound are not priced by the table's tokens.
            call.details["price_is_final"] = True
            return failure
        reply = _object(body)
        if reply is None or reply.get("done") is False:
            joined = self._stream.join()
            reply, problem = joined.body, joined.error
            call.details["first_token_ms"] = joined.first_token_ms
            if self._is_interaction:
                with suppress(*UNREADABLE):
                    reply, joined.closed = interactions.joined(each.data for each in joined.events)
            if joined.closed:
                failure = None
            elif self._is_whole and reply is not None and not problem:
                failure = Failure(kind="unavailable", message="the model's stream broke off")
        else:
            problem = reply.get("error")
        if problem:
            fault = fault_inside(problem)
            kind: Any = "error" if isinstance(fault, CallFailed) else "unavailable"
            failure = Failure(kind=kind, message=f"the model's reply held an error: {fault}")
        if reply is None:
            return failure
        try:
            self._read_reply(call, reply)
            call.details["price_is_final"] = call.usage.input_tokens is not None
        except UNREADABLE as error:
            message = f"a model's reply could not be read: {error_message(error)}"
            failure = failure or Failure(kind="error", message=message, recovered=True, unread=True)
        return failure

    def _refusal(self, body: bytes) -> Failure | None:
        if self._status < 400:  # A redirect, whose next request is seen too.
            return None
        words = body.decode(errors="replace")
        kind: Any = "unavailable" if is_outage_status(self._status, words, True) else "error"
        fault = diagnose(Response(self._status, {}, body))
        return Failure(kind=kind, message=f"{self._asked_for or 'a model'}: {fault}")

    def _read_reply(self, call: SeenCall, reply: Json) -> None:
        if self._api == "embeddings":
            counts = (count(reply, *path) for path in _EMBEDDING_COUNTS)
            given = next((found for found in counts if found is not None), None)
            tokens: Json = {"input_tokens": given, "output_tokens": 0}
            call.usage = Usage(**tokens, cost_usd=self._cost(tokens, call.name))
            return
        reply = interactions.as_reply(reply) if self._is_interaction else reply
        reply = api_calls.as_chat_reply(self._api, reply)
        try:
            parsed = _READERS[self._api](reply)
        except (CallFailed, RetryableError, *UNREADABLE):
            pass  # The reply is no answer, which the app has to deal with.
        else:
            self._count(call, parsed)
        call.reply = api_calls.read_answer(self._api, reply)

    def _count(self, call: SeenCall, parsed: ParsedReply) -> None:
        asked, request, tokens = call.name, self._request, parsed.tokens
        call.name = parsed.model if parsed.model and isinstance(parsed.model, str) else asked
        call.stop = parsed.stop if parsed.stop_is_sure or self._is_whole else None
        cost = None if self._price else parsed.billed_usd or None
        if cost is None and not parsed.has_extra_charges:
            tier = tier_of(
                parsed.service_tier or request.get("service_tier"),
                parsed.speed or request.get("speed"),
            )
            cost = self._cost(tokens, call.name, tier)
            if cost is None and asked != call.name:
                cost = self._cost(tokens, asked, tier)
        call.usage = Usage.from_fields({**tokens, "cost_usd": cost})


_EMBEDDING_COUNTS = (
    ("usage", "prompt_tokens"),
    ("usage", "total_tokens"),
    ("usageMetadata", "promptTokenCount"),
    ("prompt_eval_count",),
)


def _object(body: bytes) -> Json | None:
    if not body[:100].lstrip().startswith(b"{"):
        return None
    try:
        found: Json = from_json(body)
    except ValueError:
        return None
    return found


def _failure_of(error: BaseException) -> Failure:
    is_outage = isinstance(error, TimeoutError) or find_outage(error) is not None
    message = f"a model call raised {error_message(error)}"
    return Failure(kind="unavailable" if is_outage else "error", message=message)


@functools.lru_cache(maxsize=256)
def _hide_keys(named: tuple[tuple[str, str], ...]) -> None:
    register_secrets_in(dict(named), "a request to a model")


@functools.lru_cache(maxsize=256)
def _provider_at(host: str) -> str | None:
    """Return the price table's id for the vendor that runs a host, if one does."""
    host = host.lower().removesuffix(":443")
    found = (each for each in PROVIDERS.values() if each.hosts and re.fullmatch(each.hosts, host))
    return next((each.prices for each in found), None)


def decoder(encoding: str) -> Callable[[bytes], bytes]:
    """Return a function that decodes a body piece by piece, and gives nothing where it cannot."""
    decode: Any = None
    # A client asks only for an encoding whose package it has.
    for module, make, method in _DECODERS.get(encoding.strip().lower(), ()):
        with suppress(ImportError):
            decode = getattr(make(importlib.import_module(module)), method)
            break

    def decoded(chunk: bytes) -> bytes:
        try:
            return bytes(decode(chunk))
        except Exception:  # Each package has an error of its own. The usage is then unknown.
            return b""

    return decoded


_Decoder = tuple[str, Callable[[Any], Any], str]
_ZLIB: _Decoder = ("zlib", lambda _: zlib.decompressobj(zlib.MAX_WBITS | 32), "decompress")
_DECODERS: dict[str, list[_Decoder]] = {
    "gzip": [_ZLIB],
    "deflate": [_ZLIB],
    "br": [(name, lambda br: br.Decompressor(), "process") for name in ("brotli", "brotlicffi")],
    "zstd": [
        ("compression.zstd", lambda zstd: zstd.ZstdDecompressor(), "decompress"),
        ("backports.zstd", lambda zstd: zstd.ZstdDecompressor(), "decompress"),
        ("zstandard", lambda zstd: zstd.ZstdDecompressor().decompressobj(), "decompress"),
    ],
}
