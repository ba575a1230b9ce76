"""Identify a log file by its contents, since rotation changes its name, its inode, or both."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from fairtrial.core.jsontext import content_hash
from fairtrial.logs.records import files_under, is_log_name

LONGEST_LINE = 64 << 20
CHUNK = 1 << 18
MARKED_BYTES = 1 << 16
# A file that was moved, or is still being compressed, is looked at again at the next poll.
TRANSIENT_ERRORS = (OSError, EOFError, zlib.error)

_FILLER = b"\0\r\n"
# What rotation adds after the extension, `app.log.1.gz`, or before it, `app-2025-01-02.log`.
_AFTER = re.compile(r"([.-]\d[\d._T:-]*)?(\.gz)?$")
_BEFORE = re.compile(r"[.-]\d[\d._T:-]*(?=\.[a-zA-Z]+$)")


class Mark(NamedTuple):
    """The hash of a range of a file's bytes. A log's text is never kept unredacted."""

    start: int
    end: int
    hash: str

    @classmethod
    def of(cls, start: int, data: bytes) -> "Mark":
        return cls(start, start + len(data), content_hash(data)[:32])

    @classmethod
    def of_first(cls, start: int, data: bytes) -> "Mark":
        """Return the mark of the first line, whether or not its end has been written."""
        return cls.of(start, data[:MARKED_BYTES].partition(b"\n")[0].rstrip())

    def is_in(self, stream: BinaryIO) -> bool:
        return self == Mark.of(self.start, read_at(stream, self.start, self.end - self.start))


@dataclass(frozen=True, slots=True)
class LogFile:
    """A file as a listing of its folder found it."""

    path: Path
    inode: str
    size: int
    modified: int
    family: str
    """The path that it had before any rotation."""

    @property
    def is_rotated(self) -> bool:
        return str(self.path) != self.family

    @property
    def base_name(self) -> str:
        """Return the name up to its extension, to tell `app-1.log.2` from `app-2.log`."""
        return _AFTER.sub("", self.path.name, count=1)

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix == ".gz"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        # Unbuffered, so that a second look at the same bytes sees a truncation.
        with self.path.open("rb", buffering=0) as raw:
            if _inode(os.fstat(raw.fileno())) != self.inode:
                raise FileNotFoundError(f"{self.path} was rotated")
            yield cast(BinaryIO, gzip.GzipFile(fileobj=raw) if self.is_compressed else raw)

    def holds(self, *marks: Mark) -> bool:
        with self.open() as stream:
            return all(mark.is_in(stream) for mark in marks)

    def first_line(self) -> Mark:
        """Return the first line's mark, skipping the zeros that a truncation can leave."""
        offset = 0
        with self.open() as stream:
            while (data := stream.read(CHUNK)) and not data.lstrip(_FILLER):
                offset += len(data)
            offset += len(data) - len(data.lstrip(_FILLER))
            return Mark.of_first(offset, read_at(stream, offset, MARKED_BYTES))

    def is_start_of(self, other: "LogFile") -> bool:
        with self.open() as mine, other.open() as theirs:
            while own := mine.read(CHUNK):
                if own != theirs.read(len(own)):
                    return False
        return True


def list_logs(root: Path) -> list[LogFile]:
    """List a folder's logs, or a file with its rotated forms, oldest first."""
    if root.is_dir():
        paths = [path for path in files_under(root) if is_log_name(Path(_family(path)))]
    else:
        near = (path for path in root.parent.iterdir() if path.name.startswith(root.stem))
        paths = [path for path in near if path == root or _family(path) == str(root)]
    found: dict[str, LogFile] = {}
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_file():
                stat, family = path.stat(), str(root) if path == root else _family(path)
                file = LogFile(path, _inode(stat), stat.st_size, stat.st_mtime_ns, family)
                found.setdefault(file.inode, file)
    return sorted(found.values(), key=lambda file: (not file.is_rotated, file.modified))


def read_at(stream: BinaryIO, start: int, size: int) -> bytes:
    stream.seek(start)
    return stream.read(size)


def _family(path: Path) -> str:
    return str(path.parent / _BEFORE.sub("", _AFTER.sub("", path.name, count=1), count=1))


def _inode(stat: os.stat_result) -> str:
    return f"{stat.st_dev}:{stat.st_ino}"
