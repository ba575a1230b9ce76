"""Read a JSON object that wraps long lists, without holding those lists in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairtrial.formats.jsonstream import JsonStream
from fairtrial.formats.text import open_bytes, open_text

_LONG_LISTS = ("samples", "results", "reductions")


def read_outline(path: Path) -> dict[str, Any]:
    """The file's object with its lists of samples or results emptied; `{}` for any other file."""
    with open_bytes(path) as head:
        if b"{" not in head.read(64):
            return {}
    with open_text(path) as file:
        stream = JsonStream(file, str(path), exact=False)
        return _outline(stream) if stream.peek() == "{" else {}


def read_list(path: Path, *keys: str) -> Iterator[tuple[str, Any]]:
    """The place and value of each element of the list under these keys."""
    with open_text(path) as file:
        stream = JsonStream(file, str(path), exact=False)
        for wanted in keys:
            for key in stream.keys():  # noqa: SIM118
                if key == wanted:
                    break
                stream.skip()
            else:
                return
        for line, value in stream.elements() if stream.at_list() else ():
            yield f"{path}:{line}", value


def _outline(stream: JsonStream, is_top: bool = True) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in stream.keys():  # noqa: SIM118
        if key in _LONG_LISTS and stream.at_list():
            stream.skip()
            found[key] = []
        elif key in _LONG_LISTS and is_top and stream.peek() == "{":
            found[key] = _outline(stream, is_top=False)
        else:
            found[key] = stream.value()
    return found
