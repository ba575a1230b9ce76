"""Draw blocks in a terminal, or as plain lines where there is none."""

import os
from collections.abc import Iterable, Iterator
from typing import TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from fairtrial.render.blocks import Block, Card, Line, Section, Table, Tone
from fairtrial.render.plain import printable

_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "bold",
    "quiet": "dim",
    "good": "bold green",
    "bad": "bold red",
    "warning": "bold yellow",
}


class Terminal:
    """Lines are never wrapped or cut, so that a pipe or a search finds them whole."""

    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, soft_wrap=True, highlight=False)
        self._begun = False

    def show(self, sections: Iterable[Section]) -> None:
        try:
            self._draw(sections)
        except BrokenPipeError:
            discard(self._console.file)

    def _draw(self, sections: Iterable[Section]) -> None:
        for section in sections:
            if not section:
                continue
            lines = [Text()] if self._begun else []
            lines += [line for block in section for line in _lines(block)]
            self._begun = True
            if self._console.is_terminal:
                self._console.print(Text("\n").join(lines))
            else:
                self._console.file.write("".join(f"{line.plain}\n" for line in lines))
        self._console.file.flush()


def discard(stream: TextIO) -> None:
    """Its reader, such as `head`, has gone. That must neither stop a run nor hide a failed gate."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _lines(block: Block) -> Iterator[Text]:
    if isinstance(block, Table):
        yield from _table(block)
    elif isinstance(block, Card):
        yield Text(printable(block.title), style=_STYLES["strong"])
        width = max((cell_len(printable(line.label)) for line in block.lines), default=0)
        for line in block.lines:
            yield _line(line, f"  {set_cell_size(printable(line.label), width)}  ")
    else:
        yield _line(block, block.label and f"{printable(block.label)} ")


def _line(line: Line, lead: str) -> Text:
    text = printable(line.text).replace("\n", "\n" + " " * cell_len(lead))
    if not lead:
        return Text(text, style=_STYLES[line.tone])
    return Text.assemble((lead, _STYLES[line.tone]), text)


def _table(table: Table) -> Iterator[Text]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        cells = [
            " " * (width - cell_len(cell)) + cell
            if name in table.numbers
            else set_cell_size(cell, width)
            for name, cell, width in zip(table.header, row, widths, strict=True)
        ]
        yield Text("  ".join(cells).rstrip(), style=_STYLES["plain" if index else "quiet"])
