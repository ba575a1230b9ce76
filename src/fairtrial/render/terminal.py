"""Draw blocks in colour in a terminal, or as plain lines in a pipe or file."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TextIO

from rich.cells import cell_len, set_cell_size

from fairtrial.render.blocks import Block, Card, Line, Section, Table, Tone, log_safe, printable

if TYPE_CHECKING:
    from rich.console import Console

# A line's text in pieces, each with its style.
_Pieces = list[tuple[str, str]]

# With either of these, rich may take a pipe for a terminal.
_FORCING_VARIABLES = ("FORCE_COLOR", "TTY_COMPATIBLE")
_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "bold",
    "quiet": "dim",
    "good": "bold green",
    "bad": "bold red",
    "warning": "bold yellow",
}


class Terminal:
    """Prints sections. Lines are never wrapped or cut, so that a search finds a whole line."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._console = _console_if_terminal(file)
        self._begun = False

    def show(self, sections: Iterable[Section]) -> None:
        try:
            self._draw(sections)
        except BrokenPipeError:
            discard(self._file)

    def _draw(self, sections: Iterable[Section]) -> None:
        for section in sections:
            if not section:
                continue
            lines: list[_Pieces] = [[]] if self._begun else []
            lines += [line for block in section for line in _lines(block)]
            lines = list(map(_log_safe, lines))
            self._begun = True
            if self._console:
                from rich.text import Text

                self._console.print(Text("\n").join(Text.assemble(*line) for line in lines))
            else:
                plain = ("".join(text for text, _ in line) for line in lines)
                self._file.write("".join(f"{line}\n" for line in plain))
        self._file.flush()


def plain_text(sections: Iterable[Section]) -> str:
    """Return the text that a terminal would show, without colour."""
    text = io.StringIO()
    Terminal(text).show(sections)
    return text.getvalue().rstrip("\n")


def discard(stream: TextIO) -> None:
    """Send a broken pipe's output nowhere, so that `| head` cannot stop a run or hide a failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _console_if_terminal(file: TextIO) -> "Console | None":
    """Return a rich console for a terminal only, since importing rich slows a short run."""
    if not (file.isatty() or any(name in os.environ for name in _FORCING_VARIABLES)):
        return None
    from rich.console import Console

    console = Console(file=file, soft_wrap=True, highlight=False)
    return console if console.is_terminal else None


def _log_safe(pieces: _Pieces) -> _Pieces:
    """Defuse a whole line, since a workflow command could span two of its pieces."""
    text = "".join(text for text, _ in pieces)
    return pieces if (safe := log_safe(text)) == text else [(safe, "")]


def _lines(block: Block) -> Iterator[_Pieces]:
    if isinstance(block, Table):
        yield from _table(block)
    elif isinstance(block, Card):
        yield [(printable(block.title), _STYLES["strong"])]
        width = max((cell_len(printable(line.label)) for line in block.lines), default=0)
        for line in block.lines:
            yield _line(line, f"  {set_cell_size(printable(line.label), width)}  ")
    else:
        yield _line(block, block.label and f"{printable(block.label)} ")


def _line(line: Line, lead: str) -> _Pieces:
    text = printable(line.text).replace("\n", "\n" + " " * cell_len(lead))
    if not lead:
        return [(text, _STYLES[line.tone])]
    return [(lead, _STYLES[line.tone]), (text, "")]


def _table(table: Table) -> Iterator[_Pieces]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        cells = [
            " " * (width - cell_len(cell)) + cell
            if name in table.numbers
            else set_cell_size(cell, width)
            for name, cell, width in zip(table.header, row, widths, strict=True)
        ]
        yield [("  ".join(cells).rstrip(), _STYLES["plain" if index else "quiet"])]
