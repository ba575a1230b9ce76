"""Turn lines of cells into rows: find the header, and check each line against it."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from fairtrial.core.errors import InputError
from fairtrial.formats.row import Row, plain
from fairtrial.formats.text import (
    CODE_FENCE,
    MAX_ROW_CHARACTERS,
    Notice,
    format_suffix,
    open_text,
    too_large,
)

Line = tuple[int, list[str]]
"""A line's number and its cells."""

_HEADER_WITHIN = 30
_TOTALS = frozenset({"Total", "TOTAL", "Totals", "Grand Total", "Sum", "Average"})
_FIGURES = re.compile(r"[-\d\s.,%$€£]+")


def first_lines(lines: Iterable[Line]) -> list[Line]:
    """Return the first non-blank lines, among which the header is looked for."""
    return list(islice((line for line in lines if _filled(line[1])), _HEADER_WITHIN))


def known_names(cells: Sequence[str], known: Set[str]) -> int:
    """Count the cells that name a column which a case file is expected to have."""
    return len(known & {plain(cell) for cell in cells if len(cell) < 200})


def find_header(lines: Sequence[Line], known: Set[str]) -> int:
    """Return the index of the header among the first lines. Earlier lines are a title."""
    widths = [_filled(cells) for _, cells in lines]
    best, most = None, 0
    for index, (number, cells) in enumerate(lines):
        names = known_names(cells, known)
        # One known word, under lines just as wide, is more likely a value than a header.
        after_gap = index > 0 and number > _last_line(lines[index - 1]) + 1
        stands_out = names > 1 or after_gap or widths[index] > max(widths[:index], default=0)
        if names > most and (stands_out if best is None else widths[index] > widths[best]):
            best, most = index, names
    if best is not None:
        return best
    usual_width = max(Counter(widths).items(), key=lambda pair: pair[::-1])[0]
    return next(index for index, width in enumerate(widths) if width >= min(usual_width, 2))


def table_rows(
    lines: Iterator[Line],
    place: Callable[[int], str],
    notice: Notice,
    known: Set[str],
    *,
    ragged: bool = False,
) -> Iterator[Row]:
    """Yield the rows under the header. With `ragged`, lines may omit trailing blank cells."""
    head = first_lines(lines)
    if not head:
        return
    at = find_header(head, known)
    number, header = head[at]
    if at:
        notice(f"{place(number)}: this is the header; what is above it was taken for a title.")
    names = _column_names(header, place(number))
    width, unnamed = len(names), [index for index, name in enumerate(names) if not name]
    told: set[str] = set()

    def tell_once(number: int, what: str) -> None:
        if what not in told:
            told.add(what)
            notice(f"{place(number)}: {what}")

    for number, cells in chain(head[at + 1 :], lines):
        text = "".join(cells)
        if not text or text.isspace():
            continue
        if len(text) > MAX_ROW_CHARACTERS:
            raise too_large(place(number))
        if cells[-1] == header[-1] and width > 1 and _repeats_header(cells, header):
            tell_once(number, "the header is repeated here, and was skipped.")
            continue
        if len(cells) < width:
            if not ragged:
                tell_once(number, "this row has fewer cells than the header; the rest are blank.")
            cells += [""] * (width - len(cells))
        elif len(cells) > width and _filled(cells[width:]):
            problem = f"this row has {len(cells)} cells, but the header names {width}"
            quote = "" if ragged else ", or put quotes around text that holds the separator"
            raise InputError(f"{problem}. Name the extra column{quote}.", place(number))
        if cells[0] in _TOTALS and "" in cells:
            if _FIGURES.fullmatch("".join(cells[1:])):
                tell_once(number, "this row holds totals, and was skipped.")
                continue
            tell_once(number, "this row was read as a case. If it holds totals, remove it.")
        data = dict(zip(names, cells, strict=False))
        if unnamed:
            del data[""]
            data |= {f"column_{i + 1}": cells[i] for i in unnamed if cells[i].strip()}
            if len(data) > width - len(unnamed):
                tell_once(number, "a column with no name is called column_N, by its position.")
        yield Row(place(number), data, True)


