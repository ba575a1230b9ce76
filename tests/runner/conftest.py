import pytest

from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider(retry_after=0) as running:
        yield running


@pytest.fixture
def model(provider):
    """A target's settings: it adds two numbers, and a reply costs $1."""
    price = {"input": 0, "output": 1_000_000}
    return {"model": "openai/mock", "base_url": provider.url, "price": price, "max_retries": 1}
