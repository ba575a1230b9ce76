"""The embedding routes of OpenAI, Gemini and Ollama."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fairtrial.clients.embeddings import Vector
from fairtrial.clients.providers import Endpoint
from fairtrial.clients.settings import EmbedderSettings
from fairtrial.clients.wire.format import Json, Post, count, lay_over
from fairtrial.clients.wire.gemini import camel_case, model_path
from fairtrial.clients.wire.ollama import with_options


@dataclass(frozen=True, slots=True)
class EmbeddingFormat:
    write: Callable[[Endpoint, list[str], EmbedderSettings], Post]
    read: Callable[[Any], tuple[list[Vector], int | None]]
    """Gives the vectors, and the tokens spent."""
    chunk_bytes: int
    batch_size: int
    batch_bytes: int = 250_000
    counts_tokens: bool = True


def _input(endpoint: Endpoint, texts: list[str], settings: EmbedderSettings) -> Json:
    body = {"model": endpoint.model, "input": texts}
    return body | ({"dimensions": settings.dimensions} if settings.dimensions else {})


def _write_openai(endpoint: Endpoint, texts: list[str], settings: EmbedderSettings) -> Post:
    return Post("/embeddings", lay_over(_input(endpoint, texts, settings), settings.params))


def _read_openai(body: Any) -> tuple[list[Vector], int | None]:
    # Some servers leave out an index of 0.
    data = sorted(body["data"], key=lambda entry: entry.get("index", 0))
    return [entry["embedding"] for entry in data], count(body, "usage", "prompt_tokens")


def _write_gemini(endpoint: Endpoint, texts: list[str], settings: EmbedderSettings) -> Post:
    model = model_path(endpoint)
    options = {"outputDimensionality": settings.dimensions} if settings.dimensions else {}
    lay_over(options, {camel_case(name): value for name, value in settings.params.items()})
    requests = [
        {"model": model, "content": {"role": "user", "parts": [{"text": text}]}, **options}
        for text in texts
    ]
    return Post(f"/{model}:batchEmbedContents", {"requests": requests})


def _read_gemini(body: Any) -> tuple[list[Vector], int | None]:
    vectors = [entry["values"] for entry in body["embeddings"]]
    return vectors, count(body, "usageMetadata", "promptTokenCount")


def _write_ollama(endpoint: Endpoint, texts: list[str], settings: EmbedderSettings) -> Post:
    body = _input(endpoint, texts, settings) | {"truncate": False}
    return Post("/api/embed", lay_over(body, with_options(settings.params)))


def _read_ollama(body: Any) -> tuple[list[Vector], int | None]:
    return body["embeddings"], count(body, "prompt_eval_count")


_OPENAI = EmbeddingFormat(_write_openai, _read_openai, chunk_bytes=8000, batch_size=256)
EMBEDDING_FORMATS = {
    "openai_chat": _OPENAI,
    "openai_responses": _OPENAI,
    # Gemini cannot be told to refuse a long text, so chunks must fit its 2,048 tokens for sure.
    "gemini": EmbeddingFormat(
        _write_gemini, _read_gemini, chunk_bytes=2000, batch_size=100, counts_tokens=False
    ),
    "ollama": EmbeddingFormat(_write_ollama, _read_ollama, chunk_bytes=8000, batch_size=32),
}
