"""Draw blocks as HTML for a notebook, in the notebook's own fonts and colours."""

from collections.abc import Iterable
from html import escape

from fairtrial.render.blocks import Block, Card, Line, Section, Table, Tone, printable

# Without these classes, Jupyter would typeset the text between two dollar signs as mathematics.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"
_STYLES: dict[Tone, str] = {
    "plain": "",
    "strong": "font-weight:bold",
    "quiet": "opacity:.7",
    "good": "font-weight:bold;color:#2a9147",
    "bad": "font-weight:bold;color:#dd3f3f",
    "warning": "font-weight:bold;color:#b57a00",
}


def notebook_html(sections: Iterable[Section]) -> str:
    """Return the sections as an HTML fragment, in which all text stays text."""
    drawn = ("".join(map(_block, section)) for section in sections)
    body = "".join(f'<div style="margin-bottom:.8em">{each}</div>' for each in drawn if each)
    return f'<div class="{_NO_MATHEMATICS}">{body}</div>'


def _block(block: Block) -> str:
    if isinstance(block, Table):
        sides = ["right" if name in block.numbers else "left" for name in block.header]

        def row(cells: Iterable[str], tag: str) -> str:
            drawn = (
                f'<{tag} style="text-align:{side};padding:.2em .6em">{_text(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )
            return f"<tr>{''.join(drawn)}</tr>"

        rows = "".join(row(cells, "td") for cells in block.rows)
        head = f"<thead>{row(block.header, 'th')}</thead>"
        return f'<table style="margin-left:0">{head}<tbody>{rows}</tbody></table>'
    if isinstance(block, Card):
        lines = f'<div style="margin-left:1.5em">{"".join(map(_line, block.lines))}</div>'
        return f'<details open=""><summary>{_text(block.title)}</summary>{lines}</details>'
    return _line(block)


def _line(line: Line) -> str:
    toned, rest = (line.label, f" {line.text}") if line.label else (line.text, "")
    span = f'<span style="{_STYLES[line.tone]}">{_text(toned)}</span>'
    return f'<div style="white-space:pre-wrap">{span}{_text(rest)}</div>'


def _text(text: str) -> str:
    return escape(printable(text))
