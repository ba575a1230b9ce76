"""A vendor's key goes to the vendor, or to where the vendor's own variable points."""

import pytest

from fairtrial.clients.embedders import open_embedder
from fairtrial.clients.providers import find_endpoint
from fairtrial.clients.settings import EmbedderSettings, ModelSettings
from fairtrial.core.errors import AccessDenied
from tests.support.cli import fairtrial, write
from tests.support.provider import Provider, Raw
from tests.support.provider_fixtures import client_of, question

KEY = "the-vendors-key-0123456789"
VARIABLES = {
    "openai/m": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "openai-responses/m": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic/m": ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
    "gemini/m": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    "azure/m": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "ollama/m": ("OLLAMA_API_KEY", "OLLAMA_HOST"),
    "openrouter/m": ("OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"),
    "zai/m": ("ZAI_API_KEY", "ZAI_BASE_URL"),
}


def got_the_key(provider):
    return [KEY in str(request.headers) for request in provider.requests]


@pytest.mark.parametrize("model", VARIABLES)
async def test_a_base_url_gets_the_key_only_by_name_or_by_the_vendors_variable(
    provider, monkeypatch, model
):
    key, address = VARIABLES[model]
    monkeypatch.setenv(key, KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    await client_of(provider, model).chat(question())
    monkeypatch.delenv("OPENAI_ORG_ID")
    await client_of(provider, model, api_key_env=key).chat(question())
    monkeypatch.setenv(address, provider.url)
    await client_of(provider, model, base_url=None).chat(question())
    await client_of(provider, model).chat(question())
    assert got_the_key(provider) == [False, True, True, True]


@pytest.mark.parametrize(
    ("model", "base_url", "is_sent"),
    [
        ("openai/m", "https://api.openai.com/v1", True),
        ("openai/m", "https://eu.api.openai.com/v1", True),
        ("openai/m", "http://api.openai.com/v1", False),
        ("openai/m", "https://api.openai.com.example/v1", False),
        ("openai/m", "https://api.anthropic.com/v1", False),
        ("openai/m", "https://gateway.example/ours/openai/v1/", True),
        ("openai/m", "https://gateway.example/theirs/openai/v1", False),
        ("openai/m", "https://gateway.example/ours/openai-too/v1", False),
        ("openai/m", "https://gateway.example/ours/openai/../../theirs", False),
        ("openai/m", "https://gateway.example/ours/openai/%2e%2e/%2e%2e/theirs", False),
        ("azure/m", "https://acme.openai.azure.com", True),
        ("azure/m", "https://acme.azure-api.net", False),
        ("zai/m", "https://api.z.ai/api/coding/paas/v4", True),
        ("ollama/m", "https://ollama.com", True),
    ],
)
def test_an_address_that_only_looks_like_the_vendors_gets_no_key(
    provider, monkeypatch, model, base_url, is_sent
):
    """Only the headers are worked out: nothing is sent."""
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/ours/openai/v1")
    monkeypatch.setenv(VARIABLES[model][0], KEY)
    found = find_endpoint(ModelSettings(model=model, base_url=base_url))
    assert (KEY in str(found.headers)) is is_sent


@pytest.mark.parametrize("model", ["vertex/gemini-x", "vertex/claude-x"])
async def test_googles_login_is_not_looked_up_for_a_base_url(provider, monkeypatch, model):
    import google.auth

    monkeypatch.setattr(google.auth, "default", lambda scopes: pytest.fail("it was looked up"))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    provider.faults = {"unauthorized": 1}
    with pytest.raises(AccessDenied, match=r"your Google login does not go.*`api_key_env`"):
        await client_of(provider, model).chat(question())
    assert "authorization" not in provider.requests[0].headers


async def test_a_refusal_says_that_the_key_was_withheld(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.faults = {"unauthorized": 1}
    advice = r"No key was sent: OPENAI_API_KEY does not go to a `base_url`.*`api_key_env`"
    embedder = open_embedder(EmbedderSettings(model="openai/m", base_url=provider.url))
    with pytest.raises(AccessDenied, match=advice):
        await client_of(provider).chat(question())
    with pytest.raises(AccessDenied, match=advice):
        await embedder.embed_one("Hi")
    assert got_the_key(provider) == [False, False]


@pytest.mark.parametrize("status", [301, 307, 308])
async def test_a_redirect_does_not_carry_the_key_elsewhere(provider, status):
    with Provider() as elsewhere:
        provider.reply = Raw(status, headers={"Location": f"{elsewhere.url}/chat/completions"})
        with pytest.raises(AccessDenied, match="redirected"):
            await client_of(provider, api_key=KEY).chat(question())
    assert elsewhere.requests == []


def test_no_model_of_a_suite_sends_the_key_to_its_base_url(provider, project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    suite = """
        cases: [{goal: Greet it, reference: Hello}]
        target:
          {model: openai/target, base_url: URL,
           user: {model: openai/user, base_url: URL, max_turns: 1}}
        judge: {model: openai/judge, base_url: URL}
        metrics: [correctness]
    """
    write(project, {"suite.yaml": suite.replace("URL", f'"{provider.url}"')})
    provider.reply = "Hello"
    fairtrial("run", "suite.yaml")
    assert {request.body["model"] for request in provider.requests} == {"target", "user", "judge"}
    assert not any(got_the_key(provider))
