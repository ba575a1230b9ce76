"""What a report is made of, apart from where it is shown. Each format draws these its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "strong", "quiet", "good", "bad", "warning"]

TONE_OF_VERDICT: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "warning"}


@dataclass(frozen=True, slots=True)
class Line:
    """Text, never markup. `label` leads it, and only the label takes the tone if there is one."""

    text: str
    tone: Tone = "plain"
    label: str = ""


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numbers: Sequence[str] = ()
    """The columns to align right."""


@dataclass(frozen=True, slots=True)
class Card:
    """A title over labelled lines, such as one trial."""

    title: str
    lines: Sequence[Line]


Block = Line | Table | Card
Section = Sequence[Block]
"""Blocks that belong together. Sections are set apart from each other."""
