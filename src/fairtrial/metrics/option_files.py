"""Read a file that a metric is given, such as a schema or a rubric, and not for every trial."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from fairtrial.formats.text import unreadable_file

T = TypeVar("T")


def read_once(read: Callable[[Path], T], path: Path) -> T:
    """What `read` makes of the file. It is called again only after an edit, as in a notebook."""
    try:
        status = path.stat()
    except OSError as error:
        raise unreadable_file(path, error) from None
    contents: T = _read(read, path, (status.st_ino, status.st_mtime_ns, status.st_size))
    return contents


@functools.lru_cache(maxsize=256)
def _read(read: Callable[[Path], Any], path: Path, _version: object) -> Any:
    return read(path)
