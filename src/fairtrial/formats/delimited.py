"""Rows from CSV and TSV, whichever separator they really use."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Set
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from fairtrial.core.errors import InputError
from fairtrial.formats.limits import MAX_ROW_CHARACTERS, too_large
from fairtrial.formats.row import Row
from fairtrial.formats.tables import Line, find_header, first_lines, known_names, table_rows
from fairtrial.formats.text import CODE_FENCE, Notice, format_suffix, open_text

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)


def read_delimited(
    path: Path, encoding: str | None, notice: Notice, known: Set[str]
) -> Iterator[Row]:
    """The rows of a file separated by commas, semicolons, tabs, bars or what `sep=` says."""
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
    """How well a separator splits the first lines, and whether a space follows each."""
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
    """Whether this is the kind of TSV that has no quoting, which spreadsheets do not write."""
    try:
        deque(_lines(file, name, **dialect, strict=True), maxlen=0)
    except InputError:
        lines = _lines(file, name, **dialect, quoting=csv.QUOTE_NONE)
        return len({len(cells) for _, cells in lines if cells}) == 1
    return False


def _lines(file: TextIO, name: str, **dialect: Any) -> Iterator[Line]:
    """Each record from the start of the file, with the line that it starts on."""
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
