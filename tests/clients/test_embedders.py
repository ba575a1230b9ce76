import math
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairtrial.clients.embedders import OllamaEmbedder, open_embedder
from fairtrial.clients.embeddings import pooled, split_text
from fairtrial.clients.faults import TooLong
from fairtrial.clients.settings import EmbedderSettings
from fairtrial.core.errors import InputError, Unavailable
from tests.support.gemini import gemini_sdk
from tests.support.provider import Fault, Raw
from tests.support.provider_replies import texts_in, vector_of

MODELS = ["openai/m", "gemini/m", "ollama/m"]


def embedder_of(provider, model="openai/m", **settings):
    return open_embedder(
        EmbedderSettings(model=model, base_url=provider.url, **settings), api_key="k"
    )


def texts_sent(request):
    return texts_in(request.body.get("input") or request.body["requests"])


def cosine(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


@pytest.mark.parametrize(("model", "requests"), list(zip(MODELS, [2, 3, 10], strict=True)))
async def test_texts_go_in_batches_once_each_and_come_back_in_order(provider, model, requests):
    texts = [f"text {number} of {number % 7}" for number in range(300)] * 2
    result = await embedder_of(provider, model).embed(texts)
    assert result.embeddings == [vector_of(text) for text in texts]
    assert provider.stats()["requests"] == requests
    assert result.usage.input_tokens == (None if model == "gemini/m" else 300 * 4)


async def test_requests_are_those_of_the_vendors_sdks(provider):
    import ollama
    import openai

    texts = ["a", "b"]
    for model in MODELS:
        await embedder_of(provider, model, dimensions=8).embed(texts)
    sdk = openai.OpenAI(api_key="k", base_url=provider.url)
    sdk.embeddings.create(model="m", input=texts, dimensions=8, encoding_format="float")
    sdk = gemini_sdk(provider, "k")
    sdk.models.embed_content(model="m", contents=texts, config={"output_dimensionality": 8})
    ollama.Client(provider.root).embed("m", texts, truncate=False, dimensions=8)

    del provider.requests[3].body["encoding_format"]  # The API's default, but not the SDK's.
    sent = [(request.path, request.body) for request in provider.requests]
    assert sent[:3] == sent[3:]


async def test_a_listed_model_is_priced(provider):
    embedder = embedder_of(provider, "text-embedding-3-small")  # $0.02 a million tokens.
    assert embedder.priced
    assert (await embedder.embed(["one two three"])).usage.cost_usd == pytest.approx(6e-8)


@pytest.mark.parametrize("model", MODELS)
async def test_the_end_of_a_long_text_counts_as_much_as_its_start(provider, model):
    text = "apple " * 4000 + "melon " * 4000
    vector = await embedder_of(provider, model).embed_one(text)
    assert cosine(vector, vector_of("apple melon")) > 0.999
    assert max(len(chunk) for sent in provider.requests for chunk in texts_sent(sent)) <= 8000


async def test_a_text_that_a_small_window_rejects_is_sent_again_in_pieces(provider):
    rejection = Raw(400, {"error": "the input length exceeds the context length"})
    provider.reply = lambda sent: rejection if max(map(len, texts_sent(sent))) > 500 else ""
    texts = ["short", "apple " * 300 + "melon " * 300]
    short, long = (await OllamaEmbedder(base_url=provider.root).embed(texts)).embeddings
    assert short == vector_of("short")
    assert cosine(long, vector_of("apple melon")) > 0.99


async def test_a_model_that_rejects_even_a_word_is_an_error(provider):
    provider.faults = {"context-length": 1}
    with pytest.raises(TooLong):
        await embedder_of(provider).embed(["word " * 100])


@pytest.mark.parametrize("model", MODELS)
async def test_a_blank_text_is_zeros_and_is_never_sent(provider, model):
    embedder = embedder_of(provider, model)
    assert (await embedder.embed([])).embeddings == []
    assert provider.requests == []
    assert await embedder.embed_one("") == [0.0] * 32
    assert (await embedder.embed([" \n", "a"])).embeddings == [[0.0] * 32, vector_of("a")]
    assert all(text.strip() for sent in provider.requests for text in texts_sent(sent))


@pytest.mark.parametrize(
    "vectors", [[[1.0]], [[1.0], [1.0, 2.0]], [[], []], [[1.0], [math.nan]], [[1.0], ["1"]]]
)
async def test_vectors_that_do_not_match_the_texts_are_never_returned(provider, vectors):
    provider.reply = Raw(200, {"embeddings": vectors})
    with pytest.raises(Unavailable, match="cannot be read"):
        await embedder_of(provider, "ollama/m", max_retries=0).embed(["a", "b"])


async def test_ollama_is_found_by_its_variable_and_retried(provider, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{provider.port}")
    provider.script(Fault("server-error"))
    assert await OllamaEmbedder().embed_one("a") == vector_of("a")
    assert provider.requests[1].body["model"] == "nomic-embed-text"


@pytest.mark.parametrize("model", ["anthropic/claude-x", "vertex/gemini-x", "local/other"])
def test_a_model_that_cannot_embed_is_named(model):
    with pytest.raises(InputError, match="local/minilm"):
        open_embedder(EmbedderSettings(model=model))


@given(st.text("ab \né語😀"), st.integers(4, 30))
def test_splitting_loses_only_white_space_and_keeps_the_bound(text, most):
    pieces = split_text(text, most)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece.encode()) <= most for piece in pieces)


def test_pooling_weighs_directions_by_length_of_text():
    assert pooled([[10, 0], [0, 0.1]], [3, 4]) == pytest.approx([0.6, 0.8])


@pytest.mark.slow
async def test_minilm_gives_the_similarities_that_its_authors_publish():
    # From the quickstart of Sentence Transformers, for all-MiniLM-L6-v2.
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    result = await open_embedder(EmbedderSettings(model="local/minilm")).embed([*texts, " "])
    weather, sunny, stadium, blank = result.embeddings
    pairs = [cosine(weather, sunny), cosine(weather, stadium), cosine(sunny, stadium)]
    assert pairs == pytest.approx([0.6660, 0.1046, 0.1411], abs=0.001)
    assert (blank, result.usage.cost_usd) == ([0.0] * 384, 0)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.slow
async def test_minilm_reads_a_long_text_to_its_end():
    start = "The committee discussed next year's budget. " * 100
    end = "Penguins dive for fish under the Antarctic ice. " * 100
    embedder = open_embedder(EmbedderSettings(model="local/minilm"))
    cut, whole, topic = (await embedder.embed([start, start + end, "penguins"])).embeddings
    assert cosine(whole, topic) > cosine(cut, topic) + 0.2
    assert math.hypot(*whole) == pytest.approx(1)
