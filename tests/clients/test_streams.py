"""Streams are split into events, and joined into the reply that would have come whole."""

import importlib

import pytest

from fairtrial.clients.streams.stream import Stream
from tests.support.provider import Say
from tests.support.provider_replies import format_at
from tests.support.provider_streams import streamed

PATHS = {
    "openai_chat": "/chat/completions",
    "openai_responses": "/responses",
    "anthropic": "/v1/messages",
    "gemini": ":streamGenerateContent",
    "ollama": "/api/chat",
}
SAID = Say("Zürich is\n\nnear 湖.", tools=[("add", {"a": 1, "b": "é"}), ("now", {})])


def join(*chunks):
    stream = Stream()
    for chunk in chunks:
        stream.feed(chunk.encode() if isinstance(chunk, str) else chunk)
    return stream.join()


def sample(shape, fault=None):
    """A whole reply, and the bytes of its stream."""
    request = {"messages": ["a b c"], "stream_options": {"include_usage": True}}
    whole = format_at(PATHS[shape])(request, SAID, None)
    return whole, "".join(streamed(PATHS[shape], request, whole, fault).chunks).encode()


@pytest.mark.parametrize("shape", PATHS)
def test_a_stream_joins_to_the_whole_reply_however_its_bytes_are_split(shape):
    whole, body = sample(shape)
    wire = importlib.import_module(f"fairtrial.clients.wire.{shape}")
    if shape == "openai_chat":
        del whole["choices"][0]["message"]["refusal"]
    for chunks in ([body], [body[at : at + 1] for at in range(len(body))]):
        joined = join(*chunks)
        assert (joined.shape, joined.closed, joined.error) == (shape, True, None)
        assert wire.read(joined.body) == wire.read(whole)


@pytest.mark.parametrize("shape", PATHS)
@pytest.mark.parametrize("fault", ["stream-cut", "stream-error", "truncated-json"])
def test_a_broken_stream_is_not_closed_or_has_an_error(shape, fault):
    joined = join(sample(shape, fault)[1])
    assert joined.error if fault == "stream-error" else not joined.closed
