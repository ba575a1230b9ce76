"""What can go wrong. Each error has one row in the status table, or one exit code."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairtrial.core.trace import Failure


class FairtrialError(Exception):
    """An error whose message is meant for the user, and needs no traceback."""


class InputError(FairtrialError, ValueError):
    """A file, flag or argument is wrong. `problem` ends with the fix; `place` is `file:line`."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        super().__init__(f"{place}: {problem}" if place else problem)
        self.problem = problem
        self.place = place

    def at(self, place: str | None) -> "InputError":
        """This error, given a place if it had none."""
        return self if self.place else InputError(self.problem, place)


class StoreError(FairtrialError):
    """The store cannot be read or written. What it already holds is safe."""


class CallError(FairtrialError):
    """A call gave no result."""

    failures: "tuple[Failure, ...]" = ()
    """The attempts before the last."""
    duration_ms: float | None = None
    """The last attempt's own time, where that is known."""


class CallFailed(CallError):
    """The system crashed, or its request was rejected. A trial is `failed`; a score, `error`."""


class CallTimedOut(CallError):
    """The system ran out of time. A trial is `timeout`; a score, `error`."""


class Unavailable(CallError):
    """A service that the system depends on is down, so the call says nothing about the system.

    Raise it from a target, a tool or a metric. The trial is then `unavailable`, or the score an
    `error`, and `--resume` tries it again.
    """


class AccessDenied(Unavailable):
    """A bad key, an unknown model or a spent quota. No later call can work, so the run stops."""


class JudgeError(FairtrialError):
    """The judge's reply cannot be used. `raw` is that reply."""

    def __init__(self, problem: str, raw: str | None = None) -> None:
        super().__init__(problem)
        self.raw = raw


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that the word is most likely a slip for, if any is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return by_lower[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """` Did you mean "x"?` for the nearest choice, or nothing when none is near."""
    meant = nearest(word, choices)
    return "" if meant is None else f' Did you mean "{meant}"?'


def describe(error: BaseException) -> str:
    """Our own errors as they are worded; any other with its type in front."""
    if isinstance(error, FairtrialError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for a feature whose optional library is not installed."""
    return InputError(
        f'{feature} needs the "{extra}" extra. Install it from a checkout of Fairtrial: '
        f'pip install ".[{extra}]"'
    )
