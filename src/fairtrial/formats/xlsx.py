"""Read rows from an xlsx workbook, with each cell as the spreadsheet shows it."""

import calendar
import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Generator, Iterator, Set
from contextlib import ExitStack, closing
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.cell import range_boundaries

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.formats.row import ErrorText, Row
from fairtrial.formats.tables import Line, find_header, first_lines, known_names, table_rows
from fairtrial.formats.text import Notice, ignore, open_bytes

_TOKEN = re.compile(
    r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|am/pm|a/p|e[+-]|y+|m+|d+|h+|s+|.', re.IGNORECASE
)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=700, rounding=ROUND_HALF_UP)
# These follow the settings of whichever machine shows them, so they are written as ISO 8601.
_LOCAL_FORMATS = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def shown(value: Any, number_format: str | None) -> str:
    """Format a cell as text, in English conventions. An unsupported format is an error."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    code = number_format or "General"
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(_LOCAL_FORMATS.get(code, code)):
        if token == ";":
            sections.append([])
        elif token.startswith(("[<", "[>", "[=")):
            raise _unsupported(code)
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _moment(value, sections[0]).strip()

    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if number < 0 and len(sections) > 1 and sections[1] != ["@"]:
        return _number(-number, sections[1], code).strip()
    tokens = sections[2] if number == 0 and len(sections) > 2 else sections[0]
    text = _number(abs(number), tokens, code).strip()
    return f"-{text}" if number < 0 and re.search("[1-9]", text) else text


def _number(number: Decimal, tokens: list[str], code: str) -> str:
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        general = f"{number.normalize(_EXACT):f}"
        return "".join(general if t.lower() in ("general", "@") else _literal(t) for t in tokens)
    start = places[0] - (tokens[places[0] - 1 : places[0]] == ["."])
    end = places[-1] + 1
    number *= 100 ** tokens.count("%")
    if "/" in tokens[start : end + 1]:
        return _fraction(number, "".join(map(_literal, tokens)), code)
    while tokens[end : end + 1] == [","]:  # Each comma after the digits stands for a thousand.
        number /= 1000
        tokens = tokens[:end] + tokens[end + 1 :]

    middle = tokens[start:end]
    mark = next((i for i, token in enumerate(middle) if token.lower() in ("e+", "e-")), None)
    if mark is None:
        digits = _fixed(number, middle)
    else:
        digits = _scientific(number, middle[:mark], middle[mark], len(middle) - mark - 1)
    return "".join([*map(_literal, tokens[:start]), digits, *map(_literal, tokens[end:])])


def _fixed(number: Decimal, tokens: list[str]) -> str:
    point = tokens.index(".") if "." in tokens else len(tokens)
    before, after = tokens[:point], [token for token in tokens[point:] if token in _DIGITS]
    rounded = number.quantize(Decimal(1).scaleb(-len(after)), context=_EXACT)
    whole, _, decimals = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(before.count("0"))
    decimals = decimals.rstrip("0").ljust(after.count("0"), "0")
    if "," in before:
        whole = re.sub(r"\B(?=(\d{3})+$)", ",", whole)
    else:  # The digits fill their places from the right, around any text such as `000-0000`.
        left, filled = whole, ""
        for token in reversed(before):
            if token in _DIGITS:
                left, filled = left[:-1], left[-1:] + filled
            else:
                filled = _literal(token) + filled
        whole = left + filled
    return f"{whole}.{decimals}" if "." in tokens else whole


def _scientific(number: Decimal, mantissa: list[str], mark: str, width: int) -> str:
    step = max(1, len("".join(mantissa).partition(".")[0]))
    exponent = number.adjusted() // step * step if number else 0
    if Decimal(_fixed(number.scaleb(-exponent), mantissa).replace(",", "") or 0) >= 10**step:
        exponent += step
    sign = "-" if exponent < 0 else mark[1].strip("-")
    return f"{_fixed(number.scaleb(-exponent), mantissa)}{mark[0]}{sign}{abs(exponent):0{width}}"


def _fraction(number: Decimal, pattern: str, code: str) -> str:
    form = re.fullmatch(r"\s*([#0] +)?[?#0]+/([?#]+|[1-9]\d*)\s*", pattern)
    if not form:
        raise _unsupported(code)
    if form[2].isdigit():
        bottom = int(form[2])
        top = int((number * bottom).to_integral_value(ROUND_HALF_UP))
    else:
        top, bottom = Fraction(number).limit_denominator(10 ** len(form[2]) - 1).as_integer_ratio()
    if not form[1]:
        return f"{top}/{bottom}"
    whole, top = divmod(top, bottom)
    return f"{whole or ''} {top}/{bottom}" if top else str(whole)


def _moment(value: Any, tokens: list[str]) -> str:
    if isinstance(value, datetime.timedelta):
        moment = _DAY_ZERO + abs(value)
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(_DAY_ZERO, value)
    elif isinstance(value, datetime.datetime):
        moment = value
    else:
        moment = datetime.datetime.combine(value, datetime.time())
    lowered = [token.lower() for token in tokens]
    units = [(i, token.strip("[")[0]) for i, token in enumerate(lowered) if _is_unit(token)]
    if not units:
        return str(value)
    if "0" not in tokens:
        moment += datetime.timedelta(milliseconds=500)

    parts = _date_parts(moment, twelve_hours="am/pm" in lowered or "a/p" in lowered)
    texts = [parts.get(low, _literal(token)) for low, token in zip(lowered, tokens, strict=True)]
    for at, (index, _) in enumerate(units):  # An `m` beside hours or seconds is minutes.
        before = units[at - 1][1] if at else ""
        after = units[at + 1][1] if at + 1 < len(units) else ""
        if lowered[index] in ("m", "mm") and (before == "h" or after == "s"):
            texts[index] = str(moment.minute).zfill(len(lowered[index]))
    decimals = iter(f"{moment.microsecond:06}")
    text = "".join(
        next(decimals, "0") if t == "0" else x for t, x in zip(tokens, texts, strict=True)
    )
    return f"-{text}" if isinstance(value, datetime.timedelta) and value.days < 0 else text


def _is_unit(token: str) -> bool:
    return bool(re.fullmatch(r"y+|m+|d+|h+|s+|\[(h+|m+|s+)\]", token))


def _date_parts(moment: datetime.datetime, *, twelve_hours: bool) -> dict[str, str]:
    elapsed = int((moment - _DAY_ZERO).total_seconds())
    hour = (moment.hour - 1) % 12 + 1 if twelve_hours else moment.hour
    month, weekday = calendar.month_name[moment.month], calendar.day_name[moment.weekday()]
    parts = {"yyyy": str(moment.year), "yy": f"{moment.year % 100:02}"}
    parts |= {"mmm": month[:3], "mmmm": month, "mmmmm": month[0]}
    parts |= {"ddd": weekday[:3], "dddd": weekday}
    parts |= {"am/pm": "AM" if moment.hour < 12 else "PM", "a/p": "A" if moment.hour < 12 else "P"}
    for unit, count in {"m": moment.month, "d": moment.day, "h": hour, "s": moment.second}.items():
        parts |= {unit: str(count), unit * 2: f"{count:02}"}
    for unit, count in {"h": elapsed // 3600, "m": elapsed // 60, "s": elapsed}.items():
        parts |= {f"[{unit}]": str(count), f"[{unit * 2}]": f"{count:02}"}
    return parts


def _literal(token: str) -> str:
    """Return the text of a token that is no digit or unit. Padding and colours have none."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):
        return ""
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")


def _unsupported(code: str) -> InputError:
    return InputError(f"has the number format {code}, which is not supported. Format it as text.")


_MERGED = re.compile(rb'mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_DAMAGE = (zipfile.BadZipFile, zlib.error, ParseError, LookupError, ValueError, TypeError)


def read_workbook(path: Path, sheet: str | None, notice: Notice, known: Set[str]) -> Iterator[Row]:
    """Yield the rows of the named sheet, or else of the sheet whose header best fits cases."""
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
    """Yield a sheet's rows, silencing openpyxl's warnings about styles and unused features."""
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
    """Return the column index and last row of each merged range, by first row."""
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
