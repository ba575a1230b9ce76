"""Embedders: texts to vectors, in batches, with long texts chunked and never cut."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fairtrial.clients.embeddings import Embedder, Embeddings, Vector, pooled, split_text
from fairtrial.clients.faults import Response, TooLong, fault_inside
from fairtrial.clients.middleware import Call, send_watched, unfinished_attempts
from fairtrial.clients.prices import Pricing
from fairtrial.clients.providers import find_endpoint, split_name
from fairtrial.clients.routes import open_transport
from fairtrial.clients.settings import EmbedderSettings
from fairtrial.clients.wire.embeddings import EMBEDDING_FORMATS
from fairtrial.core.budget import Quote
from fairtrial.core.concurrency import gather_or_cancel
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import encodable, fingerprint
from fairtrial.core.trace import Failure
from fairtrial.core.usage import Usage, total_usage

# Below this, a text's length cannot be why it is rejected.
_SHORTEST_CHUNK_BYTES = 64


def open_embedder(
    settings: EmbedderSettings, concurrency: int = 32, *, api_key: str | None = None
) -> Embedder:
    """Return an embedder, with no I/O. Raises `InputError` for a bad provider, key or extra."""
    if settings.model.replace(":", "/").partition("/")[0] == "local":
        from fairtrial.clients.minilm import MiniLM

        return MiniLM(settings)
    return RemoteEmbedder(settings, concurrency, api_key=api_key)


class _Batch(NamedTuple):
    vectors: list[Vector]
    usage: Usage
    failures: tuple[Failure, ...]


class RemoteEmbedder:
    """An embedding model behind an HTTP API. A blank text's vector is all zeros."""

    def __init__(
        self, settings: EmbedderSettings, concurrency: int = 32, *, api_key: str | None = None
    ) -> None:
        provider, _ = split_name(settings)
        if provider.wire not in EMBEDDING_FORMATS or provider.name == "vertex":
            raise InputError(
                f"{settings.model} cannot embed. Use openai/, azure/, gemini/, ollama/ or "
                "local/minilm"
            )
        self.settings = settings
        self._endpoint = endpoint = find_endpoint(settings, api_key)
        self._format = EMBEDDING_FORMATS[endpoint.wire]
        self._transport = open_transport(settings, endpoint, concurrency)
        self._pricing = Pricing(endpoint.prices, endpoint.model, settings.price)
        self._width = 0
        self.fingerprint = fingerprint(
            [endpoint.model, endpoint.base_url, settings.dimensions, settings.params]
        )

    @property
    def has_price(self) -> bool:
        """Whether the price is known. A call with no token counts is charged its bound."""
        return self._pricing.known

    @property
    def priced(self) -> bool:
        return self._format.counts_tokens and self._pricing.known

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        """Return a vector for each text, in order, with what the calls cost.

        Args:
            texts: The texts. A long text is embedded in chunks, whose vectors are averaged.

        Example:
            >>> embedder = fairtrial.OllamaEmbedder()
            >>> len(asyncio.run(embedder.embed(["fig", "oak"])).embeddings)
            2
        """
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts; embed_one takes one")
        chunked = [split_text(encodable(text), self._format.chunk_bytes) for text in texts]
        chunks = list(dict.fromkeys(chunk for pieces in chunked for chunk in pieces))
        if texts and not chunks and not self._width:
            chunks = ["."]  # Only a real vector tells how many zeros a blank one has.

        spent: list[Usage] = []
        batches = await gather_or_cancel(
            self._embed_splitting(batch, spent) for batch in self._batches(chunks)
        )
        found = dict(zip(chunks, (vector for batch in batches for vector in batch), strict=True))
        vectors = [
            pooled([found[chunk] for chunk in pieces], [len(chunk) for chunk in pieces])
            if pieces
            else [0.0] * self._width
            for pieces in chunked
        ]
        return Embeddings(vectors, total_usage(spent))

    async def embed_one(self, text: str) -> Vector:
        """Return the vector of one text.

        Args:
            text: The text.

        Example:
            >>> vector = asyncio.run(fairtrial.OllamaEmbedder().embed_one("fig"))
        """
        return (await self.embed([text])).embeddings[0]

    async def aclose(self) -> None:
        """Close the connections. A later call opens new ones."""
        await self._transport.aclose()

    def _batches(self, chunks: list[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for chunk in chunks:
            size += len(chunk.encode())
            if batch and (len(batch) == self._format.batch_size or size > self._format.batch_bytes):
                yield batch
                batch, size = [], len(chunk.encode())
            batch.append(chunk)
        if batch:
            yield batch

    async def _embed_splitting(self, texts: list[str], spent: list[Usage]) -> list[Vector]:
        """Return the texts' vectors. A batch or a text that is too long is split and sent again."""
        try:
            return await self._request(texts, spent)
        except TooLong:
            if len(texts) == 1 and len(texts[0].encode()) < _SHORTEST_CHUNK_BYTES:
                raise
        if half := len(texts) // 2:
            return await self._embed_splitting(texts[:half], spent) + await self._embed_splitting(
                texts[half:], spent
            )
        pieces = split_text(texts[0], len(texts[0].encode()) * 2 // 3)
        return [
            pooled(await self._embed_splitting(pieces, spent), [len(piece) for piece in pieces])
        ]

    async def _request(self, texts: list[str], spent: list[Usage]) -> list[Vector]:
        def read(response: Response) -> tuple[list[Vector], int | None]:
            body = response.json()
            if body.get("error"):
                raise fault_inside(body["error"])
            vectors, tokens = self._format.read(body)
            self._check(vectors, len(texts))
            return vectors, tokens

        async def send() -> _Batch:
            post = self._format.write(self._endpoint, texts, self.settings)
            outcome = await self._transport.post(self._endpoint.url(post.path), post.body, read)
            vectors, tokens = outcome.value
            counts: dict[str, Any] = {"input_tokens": tokens, "output_tokens": 0}
            usage = Usage(**counts, cost_usd=self._pricing.cost(counts))
            return _Batch(vectors, usage, outcome.failures)

        def quote() -> Quote:
            most = sum(len(text.encode()) + 2 for text in texts)  # A token is at least a byte.
            return Quote(self.fingerprint, self._pricing.at_most(most, 0), is_bound=True)

        batch = await send_watched(Call(self._endpoint.model, None, quote), send)
        spent += [batch.usage, *unfinished_attempts(batch)]
        return batch.vectors

    def _check(self, vectors: list[Vector], wanted: int) -> None:
        widths = {len(vector) for vector in vectors}
        if len(vectors) != wanted or len(widths) != 1 or 0 in widths:
            raise ValueError("the vectors do not match the texts")
        if not all(math.isfinite(sum(vector)) for vector in vectors):
            raise ValueError("a vector is not finite")
        self._width = widths.pop()


class OllamaEmbedder(RemoteEmbedder):
    """An embedding model that Ollama serves.

    Args:
        model: Ollama's name for the model.
        dimensions: The length of the vectors, for a model that offers shorter ones.
        base_url: The server's address. By default `OLLAMA_HOST`, or else this machine.

    Example:
        >>> ctx = fairtrial.EvalContext(embedder=OllamaEmbedder("nomic-embed-text"))
    """

    def __init__(
        self,
        model: str = "nomic-embed-text",
        dimensions: int | None = None,
        *,
        base_url: str | None = None,
    ) -> None:
        super().__init__(
            EmbedderSettings(model=f"ollama/{model}", dimensions=dimensions, base_url=base_url)
        )
