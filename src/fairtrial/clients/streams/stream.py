"""Collect a streamed body as it arrives, and join it into a whole reply."""

import time
from dataclasses import dataclass
from typing import Any

from fairtrial.clients.streams.events import DONE, Arrivals, Event, arrival_ms, read_events
from fairtrial.clients.streams.folds import FOLDS, Json, shape_of

_OPENING = ("message_start", "response.created")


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
    replies: int = 1
    """An app may pass on one model call after another. `body` is then the last."""


class Stream:
    """Keeps a body's chunks with their times. Nothing is parsed until `join`.

    `started` is the `time.perf_counter()` at which the request was sent, by default now.
    """

    __slots__ = ("_arrivals", "_chunks", "_started")

    def __init__(self, started: float | None = None) -> None:
        self._started = time.perf_counter() if started is None else started
        self._chunks: list[bytes] = []
        self._arrivals: list[tuple[int, float]] = []

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the decompressed body, which may be split anywhere."""
        self._arrivals.append((len(chunk), time.perf_counter() - self._started))
        self._chunks.append(chunk)

    @property
    def body(self) -> bytes:
        return b"".join(self._chunks)

    def join(self) -> Joined:
        return join_stream(self.body, self._arrivals)


def join_stream(body: bytes, arrivals: Arrivals = ()) -> Joined:
    """Fold the events of a body, which may be incomplete. No input makes this raise."""
    joined = Joined(read_events(body))
    shapes = (shape_of(each.data) for each in joined.events if isinstance(each.data, dict))
    joined.shape = next(filter(None, shapes), None)
    if b"rror" in body or b"_ERROR" in body or b".failed" in body:  # Quicker than the search.
        joined.error = _first_error(joined.events)
    if joined.shape is not None:
        try:
            _fold(joined, joined.shape, arrivals)
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            joined.error = joined.error or {"message": "an event has an unexpected shape"}
    return joined


def _fold(joined: Joined, shape: str, arrivals: Arrivals) -> None:
    fold, is_done, has_token = FOLDS[shape](), False, False
    for event in joined.events:
        if isinstance(event.data, dict):
            if (fold.closed or is_done) and _opens_another(event.data, fold.body(), is_done):
                fold, is_done = FOLDS[shape](), False
                joined.replies += 1
            if fold.add(event.data) and not has_token:
                joined.first_token_ms, has_token = arrival_ms(arrivals, event.end), True
        elif event.raw == DONE:
            is_done = True
        elif event.is_whole and event.raw.startswith(b"{"):
            joined.error = joined.error or {"message": "an event is not valid JSON"}
    joined.body = fold.body()
    joined.closed = fold.closed or (is_done and shape == "openai_chat")


def _opens_another(event: Json, before: Json, is_done: bool) -> bool:
    """Return whether an event that follows the end of a reply begins the next one."""
    match event:
        case {"choices": [{"delta": dict(delta)}, *_]} if delta.get("role") or delta.get("content"):
            asked_for_tools = any(c["finish_reason"] == "tool_calls" for c in before["choices"])
            return is_done or (asked_for_tools and event.get("id") != before.get("id"))
    return event.get("type") in _OPENING


def _first_error(events: list[Event]) -> Any:
    """An `error` on an event of another kind, such as a tool's result, counts only at the end."""
    for event in events:
        data = event.data
        if not isinstance(data, dict):
            if event.name == "error":
                return {"message": data if isinstance(data, str) else event.text}
            continue
        kind = data.get("type") or data.get("event") or event.name
        if kind == "response.failed" and isinstance(response := data.get("response"), dict):
            return response.get("error") or {"message": "the response failed"}
        if event.name == "error" or kind in ("error", "RUN_ERROR", "response.error"):
            return data.get("error") or data or {"message": "an error event came"}
        if data.get("error") and (kind in ("", "message") or event is _last_object(events)):
            return data["error"]
    return None


def _last_object(events: list[Event]) -> Event:
    return next(event for event in reversed(events) if isinstance(event.data, dict))
