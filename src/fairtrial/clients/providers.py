"""From a model's name to its provider, address and key."""

import difflib
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlsplit

from fairtrial.clients.settings import ModelSettings
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.secrets import keep_secret


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    wire: str
    """A module of `fairtrial.clients.wire`."""
    base_url: str = ""
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    key_header: str = "authorization"
    prices: str | None = None
    """Its id in the price table."""


_OPENAI = Provider(
    "openai",
    "openai_chat",
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    prices="openai",
)
_AZURE = Provider(
    "azure",
    "openai_chat",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    key_header="api-key",
    prices="azure",
)
_GEMINI = Provider(
    "gemini",
    "gemini",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    key_header="x-goog-api-key",
    prices="google",
)
PROVIDERS = {
    "openai": _OPENAI,
    "openai-responses": replace(_OPENAI, wire="openai_responses"),
    "azure": _AZURE,
    "azure-responses": replace(_AZURE, wire="openai_responses"),
    "anthropic": Provider(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        prices="anthropic",
    ),
    "gemini": _GEMINI,
    "google": _GEMINI,
    "vertex": Provider("vertex", "gemini", prices="google"),
    "ollama": Provider(
        "ollama", "ollama", "http://127.0.0.1:11434", "OLLAMA_HOST", ("OLLAMA_API_KEY",)
    ),
    "openrouter": Provider(
        "openrouter",
        "openai_chat",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        prices="openrouter",
    ),
    "zai": Provider(
        "zai",
        "openai_chat",
        "https://api.z.ai/api/paas/v4",
        "ZAI_BASE_URL",
        ("ZAI_API_KEY",),
        prices="zai",
    ),
    "gateway": Provider("gateway", ""),
}
_VENDORS_NAMES = {
    "openai": re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|o\d(-|$)|text-embedding-(3|ada))"),
    "anthropic": re.compile(r"claude-"),
    "gemini": re.compile(r"gemini-"),
}
_ROUTE_AT_END = re.compile(r"/(chat/completions|responses|messages|embeddings|api/chat)$")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Everything needed to reach one model."""

    provider: str
    model: str
    wire: str
    base_url: str
    prices: str | None
    vendors_own: bool = True
    """False for some other model on a server that merely speaks the vendor's format."""
    query: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    authorize: Callable[[], Awaitable[Mapping[str, str]]] | None = None

    def url(self, path: str) -> str:
        return f"{self.base_url}{path}?{self.query}" if self.query else self.base_url + path


def split_name(settings: ModelSettings) -> tuple[Provider, str]:
    """The provider, and its own name for the model."""
    written = settings.model.strip()
    prefix, *rest = re.split(r"[/:]", written, maxsplit=1)
    if provider := PROVIDERS.get(prefix.lower()):
        if not any(rest):
            raise InputError(f'"{written}" names no model. Write {prefix}/MODEL')
        return provider, rest[0]
    for vendor, names in _VENDORS_NAMES.items():
        if names.match(written):
            return PROVIDERS[vendor], written
    # A server of one's own may have any name for a model, `meta-llama/...` or `llama3:8b` too.
    misspelt = rest and difflib.get_close_matches(prefix, PROVIDERS, cutoff=0.85)
    if (settings.base_url and not misspelt) or (variable(_OPENAI.url_variable) and not rest):
        return _OPENAI, written
    suggestion = did_you_mean(prefix, PROVIDERS) if rest else ""
    raise InputError(
        f'no provider is known for the model "{written}".{suggestion} Write PROVIDER/MODEL with '
        f"one of {', '.join(PROVIDERS)}; for an OpenAI-compatible server, openai/{written} "
        "and its `base_url`"
    )


