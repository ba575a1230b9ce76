"""Open a user's file as text, however it was compressed and encoded."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from fairtrial.core.errors import InputError, did_you_mean

MAX_ROW_CHARACTERS = 64_000_000
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
MAX_IMAGE_BYTES = 32_000_000
MAX_WORKSPACE_BYTES = 256_000_000
MAX_WORKSPACE_FILES = 20_000


def too_large(place: str) -> InputError:
    return InputError(
        f"this is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Look for a quote or bracket that is never closed, or move large contents into files.",
        place,
    )


def too_deep(place: str | None = None) -> InputError:
    return InputError(f"values are nested more than {MAX_DEPTH} deep. Flatten them.", place)


def is_too_deep(value: Any) -> bool:
    """Return whether lists and objects are nested past the limit, or form a cycle."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = [
            item
            for container in containers.values()
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    return True


Notice = Callable[[str], None]
"""Told of each choice that a reader made, in a sentence for the user."""

CODE_FENCE = "Remove the ``` lines of the Markdown code fence."

_CHUNK = 1 << 16
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_UNICODE = (*_MARKED, "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
# What Excel writes in Western Europe and East Asia. Given other one-byte code pages to choose
# from, chardet misreads short Windows-1252 files: with cp1251, `café` ends in a Cyrillic letter.
_CODE_PAGES = ("cp1252", "cp932", "gb18030", "cp949", "big5hkscs")


def ignore(notice: str) -> None:
    """Discard a notice."""


def format_suffix(path: Path) -> str:
    """Return the lower-case extension that names a file's format: `.csv` for `Cases.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file as bytes, unpacking gzip. A failure to read raises `InputError`."""
    try:
        with path.open("rb") as file:
            head = file.peek(len(_LFS_POINTER))
            refuse_lfs_pointer(head, path)
            if head.startswith(b"\x1f\x8b"):
                with gzip.GzipFile(fileobj=file) as unpacked:
                    yield cast(BinaryIO, unpacked)
            else:
                yield file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        problem = "this gzip file is damaged or cut short. Copy or compress it again."
        raise InputError(problem, str(path)) from None
    except OSError as error:
        raise unreadable_file(path, error) from None


def refuse_lfs_pointer(head: bytes, path: Path) -> None:
    """Raise `InputError` if a file's first bytes are the stand-in that Git LFS checks out."""
    if head.startswith(_LFS_POINTER):
        raise InputError(
            "this is a Git LFS pointer, not the file's contents. Run `git lfs pull`; in GitHub "
            "Actions, give actions/checkout `lfs: true`.",
            str(path),
        )


def unreadable_file(path: Path, error: OSError) -> InputError:
    """Return the error for a file that is missing or cannot be opened."""
    if isinstance(error, FileNotFoundError):
        similar = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        return InputError(f"there is no such file.{similar or ' Check the path.'}", str(path))
    reason = error.strerror or error
    return InputError(f"cannot be read ({reason}). Check the path and its permissions.", str(path))


@contextmanager
def open_text(
    path: Path, *, encoding: str | None = None, notice: Notice = ignore, lenient: bool = False
) -> Iterator[TextIO]:
    """Open a file as text, with every kind of line ending read as `\\n`.

    The encoding is that of its byte-order mark, else `encoding`, else the one that chardet names.
    Bytes that do not fit it are an error; if `lenient`, they are read as U+FFFD with a notice.
    """
    with open_bytes(path) as file:
        chosen = _encoding_of(file, encoding, path)
        if line := _first_undecodable_line(file, chosen):
            problem = f"this line has bytes that are not {chosen.removesuffix('-sig')}"
            place = f"{path}:{line}"
            if not lenient:
                raise InputError(f"{problem}. Save the file as UTF-8, or set `encoding:`.", place)
            notice(f"{place}: {problem}; such bytes were read as \ufffd.")
        if not encoding and chosen in _CODE_PAGES:
            notice(
                f"{path}: not UTF-8, so it was read as {chosen}. "
                "If letters look wrong, save it as UTF-8 or set `encoding:`."
            )
        file.seek(0)
        with io.TextIOWrapper(file, chosen, "replace" if lenient else "strict") as text:
            yield text


def read_text(path: Path, *, encoding: str | None = None, notice: Notice = ignore) -> str:
    """Return the whole text of a small file, such as a suite or a prompt."""
    with open_text(path, encoding=encoding, notice=notice) as file:
        text = file.read(MAX_ROW_CHARACTERS + 1)
    if len(text) > MAX_ROW_CHARACTERS:
        raise too_large(str(path))
    return text.lstrip("\ufeff")


def _encoding_of(file: BinaryIO, given: str | None, path: Path) -> str:
    found: Mapping[str, Any] = {"encoding": "utf-8"}
    if sample := _sample(file):  # An ASCII file gives none, and chardet is slow to import.
        import chardet

        candidates = _UNICODE + _CODE_PAGES
        found = chardet.detect(sample, include_encodings=candidates, compat_names=False)
    if given and found["encoding"] not in _MARKED:
        try:
            "".encode(given)
        except LookupError:
            problem = f'unknown encoding "{given}". Use a name such as utf-8, cp1252 or shift_jis.'
            raise InputError(problem, str(path)) from None
        return given
    # Text with control characters is "octet-stream"; any other type is a known binary format.
    is_binary = not found["encoding"] and found["mime_type"] != "application/octet-stream"
    if is_binary and _first_undecodable_line(file, "utf-8"):
        problem = "this is not a text file. Give it its real extension, or save it as text."
        raise InputError(problem, str(path))
    return found["encoding"] or "utf-8"


def _sample(file: BinaryIO) -> bytes:
    """Return the bytes to show chardet: the first line that is not ASCII, however far in.

    ASCII is the same in every candidate, so chardet would guess at random from it. Zero bytes
    come with their whole block, since UTF-16 cannot be cut into lines before it is decoded.
    """
    block = b""
    for block in iter(partial(file.read, _CHUNK), b""):
        if not block.isascii():
            block += file.read(_CHUNK)  # The rest of a character at the block's end.
            break
    if b"\0" in block:
        return block
    return next((line for line in block.splitlines(keepends=True) if not line.isascii()), b"")


def _first_undecodable_line(file: BinaryIO, encoding: str) -> int | None:
    """Decode the whole file, and return the number of the first line that fails, if any."""
    file.seek(0)
    line = 1
    try:
        for text in codecs.iterdecode(iter(partial(file.read, _CHUNK), b""), encoding):
            line += text.count("\n")
    except UnicodeDecodeError as error:
        return line + error.object.count(b"\n", 0, error.start)
    except UnicodeError:  # UTF-16 was asked for, and the file has no byte-order mark.
        return line
    return None
