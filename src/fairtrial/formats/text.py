"""Open a user's file as text, however it was compressed and encoded."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.limits import MAX_ROW_CHARACTERS, too_large

Notice = Callable[[str], None]
"""Told of each choice that a reader made, in a sentence for the user."""

CODE_FENCE = "Remove the ``` lines of the Markdown code fence."

_CHUNK = 1 << 16
_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def ignore(notice: str) -> None:
    """The `Notice` of a caller who has nobody to tell."""


def format_suffix(path: Path) -> str:
    """The lower-case extension that names a file's format: `.csv` for `Cases.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """A file's bytes, unpacked if it is gzipped. Failing to read them is an `InputError`."""
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(b"\x1f\x8b"):
                with gzip.GzipFile(fileobj=file) as unpacked:
                    yield cast(BinaryIO, unpacked)
            else:
                yield file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        problem = "this gzip file is damaged or cut short. Copy or compress it again."
        raise InputError(problem, str(path)) from None
    except OSError as error:
        raise unreadable_file(path, error) from None


def unreadable_file(path: Path, error: OSError) -> InputError:
    """The error for a file that is missing or cannot be opened."""
    if isinstance(error, FileNotFoundError):
        similar = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        return InputError(f"there is no such file.{similar or ' Check the path.'}", str(path))
    reason = error.strerror or error
    return InputError(f"cannot be read ({reason}). Check the path and its permissions.", str(path))


@contextmanager
def open_text(
    path: Path, *, encoding: str | None = None, notice: Notice = ignore, lenient: bool = False
) -> Iterator[TextIO]:
    """A file's text, with every kind of line ending read as `\\n`.

    The encoding is that of its byte-order mark, else `encoding`, else UTF-8, else Windows-1252
    with a notice. Bytes that do not fit it are an error; if `lenient`, they are read as U+FFFD.
    """
    with open_bytes(path) as file:
        chosen = _declared_encoding(file.read(64), encoding, path)
        damage = _find_damage(file, chosen or "utf-8")
        if damage and not chosen and not damage.beside_unicode and not _find_damage(file, "cp1252"):
            chosen, damage = "cp1252", None
            notice(
                f"{path}: not UTF-8, so it was read as Windows-1252. "
                "If letters look wrong, save it as UTF-8 or set `encoding:`."
            )
        if damage:
            problem = f"this line has bytes that are not {(chosen or 'utf-8').removesuffix('-sig')}"
            place = f"{path}:{damage.line}"
            if not lenient:
                raise InputError(f"{problem}. Save the file as UTF-8, or set `encoding:`.", place)
            notice(f"{place}: {problem}; such bytes were read as \ufffd.")
        file.seek(0)
        with io.TextIOWrapper(file, encoding=chosen or "utf-8", errors="replace") as text:
            yield text


def read_text(path: Path, *, encoding: str | None = None, notice: Notice = ignore) -> str:
    """The whole text of a small file, such as a suite or a prompt."""
    with open_text(path, encoding=encoding, notice=notice) as file:
        text = file.read(MAX_ROW_CHARACTERS + 1)
    if len(text) > MAX_ROW_CHARACTERS:
        raise too_large(str(path))
    return text.lstrip("\ufeff")


def _declared_encoding(head: bytes, given: str | None, path: Path) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if given:
        try:
            "".encode(given)
        except LookupError:
            problem = f'unknown encoding "{given}". Use a name such as utf-8, cp1252 or shift_jis.'
            raise InputError(problem, str(path)) from None
        return given
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"%PDF-", b"PAR1\x15")):
        problem = "this is not a text file. Give it its real extension, or save it as text."
        raise InputError(problem, str(path))
    # UTF-16 with no mark: Latin letters leave every other byte zero.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 > 4 * min(even, odd):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


class _Damage:
    """The first line that does not decode, and whether any text beyond ASCII did decode."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.beside_unicode = False


def _find_damage(file: BinaryIO, encoding: str) -> _Damage | None:
    """Checks the whole file first, so that its last byte cannot change how its first was read."""
    try:
        for _ in _decode(file, encoding, "strict"):
            pass
    except UnicodeError:
        pass
    else:
        return None

    damage, line, beside_unicode = None, 1, False
    try:
        for text in _decode(file, encoding, "replace"):
            if not damage and (position := text.find("\ufffd")) >= 0:
                damage = _Damage(line + text.count("\n", 0, position))
            line += text.count("\n")
            beside_unicode = beside_unicode or not text.replace("\ufffd", "").isascii()
    except UnicodeError:  # UTF-16 was asked for, and the file has no byte-order mark.
        pass
    damage = damage or _Damage(line)
    damage.beside_unicode = beside_unicode
    return damage


def _decode(file: BinaryIO, encoding: str, errors: str) -> Iterator[str]:
    file.seek(0)
    return codecs.iterdecode(iter(lambda: file.read(_CHUNK), b""), encoding, errors)
