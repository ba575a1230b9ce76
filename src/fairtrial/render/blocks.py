"""The lines, tables and cards that every format draws, and the text that goes in a block."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from fairtrial.analysis.evidence import Interval, Rate
from fairtrial.core.jsontext import as_text, encodable
from fairtrial.core.numbers import figure
from fairtrial.core.secrets import redact

Tone = Literal["plain", "strong", "quiet", "good", "bad", "warning"]

TONE_OF_VERDICT: dict[str, Tone] = {"pass": "good", "fail": "bad", "inconclusive": "warning"}


@dataclass(frozen=True, slots=True)
class Line:
    """Plain text, never markup. If a `label` leads the text, only the label takes the tone."""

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
    """A title over labelled lines, as used for one trial."""

    title: str
    lines: Sequence[Line]
    folds: bool = True
    """Whether a format that folds its examples away may fold this one."""


Block = Line | Table | Card
Section = Sequence[Block]
"""Blocks that belong together. Sections are set apart from each other."""


APPROXIMATE_NOTE = Line("~ approximate: the metric's range has an open end", "quiet")


class _Estimate(Protocol):
    @property
    def low(self) -> float | None: ...

    @property
    def high(self) -> float | None: ...

    @property
    def value(self) -> float | None: ...


def closing_lines(decision: str | None, step: str | None) -> list[Line]:
    """Return the lines that a report ends on: its decision in plain words, and the next step."""
    labelled = {"In short:": decision, "Next:": step}
    return [Line(text, "strong", label) for label, text in labelled.items() if text]


def bounds_text(
    bounded: _Estimate, show: Callable[[float], str] = figure, *, approximate: bool = False
) -> str:
    """Return an interval as `[0.596, 0.982]`, with `~` if approximate, or a dash if unknown."""
    if bounded.low is None or bounded.high is None:
        return "–"
    return f"[{show(bounded.low)}, {show(bounded.high)}]" + (" ~" if approximate else "")


def estimate_text(estimate: _Estimate | None, show: Callable[[float], str] = figure) -> str:
    """Return an estimate as `0.900 [0.596, 0.982]`, leaving out the unknown parts."""
    if estimate is None or estimate.value is None:
        return "–"
    if estimate.low is None or estimate.high is None:
        return show(estimate.value)
    return f"{show(estimate.value)} {bounds_text(estimate, show)}"


def interval_text(interval: Interval | None, digits: int = 3) -> str:
    return estimate_text(interval, lambda value: f"{value:.{digits}f}")


def rate_text(rate: Rate | None, digits: int = 3) -> str:
    """Return a rate as `9/10 = 0.900 [0.596, 0.982]`."""
    return f"{rate.count:,}/{rate.of:,} = {interval_text(rate, digits)}" if rate else "–"


# Control characters but for tab and newline, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
# GitHub's runner obeys a line that starts with `::`, and `##[` anywhere. Its search may skip
# characters that have no width.
_WORKFLOW_COMMAND = re.compile(
    r"^[^!-~\n]*:(?=[^ -~\n]*:)|#(?=[^ -~\n]*#[^ -~\n]*\[)", re.MULTILINE
)


def log_safe(text: str) -> str:
    """Return text that GitHub Actions cannot take for a command. Elsewhere, change nothing."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return text
    return _WORKFLOW_COMMAND.sub(r"\g<0>\\", text)


def printable(value: Any) -> str:
    """Return a value as text, with secrets redacted and control characters escaped."""
    text = encodable(redact(as_text(value))).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(value: Any, width: int = 200) -> str:
    """Return a value as one printable line, leaving out the middle of a long value."""
    text = " ".join(printable(value).split())
    if len(text) <= width:
        return text
    tail = width // 3
    return f"{text[: width - tail - 3]} … {text[-tail:]}"


def cell(value: Any) -> str:
    """Return a value as a CSV cell. Text that would run as a formula gets a leading apostrophe."""
    text = encodable(as_text(value))
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if runs and not _NUMBER.fullmatch(text) else text
