"""all-MiniLM-L6-v2 on this machine's CPU, through ONNX Runtime."""

import functools
import importlib.util
import math
import os
import threading
from collections.abc import Sequence
from typing import Any

from fairtrial.clients.embeddings import Embeddings, Vector, pooled
from fairtrial.clients.settings import EmbedderSettings
from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import AccessDenied, InputError, describe, missing_extra
from fairtrial.core.jsontext import encodable, fingerprint
from fairtrial.core.usage import Usage

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_NAMES = ("", "minilm", "all-minilm-l6-v2", _REPOSITORY.lower())
_WIDTH = 384
# Its authors' window is 256 tokens, two of which open and close the text.
_WINDOW = 254
_BATCH_SIZE = 16

# One batch at a time already fills the cores, and many at once would fill the memory.
_running = threading.Lock()


class MiniLM:
    """A free embedder for English, downloaded on first use. A blank text's vector is all zeros."""

    priced = True

    def __init__(self, settings: EmbedderSettings) -> None:
        if settings.model[len("local/") :].lower() not in _NAMES:
            raise InputError(f'there is no embedder "{settings.model}". Write local/minilm')
        if settings.dimensions not in (None, _WIDTH) or settings.params or settings.base_url:
            raise InputError("local/minilm takes no dimensions, params or base_url. Remove them")
        if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise missing_extra("local/minilm", "embeddings")
        self.fingerprint = fingerprint([_REPOSITORY, _WINDOW])

    async def embed(self, texts: Sequence[str]) -> Embeddings:
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts; embed_one takes one")
        embeddings: Embeddings = await in_thread(functools.partial(_embed, texts))
        return embeddings

    async def embed_one(self, text: str) -> Vector:
        return (await self.embed([text])).embeddings[0]

    async def aclose(self) -> None:
        """The model stays loaded, for the next embedder to share."""


def _embed(texts: Sequence[str]) -> Embeddings:
    with _running:
        tokenizer, session = _load()
        chunked = [_windows(tokenizer.encode(encodable(text)).ids) for text in texts]
        # Like lengths together, so that little of a batch is padding.
        chunks = sorted({chunk for windows in chunked for chunk in windows}, key=len)
        found: dict[tuple[int, ...], Vector] = {}
        for start in range(0, len(chunks), _BATCH_SIZE):
            batch = chunks[start : start + _BATCH_SIZE]
            found.update(zip(batch, _run(session, batch), strict=True))
    vectors = [
        pooled([found[chunk] for chunk in windows], [len(chunk) for chunk in windows])
        if windows
        else [0.0] * _WIDTH
        for windows in chunked
    ]
    tokens = sum(map(len, chunks))
    return Embeddings(vectors, Usage(input_tokens=tokens, output_tokens=0, cost_usd=0.0))


def _windows(ids: list[int]) -> list[tuple[int, ...]]:
    """Split tokens into windows of about one size, each with the opening and closing tokens."""
    opening, *inside, closing = ids
    if not inside:
        return []
    size = math.ceil(len(inside) / math.ceil(len(inside) / _WINDOW))
    return [(opening, *inside[at : at + size], closing) for at in range(0, len(inside), size)]


def _run(session: Any, batch: list[tuple[int, ...]]) -> list[Vector]:
    import numpy as np

    ids = np.zeros((len(batch), max(map(len, batch))), dtype=np.int64)
    mask = np.zeros_like(ids)
    for row, chunk in enumerate(batch):
        ids[row, : len(chunk)] = chunk
        mask[row, : len(chunk)] = 1
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    sums = (session.run(["last_hidden_state"], inputs)[0] * mask[:, :, None]).sum(axis=1)
    vectors: list[Vector] = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()
    return vectors


@functools.cache
def _load() -> tuple[Any, Any]:
    # Both libraries report their use unless told not to before they are imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()  # In case it had been imported already.
    tokenizer = Tokenizer.from_file(_download("tokenizer.json"))
    tokenizer.truncation = tokenizer.padding = None  # The file asks for a cut at 128 tokens.
    model = _download("onnx/model.onnx")
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return tokenizer.compile(), session


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(_REPOSITORY, name)
    try:
        return cached if isinstance(cached, str) else hf_hub_download(_REPOSITORY, name)
    except Exception as error:  # The hub's errors share no base class.
        raise AccessDenied(
            f"local/minilm: {name} cannot be downloaded from {_REPOSITORY} ({describe(error)}). "
            "Connect once, or point HF_HOME at a cache that holds it"
        ) from None
