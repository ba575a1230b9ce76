"""Apps on the real SDKs and frameworks give the calls that the provider counted, trial by trial."""

import pytest

from tests.support.orders import APPS, check_against_the_provider, load_apps, point_sdks_at
from tests.support.provider import Provider

# The apps' async clients are made once, and so need one loop.
pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.usefixtures("project")]

SDK_APPS = [
    *("openai_chat", "openai_chat_streamed", "openai_responses", "openai_responses_streamed"),
    *("anthropic_messages", "anthropic_streamed", "gemini", "gemini_async", "gemini_streamed"),
    *("ollama_chat", "ollama_streamed"),
]
QUICK = ("openai_chat", "anthropic_streamed", "gemini_async", "ollama_streamed")
FRAMEWORK_APPS = [
    *("pydantic_openai", "pydantic_anthropic_streamed", "openai_agents", "openai_agents_streamed"),
    *("langgraph_openai", "langgraph_anthropic_streamed"),
]


@pytest.fixture(scope="module")
def vendor():
    with Provider() as provider, pytest.MonkeyPatch.context() as monkeypatch:
        point_sdks_at(provider, monkeypatch)
        yield provider


@pytest.fixture(scope="module")
def sdks(vendor):
    return load_apps("sdks.py")


@pytest.fixture(scope="module")
def frameworks(vendor):
    return load_apps("frameworks.py")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SDK_APPS],
)
async def test_an_app_on_a_vendors_sdk(vendor, sdks, name):
    trials = await check_against_the_provider(vendor, sdks[name])
    call = trials[0].trace.model_calls[0]
    assert (call.first_token_ms is not None) == name.endswith("streamed")
    settings = {"openai_chat": {"seed": 7}, "anthropic": {"max_tokens": 200}}
    assert call.params == next((settings[each] for each in settings if name.startswith(each)), {})


@pytest.mark.slow
@pytest.mark.parametrize("name", FRAMEWORK_APPS)
async def test_an_app_on_a_framework(vendor, frameworks, name):
    await check_against_the_provider(vendor, frameworks[name])


@pytest.mark.slow
async def test_calls_are_captured_on_a_worker(vendor):
    target = {"function": f"{APPS / 'sdks.py'}:openai_chat"}
    await check_against_the_provider(vendor, target, workers=1)
