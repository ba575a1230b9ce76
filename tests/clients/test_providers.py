"""Names, addresses and keys. Nothing here sends a request to a vendor."""

import pytest

from fairtrial.clients.models import ModelClient
from fairtrial.clients.providers import find_endpoint
from fairtrial.clients.settings import ModelSettings
from fairtrial.core.errors import AccessDenied, InputError
from fairtrial.core.secrets import redact
from tests.support.provider_fixtures import client_of, question

pytestmark = pytest.mark.usefixtures("provider")


def endpoint(model, key="k", **settings):
    return find_endpoint(ModelSettings(model=model, **settings), key)


@pytest.mark.parametrize(
    ("written", "vendor", "name", "url"),
    [
        ("gpt-5", "openai", "gpt-5", "https://api.openai.com/v1"),
        ("o3-mini", "openai", "o3-mini", "https://api.openai.com/v1"),
        ("ft:gpt-4o:acme::1", "openai", "ft:gpt-4o:acme::1", "https://api.openai.com/v1"),
        ("openai-responses/gpt-5", "openai", "gpt-5", "https://api.openai.com/v1"),
        ("claude-sonnet-4-6", "anthropic", "claude-sonnet-4-6", "https://api.anthropic.com"),
        ("Anthropic:claude-x", "anthropic", "claude-x", "https://api.anthropic.com"),
        ("gemini-3", "gemini", "gemini-3", "https://generativelanguage.googleapis.com/v1"),
        ("google/gemma", "gemini", "gemma", "https://generativelanguage.googleapis.com/v1"),
        ("ollama:llama3:8b", "ollama", "llama3:8b", "http://127.0.0.1:11434"),
        ("openrouter/a/b:free", "openrouter", "a/b:free", "https://openrouter.ai/api/v1"),
        ("zai/glm-5", "zai", "glm-5", "https://api.z.ai/api/paas/v4"),
    ],
)
def test_a_name_finds_its_provider(written, vendor, name, url):
    found = endpoint(written)
    assert (found.provider, found.model, found.base_url) == (vendor, name, url)


@pytest.mark.parametrize("name", ["llama3:8b", "meta-llama/Llama-3.1-8B", "gpt-oss-20b"])
def test_any_other_name_with_a_base_url_is_openai_compatible_and_needs_no_key(name):
    found = endpoint(name, key=None, base_url="http://localhost:8000/v1/")
    assert (found.wire, found.model, found.headers) == ("openai_chat", name, {})
    assert found.url("/chat/completions") == "http://localhost:8000/v1/chat/completions"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "antropic/claude-x"}, 'Did you mean "anthropic"'),
        ({"model": "opnai/x", "base_url": "http://localhost"}, 'Did you mean "openai"'),
        ({"model": "llama3"}, "openai/llama3 and its `base_url`"),
        ({"model": "openai/"}, "names no model"),
        ({"model": "gpt-5"}, "Set OPENAI_API_KEY"),
        ({"model": "gpt-5", "base_url": "https://api.openai.com/v1"}, "Set OPENAI_API_KEY"),
        ({"model": "gemini-3"}, "Set GOOGLE_API_KEY or GEMINI_API_KEY"),
        ({"model": "azure/x"}, "Set AZURE_OPENAI_ENDPOINT"),
        ({"model": "vertex/gemini-3"}, "Set GOOGLE_CLOUD_PROJECT"),
        ({"model": "ollama/x", "api_key_env": "NO_SUCH_KEY"}, "NO_SUCH_KEY is not set"),
        ({"model": "ollama/x", "api_key_env": "sk-abc123"}, "^`api_key_env` names no variable"),
        ({"model": "x", "base_url": "localhost:8000"}, "not a web address"),
        ({"model": "x", "base_url": "http://localhost:port"}, "not a web address"),
        ({"model": "x", "base_url": "http://me:pw@localhost"}, "holds a password"),
        ({"model": "ollama/x", "params": {"stream": True}}, '"stream" cannot be sent'),
        ({"model": "claude-x", "base_url": "http://localhost", "params": {"seed": 1}}, '"seed"'),
    ],
)
def test_a_mistake_is_named_before_any_call(settings, message):
    with pytest.raises(InputError, match=message):
        ModelClient(ModelSettings(**settings))


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("box", "http://box:11434"),
        ("box:1234", "http://box:1234"),
        (":1234", "http://127.0.0.1:1234"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box/ollama/", "https://box/ollama"),
    ],
)
def test_ollama_host_may_lack_a_scheme_or_a_port(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert endpoint("ollama/x").base_url == url


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform.googleapis.com"),
        ("eu", "aiplatform.eu.rep.googleapis.com"),
        ("us-east5", "us-east5-aiplatform.googleapis.com"),
    ],
)
def test_a_vertex_location_chooses_the_host(monkeypatch, location, host):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    expected = f"https://{host}/v1/projects/p/locations/{location}/publishers/anthropic"
    assert endpoint("vertex/claude-x").base_url == expected


