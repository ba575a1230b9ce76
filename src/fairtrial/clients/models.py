"""One client for every provider's models."""

import importlib.util
from collections.abc import Mapping
from typing import Any, Protocol, cast

from fairtrial.clients.chat import Reply, Request
from fairtrial.clients.faults import Response
from fairtrial.clients.prices import Pricing
from fairtrial.clients.providers import Endpoint, find_endpoint, split_name
from fairtrial.clients.retries import Outcome
from fairtrial.clients.settings import ModelSettings
from fairtrial.clients.transport import Transport
from fairtrial.clients.wire.format import Json, Said, WireFormat
from fairtrial.core.errors import InputError, missing_extra
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.usage import Usage
from fairtrial.core.watching import WATCHER

_OURS_TO_SET = ("model", "messages", "input", "contents", "stream")


class _Route(Protocol):
    """A way to a model: one of our wire formats, or the gateway library."""

    endpoint: Endpoint
    lacks: tuple[str, ...]

    async def send(self, request: Request, params: Json) -> Outcome[Said]: ...

    async def aclose(self) -> None: ...


class ModelClient:
    """A `ChatModel` with retries, limits and prices.

    Making one does no I/O, and raises `InputError` for an unknown provider or a missing key.
    """

    def __init__(
        self, settings: ModelSettings, *, api_key: str | None = None, concurrency: int = 32
    ) -> None:
        if concurrency < 1:
            raise InputError(f"a concurrency of {concurrency} allows no calls. Give 1 or more")
        self.settings = settings
        self._route = _open_route(settings, api_key, concurrency)
        endpoint = self._route.endpoint
        self.provider = endpoint.provider
        self.name = endpoint.model
        self._pricing = Pricing(endpoint.prices, endpoint.model, settings.price)
        self.check_params(settings.params)
        # What decides the replies; not the key, the patience or the price.
        self.fingerprint = fingerprint(
            [self.provider, endpoint.wire, self.name, endpoint.base_url, settings.params]
        )

    @property
    def priced(self) -> bool:
        """Whether replies will have a cost."""
        return self._pricing.known

    def check_params(self, params: Mapping[str, Any]) -> None:
        """Raise `InputError` for a parameter that this model cannot be sent."""
        for name in (*_OURS_TO_SET, *self._route.lacks):
            if params.get(name) is not None and (name, params[name]) != ("stream", False):
                raise InputError(
                    f'the parameter "{name}" cannot be sent to {self.settings.model}. '
                    "Remove it from `params`"
                )

    async def chat(self, request: Request) -> Reply:
        """Raises `CallFailed`, `CallTimedOut`, `Unavailable` or `AccessDenied`."""
        if watcher := WATCHER.get():
            return await watcher.watch(self.name, request, self._chat(request))
        return await self._chat(request)

    async def _chat(self, request: Request) -> Reply:
        laid = {**self.settings.params, **request.params}
        params = {name: value for name, value in laid.items() if value is not None}
        # Asked first, so that loading the table is not counted in other calls' durations.
        priced = self._pricing.known
        outcome = await self._route.send(request, params)
        said = outcome.value

        cost = self._pricing.cost(said.tokens, laid.get("service_tier")) if priced else None
        # OpenRouter's price depends on where it sent the call, so its own figure is the better.
        if self.provider == "openrouter" and not self.settings.price and said.billed_usd:
            cost = said.billed_usd
        return Reply(
            text=said.text,
            stop=said.stop,
            usage=Usage(**said.tokens, cost_usd=cost),
            tool_requests=said.tool_requests,
            native=said.native,
            model=said.model if isinstance(said.model, str) else None,
            duration_ms=outcome.duration_ms,
            failures=outcome.failures,
        )

    async def aclose(self) -> None:
        await self._route.aclose()


def open_transport(settings: ModelSettings, endpoint: Endpoint, concurrency: int) -> Transport:
    return Transport(
        settings.model,
        headers=endpoint.headers,
        authorize=endpoint.authorize,
        timeout=settings.timeout,
        max_retries=settings.max_retries,
        concurrency=concurrency,
        requests_per_minute=settings.requests_per_minute,
    )


def _open_route(settings: ModelSettings, api_key: str | None, concurrency: int) -> _Route:
    provider, name = split_name(settings)
    if provider.name != "gateway":
        return _Direct(settings, find_endpoint(settings, api_key), concurrency)
    if api_key or settings.api_key_env or settings.base_url:
        raise InputError(
            f"{settings.model} takes its key and address from its provider's own variables. "
            "Remove `api_key_env` and `base_url`"
        )
    if not importlib.util.find_spec("pydantic_ai"):
        raise missing_extra(settings.model, "gateway")
    from fairtrial.clients.gateway import Gateway

    return Gateway(settings, name, concurrency)


class _Direct:
    def __init__(self, settings: ModelSettings, endpoint: Endpoint, concurrency: int) -> None:
        module = importlib.import_module(f"fairtrial.clients.wire.{endpoint.wire}")
        self._wire = cast(WireFormat, module)
        self._transport = open_transport(settings, endpoint, concurrency)
        self.endpoint = endpoint
        self.lacks = self._wire.LACKS

    async def send(self, request: Request, params: Json) -> Outcome[Said]:
        post = self._wire.write(self.endpoint, request, params)
        url = self.endpoint.url(post.path)
        outcome = await self._transport.post(url, post.body, self._read, headers=post.headers)
        said = outcome.value
        if post.cap and said.stop == "done" and said.tokens.get("output_tokens") == post.cap:
            said.stop = "cut_off"
        return outcome

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _read(self, response: Response) -> Said:
        return self._wire.read(response.json())
