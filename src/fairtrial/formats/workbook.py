"""Rows from an xlsx workbook, with each cell as the spreadsheet shows it."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator, Set
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.cell import range_boundaries

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.cellformat import shown
from fairtrial.formats.row import ErrorText, Row
from fairtrial.formats.tables import Line, find_header, first_lines, known_names, table_rows
from fairtrial.formats.text import Notice, ignore, open_bytes

_MERGED = re.compile(rb'mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_DAMAGE = (zipfile.BadZipFile, zlib.error, ParseError, LookupError, ValueError, TypeError)


def read_workbook(path: Path, sheet: str | None, notice: Notice, known: Set[str]) -> Iterator[Row]:
    """The rows of the named sheet, or else of the first whose header looks most like cases."""
    try:
        with ExitStack() as stack:
            book = _open(path, stack, data_only=True)
            chosen = _named(book, sheet, path) if sheet else _choose(book, path, notice, known)
            if chosen is None:
                return
            formulas = _Formulas(path, chosen.title, stack)
            lines = stack.enter_context(closing(_lines(chosen, path, notice, formulas)))
            yield from table_rows(
                lines, lambda row: f"{path}:row {row}", notice, known, ragged=True
            )
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(
            "this is not an xlsx workbook, or it is damaged or has a password. "
            "Save it again as .xlsx with no password, or as .csv.",
            str(path),
        ) from None


def _open(path: Path, stack: ExitStack, *, data_only: bool) -> Any:
    file = stack.enter_context(open_bytes(path))
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
    stack.callback(book.close)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers understate them.
    return book


def _quiet_rows(sheet: Any) -> Iterator[Any]:
    """Without openpyxl's warnings, which are about styles and features that we do not read."""
    rows = iter(sheet.iter_rows())
    while True:
        with warnings.catch_warnings(action="ignore"):
            row = next(rows, None)
        if row is None:
            return
        yield row


def _named(book: Any, name: str, path: Path) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if name not in titles:
        problem = f'there is no sheet "{name}".{did_you_mean(name, titles)}'
        raise InputError(f"{problem} The sheets are: {', '.join(titles)}.", str(path))
    return book[name]


def _choose(book: Any, path: Path, notice: Notice, known: Set[str]) -> Any:
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if len(visible) == 1:
        return visible[0]
    fits = {}
    for sheet in visible:
        with closing(_lines(sheet, path, ignore, None)) as lines:
            if head := first_lines(lines):
                fits[sheet.title] = known_names(head[find_header(head, known)][1], known)
    if not fits:
        return None
    title = max(fits, key=fits.__getitem__)
    if others := ", ".join(f'"{other}"' for other in fits if other != title):
        notice(f'{path}: read the sheet "{title}", and not {others}. `sheet:` chooses another.')
    return book[title]


class _Formulas:
    """Tells a blank cell from a formula with no stored value, which takes a second reading."""

    def __init__(self, path: Path, title: str, stack: ExitStack) -> None:
        self._rows = self._read(path, title, stack)
        self._number, self._cells = 0, ()

    def is_at(self, number: int, column: int) -> bool:
        while self._number < number:
            self._number, self._cells = next(self._rows)
        cells: Any = self._cells
        return bool(cells[column].data_type == "f")

    @staticmethod
    def _read(path: Path, title: str, stack: ExitStack) -> Iterator[tuple[int, Any]]:
        yield from enumerate(_quiet_rows(_open(path, stack, data_only=False)[title]), 1)


def _lines(
    sheet: Any, path: Path, notice: Notice, formulas: _Formulas | None
) -> Generator[Line, None, None]:
    merges = _merged_down(sheet) if formulas else {}
    carried: dict[int, tuple[int, str]] = {}
    told = False
    for number, row in enumerate(_quiet_rows(sheet), 1):
        cells = [_text(cell, path) for cell in row]
        for column, cell in enumerate(row):
            unset = cell is not EMPTY_CELL and cell.value is None and cell.data_type != "str"
            if unset and formulas and formulas.is_at(number, column):
                raise InputError(
                    f"cell {cell.coordinate} is a formula with no stored value. "
                    "Open the workbook in a spreadsheet program and save it.",
                    f"{path}:row {number}",
                )
            if cell.data_type == "e" and not told:
                told = True
                notice(f"{path}:row {number}: {cell.coordinate} shows {cell.value}, read as text.")
        # A cell that is merged downwards shows its text in every row that it spans.
        carried = {column: span for column, span in carried.items() if span[0] >= number}
        if any(cells):
            for column, (_, text) in carried.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        for column, last in merges.get(number, ()):
            carried[column] = (last, cells[column] if column < len(cells) else "")
        yield number, cells


def _text(cell: Any, path: Path) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return ErrorText(value)
    if isinstance(value, str):
        text = _ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), value)
        return text.replace("\r\n", "\n")
    try:
        return shown(value, cell.number_format)
    except InputError as error:
        raise InputError(f"cell {cell.coordinate} {error}", f"{path}:row {cell.row}") from None


def _merged_down(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """For each row where merged cells start: their column's index, and their last row."""
    ranges, tail = set(), b""
    with sheet._get_source() as xml:  # In read-only mode, openpyxl does not report merges.
        while chunk := xml.read(1 << 16):
            ranges.update(_MERGED.findall(tail + chunk))
            tail = chunk[-100:]
    merges: dict[int, list[tuple[int, int]]] = {}
    for cells in ranges:
        left, top, right, bottom = (bound or 0 for bound in range_boundaries(cells.decode()))
        if bottom > top and left == right:
            merges.setdefault(top, []).append((left - 1, bottom))
    return merges