async def test_the_vendors_variables_are_honoured_and_a_key_is_trimmed(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/chat/completions")
    monkeypatch.setenv("OPENAI_API_KEY", " sk-with-a-newline-after\r\n")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    await ModelClient(ModelSettings(model="openai/m")).chat(question())
    (sent,) = provider.requests
    assert sent.path == "/v1/chat/completions"
    assert sent.headers["authorization"] == "Bearer sk-with-a-newline-after"
    assert sent.headers["openai-organization"] == "org-1"
    assert redact("sk-with-a-newline-after") == "[redacted]"


@pytest.mark.parametrize("key", ["sk-half\nother-half", "Bearer sk-abc", "sk-abc\u200b"])
def test_a_damaged_key_is_refused_without_being_repeated(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(InputError, match="the key in OPENAI_API_KEY") as raised:
        endpoint("gpt-5", key=None)
    assert "sk-" not in str(raised.value)


def test_the_fingerprint_follows_what_decides_the_replies(provider):
    usual = client_of(provider, "gpt-5").fingerprint
    assert client_of(provider, "openai:gpt-5", api_key="k", timeout=1).fingerprint == usual
    others = [
        client_of(provider, "gpt-4o"),
        client_of(provider, "openai-responses/gpt-5"),
        client_of(provider, "gpt-5", params={"temperature": 0}),
        client_of(provider, "gpt-5", base_url="http://localhost:1"),
    ]
    assert len({usual, *(client.fingerprint for client in others)}) == 5


async def test_googles_token_is_renewed_when_it_lapses(provider, monkeypatch):
    import google.auth.credentials
    from google.auth.exceptions import RefreshError

    class Counted(google.auth.credentials.Credentials):
        renewals = 0

        def refresh(self, request):
            self.renewals += 1
            if self.renewals == 3:
                raise RefreshError("revoked")
            self.token = f"token-{self.renewals}"

    credentials = Counted()
    monkeypatch.setattr(google.auth, "default", lambda scopes: (credentials, "p"))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", provider.root)
    client = client_of(provider, "vertex/gemini-3")
    for lapses in (False, True, True):
        await client.chat(question())
        credentials.token = None if lapses else credentials.token
    with pytest.raises(AccessDenied, match="gcloud auth"):
        await client.chat(question())
    sent = [request.headers["authorization"] for request in provider.requests]
    assert sent == ["Bearer token-1", "Bearer token-1", "Bearer token-2"]


@pytest.mark.parametrize(
    ("model", "in_the_first_release"),
    [
        ("openai/gpt-6.1-sol", "d7a5edee30efec5b"),
        ("openai-chat/gpt-6.1-sol", "d7a5edee30efec5b"),
        ("anthropic/claude-haiku-4-5", "c3f6e1e23c09025c"),
        ("gemini/gemini-3.8-flash", "ba0225c410d44824"),
    ],
)
def test_old_runs_and_cached_replies_keep_their_model(model, in_the_first_release):
    settings = ModelSettings(model=model, params={"temperature": 0})
    assert ModelClient(settings, api_key="k").fingerprint == in_the_first_release


@pytest.mark.parametrize(
    ("vertex", "version", "wanted"),
    [
        (False, "", "v1"),
        (False, "beta", "v1beta"),
        (True, "", "v1beta1"),
        (True, "beta", "v1beta1"),
        *((vertex, name, name) for vertex in (False, True) for name in ("v1", "v1alpha")),
    ],
)
def test_googles_api_version_is_the_sdks(monkeypatch, vertex, version, wanted):
    from google import genai

    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", version)
    sdk = genai.Client(vertexai=vertex, api_key="k")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    ours = endpoint("vertex/gemini-x" if vertex else "gemini/gemini-x").base_url
    assert ours.split("/")[3] == wanted
    # The oldest google-auth that is supported brings an SDK from before this variable.
    if not genai.__version__.startswith("1."):
        assert wanted == sdk._api_client._http_options.api_version


def test_geminis_latest_names_are_under_v1beta_unless_a_version_is_named(monkeypatch):
    assert endpoint("gemini-flash-latest").base_url.endswith("/v1beta")
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", "v1alpha")
    assert endpoint("gemini-flash-latest").base_url.endswith("/v1alpha")
