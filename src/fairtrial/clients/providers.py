"""Find a model's provider, address and key from its name."""

import difflib
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote, urlsplit

from fairtrial.clients.google_login import DefaultCredentials, has_google_auth
from fairtrial.clients.settings import ModelSettings
from fairtrial.core.errors import InputError, did_you_mean, missing_extra
from fairtrial.core.secrets import register_secret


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
    hosts: str = ""
    """A pattern for the hosts that the vendor itself runs."""
    prefers_responses: bool = False
    """At the vendor's own hosts, the Responses API is used where it can take the request."""


_OPENAI = Provider(
    "openai",
    "openai_chat",
    "https://api.openai.com/v1",
    "OPENAI_BASE_URL",
    ("OPENAI_API_KEY",),
    prices="openai",
    hosts=r"([a-z]+\.)?api\.openai\.com",
)
_AZURE = Provider(
    "azure",
    "openai_chat",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    key_header="api-key",
    prices="azure",
    hosts=r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
    r"|[\w-]+\.api\.cognitive\.microsoft\.com",
)
_GEMINI = Provider(
    "gemini",
    "gemini",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    key_header="x-goog-api-key",
    prices="google",
    hosts=r"generativelanguage\.googleapis\.com",
)
PROVIDERS = {
    "openai": replace(_OPENAI, prefers_responses=True),
    "openai-chat": _OPENAI,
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
        hosts=r"api\.anthropic\.com",
    ),
    "gemini": _GEMINI,
    "google": _GEMINI,
    "vertex": Provider("vertex", "gemini", prices="google"),
    "ollama": Provider(
        "ollama",
        "ollama",
        "http://127.0.0.1:11434",
        "OLLAMA_HOST",
        ("OLLAMA_API_KEY",),
        hosts=r"ollama\.com",
    ),
    "openrouter": Provider(
        "openrouter",
        "openai_chat",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_BASE_URL",
        ("OPENROUTER_API_KEY",),
        prices="openrouter",
        hosts=r"([a-z]+\.)?openrouter\.ai",
    ),
    "zai": Provider(
        "zai",
        "openai_chat",
        "https://api.z.ai/api/paas/v4",
        "ZAI_BASE_URL",
        ("ZAI_API_KEY",),
        prices="zai",
        hosts=r"api\.z\.ai",
    ),
    "gateway": Provider("gateway", ""),
}
_VENDORS_NAMES = {
    "openai": re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|o\d(-|$)|text-embedding-(3|ada))"),
    "anthropic": re.compile(r"claude-"),
    "gemini": re.compile(r"gemini-"),
}
_VERSION_AT_END = re.compile(r"/v\d\w*$")
_ROUTE_AT_END = re.compile(r"/(chat/completions|responses|messages|embeddings|api/chat)$")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Everything needed to reach one model."""

    provider: str
    model: str
    wire: str
    """The format that the model's name asks for. It is part of the model's fingerprint."""
    base_url: str
    prices: str | None
    vendors_own: bool = True
    """False for some other model on a server that merely speaks the vendor's format."""
    query: str = ""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    authorize: Callable[[], Awaitable[Mapping[str, str]]] | None = None
    key_advice: str = ""
    """What to tell the user when access is refused, if no key was sent."""
    prefers_responses: bool = False

    def url(self, path: str) -> str:
        return f"{self.base_url}{path}?{self.query}" if self.query else self.base_url + path


def split_name(settings: ModelSettings) -> tuple[Provider, str]:
    """Return the provider, and the provider's own name for the model."""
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
        return PROVIDERS["openai"], written
    suggestion = did_you_mean(prefix, PROVIDERS) if rest else ""
    raise InputError(
        f'no provider is known for the model "{written}".{suggestion} Write PROVIDER/MODEL with '
        f"one of {', '.join(PROVIDERS)}; for an OpenAI-compatible server, openai/{written} "
        "and its `base_url`"
    )