def find_endpoint(settings: ModelSettings, api_key: str | None = None) -> Endpoint:
    """Reads only the environment. Raises `InputError` for whatever is missing or malformed."""
    provider, model = split_name(settings)
    key, key_source = _find_key(provider, settings, api_key)
    headers = {}
    if key and (provider.key_header == "authorization" or key_source.endswith("_AD_TOKEN")):
        headers["authorization"] = f"Bearer {key}"
    elif key:
        headers[provider.key_header] = key

    if provider.name == "vertex":
        from fairtrial.clients.vertex import vertex_endpoint

        return vertex_endpoint(model, settings.base_url, headers)

    base_url, query = _find_base_url(provider, model, settings.base_url)
    host = urlsplit(base_url).hostname or ""
    at_vendor = host == urlsplit(provider.base_url).hostname or provider.name == "azure"
    if at_vendor and not key and provider.name != "ollama":
        raise InputError(
            f"{settings.model} needs a key. Set {' or '.join(provider.key_variables)}, "
            "or name another variable with `api_key_env`"
        )
    if provider.name == "openai":
        owners = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
        headers |= {header: variable(name) for header, name in owners.items() if variable(name)}
    if provider.name == "anthropic" and not at_vendor and key:
        headers["x-api-key"] = key  # Other servers of this format may read only the older header.

    names = _VENDORS_NAMES.get(provider.name)
    vendors_own = at_vendor or names is None or bool(names.match(model))
    prices = provider.prices if vendors_own else None
    return Endpoint(
        provider.name, model, provider.wire, base_url, prices, vendors_own, query, headers
    )


def variable(*names: str) -> str:
    """The first of these variables that is set and not blank, or nothing."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def split_base_url(written: str, source: str) -> tuple[str, str]:
    """The address without its last slash or a route that was pasted with it, and its query."""
    try:
        parts = urlsplit(written.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"{source} is not a web address. Write one like http://localhost:8000/v1")
    if parts.username or parts.password:
        raise InputError(f"{source} holds a password. Take it out, and use `api_key_env`")
    path = _ROUTE_AT_END.sub("", parts.path.rstrip("/"))
    return f"{parts.scheme}://{parts.netloc}{path}", parts.query


def _find_key(provider: Provider, settings: ModelSettings, given: str | None) -> tuple[str, str]:
    """The key, which may be empty, and where it came from."""
    named = settings.api_key_env
    if given is not None:
        key, source = given, "`api_key`"
    elif named is None:
        source = next((name for name in provider.key_variables if variable(name)), "")
        key = variable(source)
    elif key := variable(named):
        source = named
    elif re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", named):
        raise InputError(f"the variable {named} is not set. Set it to the key for {settings.model}")
    else:  # Probably the key itself, so it is not repeated.
        raise InputError("`api_key_env` names no variable that is set. Give a name, not the key")

    key = keep_secret(key.strip())
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(
            f"the key in {source} holds a space, a line break or a character outside ASCII. "
            "Copy it again"
        )
    return key, source


def _find_base_url(provider: Provider, model: str, given: str | None) -> tuple[str, str]:
    source = "`base_url`" if given else provider.url_variable
    written = given or variable(provider.url_variable) or provider.base_url
    if not written:
        raise InputError(f"{provider.name}/{model} needs an address. Set {source} or `base_url`")
    if provider.name == "ollama" and "://" not in written:
        host, slash, path = written.partition("/")
        port = "" if re.search(r":\d+$", host) else ":11434"
        written = f"http://{'127.0.0.1' if host.startswith(':') else ''}{host}{port}{slash}{path}"
    url, query = split_base_url(written, source)

    if provider.name in ("anthropic", "ollama"):  # Their routes begin above a `/v1`.
        url = url.removesuffix("/v1")
    elif provider.name == "gemini" and not re.search(r"/v\d\w*$", url):
        url += f"/{variable('GOOGLE_GENAI_API_VERSION') or 'v1'}"
    elif provider.name == "azure" and "/openai/" not in url:
        url = url.removesuffix("/openai")
        if not query and (version := variable("OPENAI_API_VERSION")):
            query = f"api-version={quote(version)}"
        if not query:
            url += "/openai/v1"
        elif provider.wire == "openai_responses":
            url += "/openai"
        else:
            url += f"/openai/deployments/{quote(model, safe='')}"
    return url, query
