"""A span, whichever exporter or SDK it came from, and what it says that an agent did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fairtrial.core.usage import Usage
from fairtrial.logs.messages import Call, Utterance
from fairtrial.logs.values import Json


@dataclass(frozen=True, slots=True)
class Span:
    """Ids are lower-case hex, times are nanoseconds since the epoch, attributes are plain."""

    trace_id: str
    span_id: str
    parent_id: str | None = None
    name: str = ""
    start_ns: int = 0
    end_ns: int = 0
    attributes: Mapping[str, Any] = field(default_factory=dict)
    events: Sequence[tuple[str, Mapping[str, Any]]] = ()
    """Each event's name and attributes."""
    error: str | None = None
    """The description of an error status, which may be empty; `None` for any other status."""


@dataclass(slots=True)
class Activity:
    """A span's meaning under one of the conventions. What it does not hold stays empty."""

    kind: Literal["model", "tool", "agent", "retrieval"]
    name: str | None = None
    """The model's or the agent's."""
    request: list[Utterance] = field(default_factory=list)
    reply: Utterance | None = None
    reply_id: str | None = None
    usage: Usage = field(default_factory=Usage)
    stop: Any = None
    call: Call | None = None
    result: Any = None
    documents: list[str] = field(default_factory=list)


def listed(attributes: Mapping[str, Any], prefix: str) -> list[Json]:
    """Return the list that was flattened into keys such as `prefix.0.role`, as objects."""
    entries: dict[int, Json] = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            index, _, rest = key.removeprefix(start).partition(".")
            if index.isdecimal():
                entries.setdefault(int(index), {})[rest] = value
    return [entries[index] for index in sorted(entries)]