def refuse_repeated_names(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f'{count} columns are called "{name}". Rename all but one.', place)


def _column_names(header: list[str], place: str) -> list[str]:
    names = [cell.lstrip("\ufeff").strip() for cell in header]
    while not names[-1]:
        names.pop()
    refuse_repeated_names(names, place)
    return names


def _repeats_header(cells: list[str], header: list[str]) -> bool:
    return cells[1:] == header[1:] and cells[0].lstrip("\ufeff") == header[0]


def _last_line(line: Line) -> int:
    return line[0] + sum(cell.count("\n") for cell in line[1])


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip("\ufeff").strip())


_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)


def read_delimited(
    path: Path, encoding: str | None, notice: Notice, known: Set[str]
) -> Iterator[Row]:
    """Yield the rows of a file separated by commas, semicolons, tabs, bars or what `sep=` says."""
    name = str(path)
    # The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(path, encoding=encoding, notice=notice) as file:
        first = file.readline(200)
        if first.startswith("```"):
            raise InputError(f"this line is not part of a table. {CODE_FENCE}", f"{name}:1")
        if declared := _SEP_LINE.fullmatch(first):
            separators = declared[1]
        else:
            separators = "\t,;|" if format_suffix(path) == ".tsv" else ",;\t|"
        fits = {separator: _fit(file, name, separator, known) for separator in separators}
        separator = max(fits, key=lambda separator: fits[separator][0])
        dialect = {"delimiter": separator, "skipinitialspace": fits[separator][1]}
        if separator == "\t" and _quotes_are_text(file, name, dialect):
            notice(f"{path}: quotes do not pair up, so they were read as ordinary characters.")
            dialect["quoting"] = csv.QUOTE_NONE
        lines = _lines(file, name, **dialect, strict=True)
        yield from table_rows(lines, lambda number: f"{name}:{number}", notice, known)


def _fit(file: TextIO, name: str, separator: str, known: Set[str]) -> tuple[tuple[int, ...], bool]:
    """Return how well a separator splits the first lines, and whether a space always follows."""
    try:
        lines = first_lines(_lines(file, name, delimiter=separator))
    except InputError:
        lines = []
    if not lines:
        return (), False
    at = find_header(lines, known)
    header = lines[at][1]
    matching = sum(len(cells) == len(header) for _, cells in lines[at:])
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    splits = len(header) > 1
    return (known_names(header, known), splits, matching * splits), spaced and any(header[1:])


def _quotes_are_text(file: TextIO, name: str, dialect: dict[str, Any]) -> bool:
    """Return whether the file is a TSV with no quoting, a kind that spreadsheets do not write."""
    try:
        deque(_lines(file, name, **dialect, strict=True), maxlen=0)
    except InputError:
        lines = _lines(file, name, **dialect, quoting=csv.QUOTE_NONE)
        return len({len(cells) for _, cells in lines if cells}) == 1
    return False


def _lines(file: TextIO, name: str, **dialect: Any) -> Iterator[Line]:
    """Yield each record from the start of the file, with the number of the first line."""
    file.seek(0)
    reader = csv.reader(_text_lines(file, name), **dialect)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        place = f"{name}:{number}"
        if "field limit" in str(error):
            raise too_large(place) from None
        if "end of data" in str(error):
            problem = "a quote in this row is never closed"
        else:
            problem = "this row has text after a closing quote"
        fix = 'Put the whole cell in quotes, and write each quote inside it twice ("").'
        raise InputError(f"{problem}. {fix}", place) from None


def _text_lines(file: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise too_large(f"{name}:{number}")
        if number == 1 and _SEP_LINE.fullmatch(line):
            yield "\n"
        else:
            yield line if line.endswith("\n") else line.removesuffix("\x1a")  # DOS's end mark.
