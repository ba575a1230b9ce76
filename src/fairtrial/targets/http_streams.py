"""Join an endpoint's streamed reply into a result, with `answer` and `outputs` read from events."""

import importlib
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import jmespath
from jmespath.parser import ParsedResult

from fairtrial.clients.faults import Response, fault_inside
from fairtrial.clients.retries import RetryableError
from fairtrial.clients.streams.events import Event, arrival_ms
from fairtrial.clients.streams.stream import Joined, join_stream
from fairtrial.core.errors import AccessDenied, CallFailed
from fairtrial.core.jsontext import as_text

# An event with one of these names may hold a piece of the answer as plain text.
_TEXT_NAMES = frozenset({"", "message", "data", "text", "token", "delta", "chunk", "content"})
_HOUSEKEEPING = frozenset({"metadata", "start", "ping", "heartbeat", "end", "done", "close"})
_CLOSING_TEXT = re.compile(rb"\[(DONE|END|EOS|EOF|COMPLETE)\]", re.I)
_OUTAGE = re.compile(r"^(408|429|50[234]|529)$|rate_limit|overloaded")
_ANSWER = jmespath.compile("answer")


class _Item(NamedTuple):
    """An event, and what a path is applied to: its JSON, or its text."""

    event: Event
    value: Any


class StreamReader:
    """Reads one endpoint's streams."""

    def __init__(
        self, answer: ParsedResult | None, outputs: Mapping[str, ParsedResult], written: str | None
    ) -> None:
        self._written = written
        """The answer's path as the suite has it."""
        self._answer = answer
        self._outputs = outputs
        self._has_joined = False

    def read(self, response: Response) -> tuple[dict[str, Any], float | None]:
        """Return the result and the time of its first token. A broken stream raises."""
        joined = join_stream(response.body, response.arrivals)
        if not self._has_joined and _is_unframed(joined, response):
            raise AccessDenied(
                "the reply is labelled as a stream of events, but holds none. Send each piece as "
                f"`data: ...` and a blank line, or label it text/plain: {response.excerpt()}"
            )
        _check_whole(joined, response)
        items = _items(joined.events)
        if self._answer is not None:
            result, pieces = {}, list(_found(self._answer, items))
        elif joined.shape is not None:
            result, pieces = _vendors_result(joined), []
        else:
            result, pieces = _plain_result(items)

        if pieces:
            result["answer"] = _joined_answer(pieces, are_deltas=joined.shape is not None)
        elif self._answer is not None and joined.body is not None:
            result["answer"] = _search(self._answer, joined.body)
        if result.get("answer") is None:
            raise self._no_answer(response, items)
        self._has_joined = True

        for key, path in self._outputs.items():
            value = _merged([item.value for item in _found(path, items)])
            if joined.body is not None and (value is None or isinstance(value, dict)):
                value = _search(path, joined.body) or value
            if value is not None and key != "answer":
                result[key] = value
        first = next((piece.event for piece in pieces if piece.value != ""), None)
        if joined.shape is not None or first is None:
            return result, joined.first_token_ms
        return result, arrival_ms(response.arrivals, first.end)

    def _no_answer(self, response: Response, items: list[_Item]) -> Exception:
        """Stop the run if the suite lacks a setting that every later stream would need too."""
        if self._answer is not None:
            return CallFailed(f'the stream has nothing at "{self._written}": {response.excerpt()}')
        if self._has_joined or not any(item.event.name not in _HOUSEKEEPING for item in items):
            problem = f"the stream holds no answer: {response.excerpt()}"
            return CallFailed(problem.removesuffix(": "))
        return AccessDenied(
            "the reply is a stream of events that cannot be joined. Give the target an `answer` "
            f"with the path to the text in an event, such as `answer: {_likely_path(items)}`. "
            f"The stream begins: {response.excerpt()}"
        )


def _is_unframed(joined: Joined, response: Response) -> bool:
    if response.broke_off or not joined.events or b"data:" in response.body:
        return False
    return not any(event.is_whole or event.raw.startswith(b"{") for event in joined.events)


def _check_whole(joined: Joined, response: Response) -> None:
    """Raise unless the stream came to its end. As with a 500, a crash is the system's own."""
    if error := joined.error:
        fields = error if isinstance(error, dict) else {"message": error}
        if any(_OUTAGE.search(str(fields.get(key))) for key in ("code", "status", "type")):
            raise fault_inside(fields)
        said = Response(500, {}, as_text(fields.get("message") or error).encode(errors="replace"))
        raise CallFailed(f"the stream reported an error: {said.excerpt()}")
    objects = [event.data for event in joined.events if isinstance(event.data, dict)]
    if response.broke_off:
        problem = response.broke_off
    elif joined.shape is not None:
        problem = "" if joined.closed else "its closing event never came"
    elif torn := next((event for event in joined.events if not event.is_whole), None):
        problem = "its last event was cut short"
        if not torn.raw.startswith(b"{") and torn is not joined.events[-1]:
            # A newline in a token that is sent as it is. A browser loses what follows it too.
            problem = "it has text outside any event. Begin every line of a token with `data: `"
    elif objects and objects[-1].get("done") is False and not _is_closing(joined.events[-1]):
        problem = "its last event says that it is not done"
    elif any(event.data is None and event.raw.startswith(b'{"') for event in joined.events):
        problem = "an event is not valid JSON" if objects else ""
    else:
        problem = ""
    if problem:
        raise CallFailed(f"the stream is broken: {problem}")


