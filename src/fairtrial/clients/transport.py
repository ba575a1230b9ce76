"""Post JSON with retries, for models, embedders and HTTP targets."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from fairtrial import __version__
from fairtrial.clients.faults import Response, diagnose
from fairtrial.clients.retries import Outcome, Retries, RetryableError
from fairtrial.core.errors import AccessDenied
from fairtrial.core.jsontext import to_json

if TYPE_CHECKING:
    from fairtrial.clients.connections import Connections

T = TypeVar("T")

_HEADERS = {"content-type": "application/json", "user-agent": f"fairtrial/{__version__}"}


class Transport:
    """Sends requests to one service, with shared connections, rate limits and retries.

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
        timed: bool = False,
    ) -> Outcome[T]:
        """Send the body, if any, as JSON, and return what `read` makes of the 2xx reply.

        A reply that `read` cannot parse is retried, unless `read` raises `CallFailed`.
        If `timed`, `read` learns when each chunk came, and is also given a body that broke off.
        Raises `CallFailed`, `CallTimedOut`, `Unavailable` or `AccessDenied`.
        """
        payload = None if body is None else to_json(body).encode()
        fixed = {**self._headers, **headers} if headers else self._headers
        connections = self._connections
        idle_ms = 0.0

        async def attempt() -> T:
            nonlocal idle_ms
            sent = {**fixed, **await self._authorize()} if self._authorize else fixed
            response = await connections.send(method, url, sent, payload, timed)
            idle_ms = response.idle_ms
            if not 200 <= response.status < 300:
                raise _with_path(self._diagnose(response), response, url)
            try:
                return read(response)
            except (ValueError, LookupError, TypeError, AttributeError):
                raise RetryableError(f"the reply cannot be read: {response.excerpt()}") from None

        outcome = await self._retries.run(attempt)
        outcome.duration_ms -= idle_ms
        return outcome

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        if "_connections" in vars(self):
            await self._connections.aclose()

    @cached_property
    def _connections(self) -> "Connections":
        from fairtrial.clients.connections import Connections  # It loads aiohttp.

        return Connections(self._timeout)


def _with_path(fault: Exception, response: Response, url: str) -> Exception:
    """Add the URL's path to a 404, since a missing `/v1` looks the same as an unknown model."""
    if response.status == 404 and isinstance(fault, AccessDenied):
        return AccessDenied(f"{fault}, whose path was {urlsplit(url).path}")
    return fault
