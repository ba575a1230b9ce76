"""Turn lines of cells into rows: find the header, and check each line against it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import chain, islice

from fairtrial.core.errors import InputError
from fairtrial.formats.limits import MAX_ROW_CHARACTERS, too_large
from fairtrial.formats.names import plain
from fairtrial.formats.row import Row
from fairtrial.formats.text import Notice

Line = tuple[int, list[str]]
"""A line's number and its cells."""

_HEADER_WITHIN = 30
_TOTALS = frozenset({"Total", "TOTAL", "Totals", "Grand Total", "Sum", "Average"})
_FIGURES = re.compile(r"[-\d\s.,%$€£]+")


def first_lines(lines: Iterable[Line]) -> list[Line]:
    """As many lines as the header is looked for in, leaving out blank ones."""
    return list(islice((line for line in lines if _filled(line[1])), _HEADER_WITHIN))


def known_names(cells: Sequence[str], known: Set[str]) -> int:
    """How many of these cells name a column that a case file is expected to have."""
    return len(known & {plain(cell) for cell in cells if len(cell) < 200})


def find_header(lines: Sequence[Line], known: Set[str]) -> int:
    """The index of the header among the first lines. What is above it is a title."""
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
    """The rows under the header. `ragged` says that lines leave out their last blank cells."""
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
