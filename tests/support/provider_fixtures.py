"""What the tests of model clients share."""

import os
import re

import pytest

from fairtrial.clients import retries
from fairtrial.clients.chat import ChatMessage, Request
from fairtrial.clients.models import ModelClient
from fairtrial.clients.settings import ModelSettings
from tests.support.provider import Provider

_VENDORS_VARIABLE = re.compile(
    r"(OPENAI|AZURE|ANTHROPIC|GOOGLE|GEMINI|CLOUD_ML|OLLAMA|OPENROUTER|ZAI)_.*|.*_PROXY", re.I
)


def forget_vendors(monkeypatch):
    for name in filter(_VENDORS_VARIABLE.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture
def provider(monkeypatch):
    """A running provider, no vendor's or proxy's variables, and waits of a millisecond."""
    forget_vendors(monkeypatch)
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    with Provider(retry_after=0.01) as running:
        yield running


def client_of(provider, model="openai/mock", *, api_key=None, concurrency=32, **settings):
    settings = ModelSettings(model=model, **{"base_url": provider.url, **settings})
    return ModelClient(settings, api_key=api_key, concurrency=concurrency)


def question(text="1 + 2", **rest):
    return Request([ChatMessage("user", text)], **rest)
