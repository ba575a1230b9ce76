"""Read a command's output as an agent's events."""

import io
import itertools
from collections.abc import Iterator
from typing import Any

from fairtrial.core.errors import CallFailed, InputError
from fairtrial.core.jsontext import from_json
from fairtrial.core.process import Finished
from fairtrial.formats.logs.events import EVENT_READERS, EventReader, detect_events
from fairtrial.targets.conversation import Conversation

MAX_EVENTS = 100_000
_LINES_TO_DETECT_BY = 50


def read_events(finished: Finished, printed: str, output: str, conversation: Conversation) -> bool:
    """Write the events into the trace, and raise if the turn failed. False if there are none.

    The events of a turn that failed are kept too: they show what it did and spent.
    """
    reader: EventReader | None = conversation.state
    first = list(itertools.islice(_objects(printed), _LINES_TO_DETECT_BY))
    if reader is None and output == "auto" and not _are_surely_events(first):
        return False
    if (kind := detect_events(first)) is None:
        finished.check()
        raise CallFailed(f"the command printed no events, but {printed[:200]!r}")
    if reader is None:
        reader = EVENT_READERS[kind if output == "auto" else output](conversation.trace)
        conversation.state = reader

    problem = None
    try:
        for count, event in enumerate(_objects(printed)):
            if count == MAX_EVENTS:
                raise InputError(f"there are more than {MAX_EVENTS:,} in one turn")
            reader.add(event)
    except InputError as error:
        problem = f"the command's events cannot be read: {error}"
    reader.end_turn()
    if reader.session_id:
        conversation.metadata["session"] = reader.session_id

    if reader.error and not finished.stopped:
        raise CallFailed(f"the agent reported an error: {reader.error}")
    finished.check()
    if problem:
        raise CallFailed(problem)
    return True


def _are_surely_events(objects: list[dict[str, Any]]) -> bool:
    """One line of JSON with a `type` may well be an answer, so it takes more than that."""
    events = [each for each in objects if detect_events([each])]
    if len(events) != 1:
        return bool(events)
    keys = events[0].keys()
    return keys == {"type", "text"} or not keys.isdisjoint(("session_id", "thread_id"))


def _objects(printed: str) -> Iterator[dict[str, Any]]:
    """Other lines are passed over, since programs print banners and warnings among events."""
    for line in io.StringIO(printed):
        if line.startswith("{"):
            try:
                yield from_json(line)
            except ValueError:
                continue
