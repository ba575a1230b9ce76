"""Get and refresh a token from Google's default credentials."""

import importlib.util
import threading
from typing import Any

from fairtrial.clients.retries import RetryableError
from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import AccessDenied
from fairtrial.core.secrets import register_secret

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def has_google_auth() -> bool:
    return all(map(importlib.util.find_spec, ("google", "google.auth", "requests")))


class DefaultCredentials:
    def __init__(self) -> None:
        self._credentials: Any = None
        self._refreshing = threading.Lock()

    async def headers(self) -> dict[str, str]:
        if not (self._credentials and self._credentials.valid):
            await in_thread(self._refresh)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)  # With the token goes the project that is billed.
        return headers

    def _refresh(self) -> None:
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        with self._refreshing:
            try:
                if self._credentials is None:
                    self._credentials, _ = google.auth.default(scopes=[_SCOPE])
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
            except GoogleAuthError as error:
                if isinstance(error, TransportError) or error.retryable:
                    raise RetryableError(f"Google gave no token ({error})") from None
                raise AccessDenied(
                    f"Google gave no token ({error}). Run: gcloud auth application-default login"
                ) from None
            register_secret(self._credentials.token)