def find_endpoint(settings: ModelSettings, api_key: str | None = None) -> Endpoint:
    """Find a model's address and key in its settings and the environment.

    The vendor's own key goes only to the vendor, or to where the vendor's address variable points.
    Any other `base_url` gets `api_key` or the key that `api_key_env` names, or none.
    Raises `InputError` for whatever is missing or malformed.
    """
    provider, model = split_name(settings)
    key, key_source = _given_key(settings, api_key)
    if provider.name == "vertex":
        return vertex_endpoint(model, settings.base_url, key)

    base_url, query = _find_base_url(provider, model, settings.base_url)
    at_vendor = is_vendors_host(base_url, provider.hosts)
    trusted = not settings.base_url or at_vendor or _is_usual_address(provider, base_url)
    if trusted and not key_source:
        key_source = next((name for name in provider.key_variables if variable(name)), "")
        key = _checked_key(variable(key_source), key_source)
    if not key and (at_vendor or (trusted and provider.name == "azure")):
        raise InputError(
            f"{settings.model} needs a key. Set {' or '.join(provider.key_variables)}, "
            "or name another variable with `api_key_env`"
        )

    headers = {}
    if key and (provider.key_header == "authorization" or key_source.endswith("_AD_TOKEN")):
        headers["authorization"] = f"Bearer {key}"
    elif key:
        headers[provider.key_header] = key
    if provider.name == "openai" and (trusted or key_source in provider.key_variables):
        owners = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
        headers |= {header: variable(name) for header, name in owners.items() if variable(name)}
    if provider.name == "anthropic" and not at_vendor and key:
        headers["x-api-key"] = key  # Other servers of this format may read only the older header.

    key_advice = ""
    if not key:
        usual = provider.key_variables[0]
        key_advice = f"No key was sent. Set {usual}" if trusted else withheld_key_advice(usual)
    names = _VENDORS_NAMES.get(provider.name)
    vendors_own = at_vendor or names is None or bool(names.match(model))
    return Endpoint(
        provider.name,
        model,
        provider.wire,
        base_url,
        provider.prices if vendors_own else None,
        vendors_own,
        query,
        headers,
        key_advice=key_advice,
        prefers_responses=at_vendor and provider.prefers_responses,
    )


def is_vendors_host(url: str, hosts: str) -> bool:
    """Return whether the address is encrypted, and its host matches the pattern `hosts`."""
    return re.match(rf"https://({hosts})(:443)?(/|$)", url, re.I) is not None


def is_within(url: str, root: str) -> bool:
    """Return whether the address is `root` or lies under it, whichever API version each names.

    The host alone is not enough, since a hosted gateway tells its customers apart by path.
    """
    root = _VERSION_AT_END.sub("", root)
    return f"{url}/".startswith(f"{root}/") and ".." not in unquote(url)


def withheld_key_advice(credential: str) -> str:
    return (
        f"No key was sent: {credential} does not go to a `base_url`. "
        "Name the variable that holds this server's key in `api_key_env`"
    )


def google_api_version(beta: str, default: str) -> str:
    """Return the version in GOOGLE_GENAI_API_VERSION, where `beta` stands for the API's own."""
    named = variable("GOOGLE_GENAI_API_VERSION")
    return beta if named == "beta" else named or default


def variable(*names: str) -> str:
    """Return the first of these environment variables that is not blank, or an empty text."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def split_base_url(written: str, source: str) -> tuple[str, str]:
    """Return the address, without a last slash or a pasted route, and the query apart."""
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


def _given_key(settings: ModelSettings, given: str | None) -> tuple[str, str]:
    """Return the key that the user gave for this very model, and its source; or two blanks."""
    named = settings.api_key_env
    if given is not None:
        return _checked_key(given, "`api_key`"), "`api_key`"
    if named is None:
        return "", ""
    if key := variable(named):
        return _checked_key(key, named), named
    if re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", named):
        raise InputError(f"the variable {named} is not set. Set it to the key for {settings.model}")
    # Probably the key itself, so it is not repeated.
    raise InputError("`api_key_env` names no variable that is set. Give a name, not the key")


def _checked_key(key: str, source: str) -> str:
    key = register_secret(key.strip())
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(
            f"the key in {source} holds a space, a line break or a character outside ASCII. "
            "Copy it again"
        )
    return key


def _is_usual_address(provider: Provider, url: str) -> bool:
    """Return whether calls would go to this address even without a `base_url`."""
    try:
        usual, _ = _find_root(provider, variable(provider.url_variable) or provider.base_url, "")
    except InputError:
        return False
    return is_within(url, usual)


def _find_root(provider: Provider, written: str, source: str) -> tuple[str, str]:
    if provider.name == "ollama" and "://" not in written:
        host, slash, path = written.partition("/")
        port = "" if re.search(r":\d+$", host) else ":11434"
        written = f"http://{'127.0.0.1' if host.startswith(':') else ''}{host}{port}{slash}{path}"
    return split_base_url(written, source)


def _find_base_url(provider: Provider, model: str, given: str | None) -> tuple[str, str]:
    source = "`base_url`" if given else provider.url_variable
    written = given or variable(provider.url_variable) or provider.base_url
    if not written:
        raise InputError(f"{provider.name}/{model} needs an address. Set {source} or `base_url`")
    url, query = _find_root(provider, written, source)

    if provider.name in ("anthropic", "ollama"):  # Their routes begin above a `/v1`.
        url = url.removesuffix("/v1")
    elif provider.name == "gemini" and not _VERSION_AT_END.search(url):
        default = "v1beta" if model.endswith("-latest") else "v1"  # Only v1beta has the aliases.
        url += f"/{google_api_version('v1beta', default)}"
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
    if not has_google_auth():
        raise missing_extra("Vertex AI", "vertex")
    return replace(endpoint, authorize=DefaultCredentials().headers)


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"
