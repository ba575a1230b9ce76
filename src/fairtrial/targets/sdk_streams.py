"""Read a stream that a function returned unread, as if the function had been a generator."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from fairtrial.core.jsontext import plain
from fairtrial.targets.results import joined_chunks

_FINAL_REPLY = ("get_final_message", "get_final_completion", "get_final_response")


class Whole(NamedTuple):
    """Ends a stream with the SDK's own account of the reply, which replaces the pieces."""

    reply: Any


def as_generator(result: Any) -> Any:
    """Return a generator for a stream of OpenAI, Anthropic or OpenAI Agents, or else the object."""
    name = type(result).__name__
    if name == "RunResultStreaming":
        return result if result.is_complete else _agent_run(result)
    if name.endswith(("Stream", "StreamManager")):
        if hasattr(result, "__aenter__"):
            return _events_async(result)
        if hasattr(result, "__enter__"):
            return _events(result)
    return result


def has_text(chunk: Any) -> bool:
    """Return whether one of an SDK's chunks holds a piece of the answer."""
    if getattr(chunk, "type", None) == "content.delta":
        return bool(chunk.delta)
    joined = joined_chunks([plain(chunk)]) if hasattr(chunk, "model_dump") else None
    return bool(joined and joined["answer"])


def _final_reply_of(stream: Any) -> Any:
    return next((getattr(stream, name) for name in _FINAL_REPLY if hasattr(stream, name)), None)


def _events(opener: Any) -> Iterator[Any]:
    with opener as stream:
        yield from stream
        if final := _final_reply_of(stream):
            yield Whole(final())


async def _events_async(opener: Any) -> AsyncIterator[Any]:
    async with opener as stream:
        async for event in stream:
            yield event
        if final := _final_reply_of(stream):
            yield Whole(await final())


async def _agent_run(run: Any) -> AsyncIterator[Any]:
    async for event in run.stream_events():
        yield getattr(event, "data", None)
    yield Whole(run)
