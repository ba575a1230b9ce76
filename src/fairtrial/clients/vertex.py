"""Claude and Gemini on Vertex AI: their addresses, and Google's short-lived tokens."""

import importlib.util
import re
import threading
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from fairtrial.clients.providers import (
    Endpoint,
    google_api_version,
    is_vendors_host,
    is_within,
    split_base_url,
    variable,
    withheld_key_advice,
)
from fairtrial.clients.retries import PassingFault
from fairtrial.core.errors import AccessDenied, InputError, missing_extra
from fairtrial.core.secrets import keep_secret
from fairtrial.core.threads import in_thread

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_HOSTS = r"([a-z0-9-]+-)?aiplatform(\.[a-z]+\.rep)?\.googleapis\.com"


def vertex_endpoint(model: str, base_url: str | None, token: str) -> Endpoint:
    """Find a Vertex model's address. With no `token`, Google's default credentials are used.

    Those go only to Google, or to where the address variable points.
    """
    projects, locations = ["GOOGLE_CLOUD_PROJECT"], ["GOOGLE_CLOUD_LOCATION"]
    if model.startswith("claude"):
        wire, publisher, version = "anthropic", "anthropic", "v1"
        url_variable = "ANTHROPIC_VERTEX_BASE_URL"
        projects.insert(0, "ANTHROPIC_VERTEX_PROJECT_ID")
        locations.insert(0, "CLOUD_ML_REGION")
    else:
        wire, publisher, version = "gemini", "google", google_api_version("v1beta1", "v1beta1")
        url_variable = "GOOGLE_VERTEX_BASE_URL"

    project, location = variable(*projects), variable(*locations) or "global"
    if not project:
        raise InputError(f"vertex/{model} needs a project. Set {' or '.join(projects)}")
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise InputError(f'"{location}" is not a Vertex location. Give one such as us-east5')

    written = base_url or variable(url_variable) or f"https://{_host(location)}"
    url, query = split_base_url(written, "`base_url`" if base_url else url_variable)
    usual = variable(url_variable).rstrip("/")
    trusted = not base_url or is_vendors_host(url, _HOSTS) or bool(usual and is_within(url, usual))
    if not re.search(r"/v\d\w*$", url):
        url += f"/{version}"
    url += f"/projects/{quote(project, safe=':')}/locations/{location}/publishers/{publisher}"

    endpoint = Endpoint("vertex", model, wire, url, "google", query=query)
    if token:
        return replace(endpoint, headers={"authorization": f"Bearer {token}"})
    if not trusted:
        return replace(endpoint, key_advice=withheld_key_advice("your Google login"))
    if not _has_google_auth():
        raise missing_extra("Vertex AI", "vertex")
    return replace(endpoint, authorize=_DefaultCredentials().headers)


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"


def _has_google_auth() -> bool:
    return all(map(importlib.util.find_spec, ("google", "google.auth", "requests")))


class _DefaultCredentials:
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
                    raise PassingFault(f"Google gave no token ({error})") from None
                raise AccessDenied(
                    f"Google gave no token ({error}). Run: gcloud auth application-default login"
                ) from None
            keep_secret(self._credentials.token)
