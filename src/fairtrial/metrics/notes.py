"""What a metric has to tell its score besides a number.

The notes live in a context variable, so metrics stay plain functions and concurrent ones never
share them. Outside a run nobody reads them.
"""

from contextvars import ContextVar
from dataclasses import dataclass, field

from fairtrial.core.usage import Usage


@dataclass(slots=True)
class Notes:
    why_no_number: str | None = None
    pending: bool = False
    replies: list[str] = field(default_factory=list)
    """The judge's raw replies, cached ones too."""
    spent: list[Usage] = field(default_factory=list)
    """One entry for each call that was paid for."""


NOTES: ContextVar[Notes | None] = ContextVar("fairtrial_notes", default=None)


def current_notes() -> Notes:
    return NOTES.get() or Notes()


def not_applicable(reason: str) -> float | None:
    """`return not_applicable("why")` is `return None`, with a reason for the report."""
    current_notes().why_no_number = reason
    return None


def pending(reason: str) -> float | None:
    """`return pending("what to look for")` leaves the score for a person to give."""
    current_notes().pending = True
    return not_applicable(reason)
