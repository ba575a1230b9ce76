"""Collect a streamed body as it arrives, and join it into a whole reply."""

import time
from dataclasses import dataclass
from typing import Any

from fairtrial.clients.streams.events import DONE, Event, read_events
from fairtrial.clients.streams.folds import FOLDS, Json, shape_of


@dataclass(slots=True)
class Joined:
    """What a stream held. It is an answer only if it is `closed` and has no `error`."""

    events: list[Event]
    shape: str | None = None
    """The module in `clients/wire` that reads `body`, or `None` if the stream is no vendor's."""
    body: Json | None = None
    """What the unstreamed reply would have been, as far as the stream got."""
    closed: bool = False
    """Whether the vendor's closing mark came."""
    error: Any = None
    """The first error in the stream, as `faults.fault_inside` takes it."""
    first_token_ms: float | None = None
    """Until the first text, thinking or part of a tool call."""


class Stream:
    """Keeps a body's chunks with their times. Nothing is parsed until `join`.

    `started` is the `time.perf_counter()` at which the request was sent, by default now.
    """

    __slots__ = ("_chunks", "_started", "_times")

    def __init__(self, started: float | None = None) -> None:
        self._started = time.perf_counter() if started is None else started
        self._chunks: list[bytes] = []
        self._times: list[float] = []

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the decompressed body, which may be split anywhere."""
        self._times.append(time.perf_counter())
        self._chunks.append(chunk)

    @property
    def body(self) -> bytes:
        return b"".join(self._chunks)

    def arrival_ms(self, event: Event) -> float:
        """Return how long after the request the event's last byte came."""
        size = 0
        for chunk, arrived in zip(self._chunks, self._times, strict=False):  # noqa: B007
            size += len(chunk)
            if size >= event.end:
                break
        return round((arrived - self._started) * 1000, 3)

    def join(self) -> Joined:
        """Fold the events that have come so far. No input makes this raise."""
        joined = Joined(read_events(self.body))
        shapes = (shape_of(each.data) for each in joined.events if isinstance(each.data, dict))
        joined.shape = next(filter(None, shapes), None)
        joined.error = next(filter(None, map(_error_in, joined.events)), None)
        if joined.shape is not None:
            try:
                self._fold(joined, joined.shape)
            except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
                joined.error = joined.error or {"message": "an event has an unexpected shape"}
        return joined

    def _fold(self, joined: Joined, shape: str) -> None:
        fold, is_done = FOLDS[shape](), False
        for event in joined.events:
            if isinstance(event.data, dict):
                if fold.add(event.data) and joined.first_token_ms is None:
                    joined.first_token_ms = self.arrival_ms(event)
            elif event.raw == DONE:
                is_done = True
            elif event.is_whole and event.raw.startswith(b"{"):
                joined.error = joined.error or {"message": "an event is not valid JSON"}
        joined.body = fold.body()
        joined.closed = fold.closed or (is_done and shape == "openai_chat")


def _error_in(event: Event) -> Any:
    data = event.data
    if not isinstance(data, dict):
        return {"message": event.text} if event.name == "error" else None
    kind = data.get("type")
    if kind == "response.failed" and isinstance(response := data.get("response"), dict):
        return response.get("error") or {"message": "the response failed"}
    is_error = "error" in (event.name, kind, data.get("event"))
    return data.get("error") or (is_error and (data or {"message": "an error event came"}))