def _is_closing(event: Event) -> bool:
    return bool(_CLOSING_TEXT.fullmatch(event.raw)) or event.name in ("end", "done", "close")


def _items(events: list[Event]) -> list[_Item]:
    """Decide which events are JSON. In a stream of text, `42`, `[1]` or `"a"` is a token."""
    events = [event for event in events if not _CLOSING_TEXT.fullmatch(event.raw)]
    of_text = {e.name for e in events if e.raw and not isinstance(e.data, dict | list | str)}

    def value_of(event: Event) -> Any:
        is_object = isinstance(event.data, dict) and event.data
        is_json = is_object or (event.name not in of_text and event.data is not None)
        return event.data if is_json else event.text

    return [_Item(event, value_of(event)) for event in events]


def _search(path: ParsedResult, value: Any) -> Any:
    """Apply a path. One that does not fit this event, or whose condition fails, finds nothing."""
    try:
        found = path.search(value)
    except (jmespath.exceptions.JMESPathError, TypeError):
        return None
    return None if found is False and path.parsed["type"] == "and_expression" else found


def _found(path: ParsedResult, items: list[_Item]) -> Iterator[_Item]:
    """Yield what the path finds in each event. A path may begin with the event's name."""
    for event, value in items:
        found = _search(path, value)
        if found is None and event.name:
            found = _search(path, {event.name: value})
        if found is not None:
            yield _Item(event, found)


def _vendors_result(joined: Joined) -> dict[str, Any]:
    """Return the result of a model's stream, or nothing if it is not a chat's reply."""
    assert joined.body is not None
    try:
        reply = importlib.import_module(f"fairtrial.clients.wire.{joined.shape}").read(joined.body)
    except RetryableError as error:
        raise CallFailed(f"the stream reported an error: {error}") from None
    except (LookupError, TypeError, AttributeError):
        return {}
    result = {key: value for key, value in joined.body.items() if key != "usage"}
    result |= {"answer": reply.text, "model": reply.model}
    tokens = {name: count for name, count in reply.tokens.items() if count is not None}
    # Of several replies only the last was kept, which would pass for all that was used.
    if tokens and joined.replies == 1:
        result["usage"] = tokens
    if reply.tool_requests and joined.replies == 1:
        calls = reply.tool_requests
        result["tool_calls"] = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return result


def _plain_result(items: list[_Item]) -> tuple[dict[str, Any], list[_Item]]:
    """Return the keys and the answer's pieces, if events have an `answer` or are only text."""
    objects = [item for item in items if isinstance(item.value, dict)]
    if any("answer" in item.value for item in objects):
        keys = dict.fromkeys(key for item in objects for key in item.value if key != "answer")
        result = {key: _merged([item.value.get(key) for item in objects]) for key in keys}
        return result, list(_found(_ANSWER, objects))
    told = [item for item in items if item.event.name not in _HOUSEKEEPING]
    names = {item.event.name for item in told}
    is_text = len(names) == 1 and names <= _TEXT_NAMES
    return {}, told if is_text and all(isinstance(item.value, str) for item in told) else []


def _joined_answer(pieces: list[_Item], *, are_deltas: bool) -> Any:
    """Join pieces of text, unless each holds the text so far or the last repeats the whole."""
    if not any(isinstance(piece.value, str) for piece in pieces):
        return _merged([piece.value for piece in pieces])
    pieces = [piece for piece in pieces if isinstance(piece.value, str) and piece.value]
    texts: list[str] = [piece.value for piece in pieces]
    if len(texts) > 1 and not are_deltas:
        grows = texts[0] != texts[-1] and all(b.startswith(a) for a, b in pairwise(texts))
        # Two like events that both say "1" mean "11".
        is_apart = len(texts) > 2 or _form(pieces[0].event) != _form(pieces[-1].event)
        if grows or (is_apart and texts[-1].strip() == "".join(texts[:-1]).strip()):
            return texts[-1]
    return "".join(texts)


def _form(event: Event) -> tuple[Any, ...]:
    data = event.data if isinstance(event.data, dict) else {}
    return event.name, data.get("type"), data.get("event")


def _merged(values: list[Any]) -> Any:
    """Merge a key's values. Texts and lists are joined, unless events only repeat them."""
    values = [value for value in values if value is not None]
    last = next((value for value in reversed(values) if value not in ("", [], {})), None)
    if last is None:
        return values[-1] if values else None
    alike = [value for value in values if type(value) is type(last) and value not in ("", [])]
    if isinstance(last, dict):
        return {key: each for value in alike for key, each in value.items() if each is not None}
    if not isinstance(last, str | list) or all(value == last[: len(value)] for value in alike):
        return last
    return "".join(alike) if isinstance(last, str) else [each for part in alike for each in part]


def _likely_path(items: list[_Item]) -> str:
    """Return the path under which the events have the most different texts, as a suggestion."""
    texts: dict[str, set[str]] = {}

    def walk(value: Any, path: tuple[str, ...]) -> None:
        if isinstance(value, str) and path[-1:] not in (("type",), ("event",), ("id",)):
            texts.setdefault(".".join(path) or '"@"', set()).add(value)
        elif isinstance(value, dict):
            for key, inner in value.items():
                walk(inner, (*path, key))
        elif isinstance(value, list) and value:
            walk(value[0], (*path, "0"))

    for event, value in items:
        walk(value, (event.name,) if event.name else ())
    return max(texts, key=lambda path: len(texts[path]), default="delta.text")
