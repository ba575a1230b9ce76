"""Read each line of growing, rotating logs once.

A bookmark names the first and the last line that were read of a file, so it finds that file again
under any name, in a copy, or compressed. It never passes a line that is not whole.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fairtrial.core.base import Frozen
from fairtrial.core.jsontext import from_json
from fairtrial.features.monitor.logfile import (
    CHUNK,
    LONGEST_LINE,
    MARKED_BYTES,
    TRANSIENT_ERRORS,
    LogFile,
    Mark,
    list_logs,
)

# A file that is missing from one listing may be back in the next.
_LOOSE_SECONDS = 7 * 86400
_PATIENCE_SECONDS = 30


class Bookmark(Frozen):
    id: str
    inode: str
    family: str
    was_rotated: bool
    first: Mark
    last: Mark
    line: int
    """The number of the line that comes next."""
    moved: float
    """When it last advanced, or lost its file."""


class Line(NamedTuple):
    file: str
    number: int
    data: bytes | None
    """`None` if it is longer than `LONGEST_LINE`."""


@dataclass(slots=True)
class Batch:
    """Lines, and the bookmarks to commit with them. `None` is one to forget."""

    lines: list[Line] = field(default_factory=list)
    bookmarks: dict[str, Bookmark | None] = field(default_factory=dict)


class _Unfinished(NamedTuple):
    """The end of a file, which is not yet a whole line."""

    file: LogFile
    start: int
    data: bytes


class Tail:
    """Reads new lines from logs. Commit each batch of a poll before asking for the next."""

    def __init__(self, root: Path, bookmarks: Iterable[Bookmark], warn: Callable[[str], None]):
        self._root = root
        self._warn = warn
        self._loose = sorted(bookmarks, key=lambda bookmark: bookmark.moved)
        """Those that no file is known to hold."""
        self._held: dict[str, Bookmark] = {}
        self._seen: dict[str, tuple[int, int]] = {}
        self._unfinished: dict[str, _Unfinished] = {}
        self._files: list[LogFile] = []
        self._behind: set[str] = set()
        """The families of which this poll has left a file for later."""
        self._failing: dict[str, float | None] = {}
        """Since when; `None` once that has been said, and other files no longer wait for it."""
        self._restoring = True

    def poll(self) -> Iterator[Batch]:
        """Yield the lines written since the last poll, in batches."""
        try:
            files = list_logs(self._root)
        except OSError as error:
            self._note_failure("", self._root, error)
            return
        self._files, self._behind = files, set()
        self._check_bookmarks(files)
        for file in files:
            if self._is_unchanged(file):
                continue
            try:
                if file.inode in self._held or self._should_read(file):
                    yield from self._read(file)
            except TRANSIENT_ERRORS as error:
                self._note_failure(file.inode, file.path, error)
                if self._failing[file.inode] is not None:
                    self._behind.add(file.family)
            else:
                self._failing.pop(file.inode, None)
        long_ago = time.time() - _LOOSE_SECONDS
        if old := [each.id for each in self._loose if each.moved < long_ago and not self._failing]:
            self._loose = [each for each in self._loose if each.moved >= long_ago]
            yield Batch(bookmarks=dict.fromkeys(old))

    def _is_unchanged(self, file: LogFile) -> bool:
        return self._seen.get(file.inode) == (file.size, file.modified)

    def _check_bookmarks(self, files: list[LogFile]) -> None:
        """Release the bookmarks whose file is gone or truncated, for another file to take up."""
        present = {file.inode: file for file in files}
        if self._restoring:
            self._held = {bookmark.inode: bookmark for bookmark in self._loose}
            self._loose = [each for each in self._loose if self._held[each.inode] is not each]
            self._restoring = False
        held_before = len(self._held)
        for inode, bookmark in list(self._held.items()):
            file = present.get(inode)
            try:
                if file and (self._is_unchanged(file) or file.holds(bookmark.first, bookmark.last)):
                    continue
            except TRANSIENT_ERRORS:
                if file and not file.is_compressed:
                    continue
            self._loose.append(self._held.pop(inode).model_copy(update={"moved": time.time()}))
            self._unfinished.pop(inode, None)
        if len(self._held) < held_before:  # What was a mere copy may now be the only one.
            self._seen = {inode: seen for inode, seen in self._seen.items() if inode in self._held}
        for inode in {*self._seen, *self._unfinished, *self._failing} - present.keys():
            self._seen.pop(inode, None)
            self._failing.pop(inode, None)
            if cut := self._unfinished.pop(inode, None):
                self._warn(f"{cut.file.path} is gone, and its last line was never finished.")

    def _should_read(self, file: LogFile) -> bool:
        """For a file with no bookmark: give it the one that it holds, or say if it is a copy."""
        first = file.first_line()
        begun = [bookmark for bookmark in reversed(self._loose) if bookmark.first == first]
        for bookmark in sorted(begun, key=lambda bookmark: -bookmark.last.end):
            if file.holds(bookmark.last):
                self._loose.remove(bookmark)
                self._held[file.inode] = bookmark
                return True
        if file.is_rotated and (self._is_short_copy(file, begun) or self._is_copy(file, first)):
            self._seen[file.inode] = (file.size, file.modified)
            self._unfinished.pop(file.inode, None)
            return False
        return True

    def _is_short_copy(self, file: LogFile, begun: list[Bookmark]) -> bool:
        """Return whether a copy lacks lines that were read from the original before truncation."""
        ends = [
            each.last.end for each in begun if each.family == file.family and not each.was_rotated
        ]
        if not ends:
            return False
        with file.open() as stream:
            stream.seek(max(ends) - 1)
            return not stream.read(1)

    def _is_copy(self, file: LogFile, first: Mark) -> bool:
        """Return whether a file is a copy, as rotation makes before it removes the original."""
        for other in self._files:
            bookmark = self._held.get(other.inode)
            if other is file or other.family != file.family:
                continue
            if bookmark is None:
                if not other.is_rotated and file.size and file.is_start_of(other):
                    # Not noted as seen, since no bookmark will tell of the original's truncation.
                    raise FileNotFoundError(f"{file.path} is a copy of a file that is not yet read")
            elif bookmark.first == first:
                if file.is_start_of(other):
                    return True
                if not other.holds(bookmark.first, bookmark.last):
                    raise FileNotFoundError(f"{other.path} was truncated just now")
        return False

    def _read(self, file: LogFile) -> Iterator[Batch]:
        bookmark = self._held.get(file.inode)
        offset = bookmark.last.end if bookmark else file.first_line().start
        self._unfinished.pop(file.inode, None)
        with file.open() as stream:
            stream.seek(offset)
            rest = b""
            # A file that is written as fast as it is read must not starve the others.
            while file.is_compressed or offset + len(rest) < file.size:
                if not (data := stream.read(max(CHUNK, len(rest)))):
                    break
                *pieces, rest = (rest + data).split(b"\n")
                pieces = [piece + b"\n" for piece in pieces]
                if pieces:
                    batch = self._take(file, stream, offset, pieces)
                    if batch is None:
                        return
                    offset += sum(map(len, pieces))
                    yield batch
                if len(rest) > LONGEST_LINE:
                    if (batch := self._skip_line(file, stream, offset, rest)) is None:
                        break
                    offset, rest = stream.tell(), b""
                    yield batch
            if _is_whole(rest) or self._completes(file, rest):  # All that it lacks is a newline.
                if (batch := self._take(file, stream, offset, [rest])) is None:
                    return
                yield batch
            elif rest.strip() and len(rest) <= LONGEST_LINE:
                self._unfinished[file.inode] = _Unfinished(file, offset, rest)
        self._seen[file.inode] = (file.size, file.modified)

    def _take(
        self, file: LogFile, stream: BinaryIO, offset: int, pieces: list[bytes]
    ) -> Batch | None:
        """Return these pieces as a batch, or `None` if they must wait for the next poll."""
        batch, bookmark = Batch(), self._held.get(file.inode)
        if bookmark and not file.is_compressed:
            position = stream.tell()
            if not bookmark.last.is_in(stream):  # It was truncated under us.
                return None
            stream.seek(position)
        number = bookmark.line if bookmark else 1
        lines = [Line(str(file.path), at, piece) for at, piece in enumerate(pieces, number)]
        if bookmark is None and not _is_whole(pieces[0]):
            if not self._is_settled(file):  # The line's start may be in a file not yet read.
                self._behind.add(file.family)
                return None
            if cut := self._completes(file, pieces[0]):
                del self._unfinished[cut.file.inode]
                self._advance(batch, cut.file, cut.start, [cut.data])
                lines[0] = lines[0]._replace(data=cut.data + pieces[0])
        self._advance(batch, file, offset, pieces)
        batch.lines = [line for line in lines if line.data and line.data.strip()]
        return batch

    def _completes(self, file: LogFile, piece: bytes) -> _Unfinished | None:
        """The end of the file before this one, if this first piece is the rest of its line.

        No other file will do: the halves of two different lines often make valid JSON.
        """
        if file.inode in self._held or not piece:
            return None
        earlier = [
            other
            for other in self._files[: self._files.index(file)]
            if other.family == file.family
            and (other.inode in self._held or other.inode in self._unfinished)
        ]
        earlier = [other for other in earlier if other.base_name == file.base_name] or earlier
        cut = self._unfinished.get(earlier[-1].inode) if earlier else None
        return cut if cut and _is_whole(cut.data + piece) else None

    def _is_settled(self, file: LogFile) -> bool:
        """Whether this poll has read the files before it, and no rotation has come since."""

        def outline(files: list[LogFile]) -> set[tuple[Path, str, int]]:
            return {
                (each.path, each.inode, each.size if each.inode in copies else 0)
                for each in files
                if each.family == file.family
            }

        copies = {each.inode for each in self._files if each.is_rotated} - {file.inode, *self._held}
        if file.family in self._behind:
            return False
        return outline(self._files) == outline(list_logs(self._root))

    def _skip_line(self, file: LogFile, stream: BinaryIO, offset: int, head: bytes) -> Batch | None:
        """Pass a line that is too long to hold. `None` if its end has not been written."""
        while (data := stream.read(CHUNK)) and b"\n" not in data:
            pass
        if not data:
            return None
        start, end = stream.tell() - len(data), data.index(b"\n") + 1
        stream.seek(start + end)
        batch = Batch()
        number = self._advance(batch, file, offset, [head[:MARKED_BYTES]]).line
        self._advance(batch, file, start, [data[:end]])
        batch.lines.append(Line(str(file.path), number, None))
        return batch

    def _advance(self, batch: Batch, file: LogFile, offset: int, pieces: list[bytes]) -> Bookmark:
        before, end = self._held.get(file.inode), offset + sum(map(len, pieces))
        last = next((at for at in reversed(range(len(pieces))) if pieces[at].strip()), 0)
        tail = b"".join(pieces[last:])[-MARKED_BYTES:]
        bookmark = Bookmark(
            id=before.id if before else secrets.token_hex(8),
            inode=file.inode,
            family=before.family if before else file.family,
            was_rotated=file.is_rotated,
            first=before.first if before else Mark.of_first(offset, pieces[0]),
            last=Mark.of(end - len(tail), tail),
            line=(before.line if before else 1) + sum(each.endswith(b"\n") for each in pieces),
            moved=time.time(),
        )
        batch.bookmarks[bookmark.id] = self._held[file.inode] = bookmark
        return bookmark

    def _note_failure(self, inode: str, path: Path, error: Exception) -> None:
        """Say so once, and only when it is clearly no passing step of a rotation."""
        since = self._failing.setdefault(inode, time.monotonic())
        if since is None:
            return
        if isinstance(error, PermissionError) or time.monotonic() - since > _PATIENCE_SECONDS:
            self._failing[inode] = None
            self._warn(f"{path} cannot be read, and will be tried again: {error}")


def _is_whole(data: bytes) -> bool:
    """Return whether the data is a complete JSON object or list, which no write can extend."""
    if not data.rstrip().endswith((b"}", b"]")):
        return False
    try:
        from_json(data.decode("utf-8-sig", errors="replace"))
    except ValueError:
        return False
    return True
