"""Tell a server that rejects every request from one that rejects a case.

A rejection is held back until a request that began after it is accepted, which shows that the case
was at fault. If case after case meets the same rejection instead, it says nothing of any of them.
"""

import itertools
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from fairtrial.core.score import Score
from fairtrial.core.trace import Failure

CASES_IN_A_ROW = 10

# Providers have no common code for these, so only their own words can tell.
_ABOUT_THE_CASE = re.compile(
    r"too long|too large|context.(length|size|window)"
    r"|content.(filter|policy|management)|filtered|flagged|moderation|usage polic|blocked",
    re.IGNORECASE,
)
# Request ids and amounts differ from one reply to the next, and FastAPI echoes the input.
_VARYING = re.compile(r'[\w-]*\d[\w-]*|"input":.*', re.DOTALL)

Commit = Callable[[bool], Awaitable[None]]
"""Stores a result that was held back. The argument says whether its case was at fault."""


class _Held(NamedTuple):
    began: int
    ended: int
    case: str
    message: str
    signature: str
    is_retry: bool
    commit: Commit


def rejection_in(result: Failure | Score) -> str | None:
    """Return the message of a rejected request, unless the server blames the case itself."""
    message = result.message if isinstance(result, Failure) else result.reason or ""
    return message if result.rejected and not _ABOUT_THE_CASE.search(message) else None


class Rejections:
    """The rejections by one target, or by the judge, that are not yet explained."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.held: list[_Held] = []
        self.suspected: str | None = None
        """The rejection that enough cases in a row have met. One in flight may yet clear it."""
        self._clock = itertools.count(1)
        self._last_accepted = 0

    def begin(self) -> int:
        """Note that a request starts, and return the time to pass to `end` or `hold`."""
        self.in_flight += 1
        return next(self._clock)

    def end(self, began: int, *, accepted: bool) -> list[Commit]:
        """Note a request that was not rejected, and return the held results now explained."""
        self.in_flight -= 1
        if accepted and began > self._last_accepted:
            self._last_accepted = began
        return self._explained(began, None) if accepted and self.held else []

    def hold(
        self, began: int, case: str, message: str, commit: Commit, *, is_retry: bool
    ) -> list[Commit]:
        """Hold back a rejected request's result, and return the held results now explained.

        `is_retry` marks a trial that an earlier invocation stopped at. It cannot stop this one,
        so a resume always gets further, even through many cases that are rightly rejected.
        """
        self.in_flight -= 1
        signature = _VARYING.sub("#", message)
        self.held.append(
            _Held(began, next(self._clock), case, message, signature, is_retry, commit)
        )
        return self._explained(began, signature)

    def conclusion(self, *, ever_accepted: bool) -> str | None:
        """Return the rejection that is no case's fault, once there are no more requests."""
        streak = self._streak()
        needed = CASES_IN_A_ROW if ever_accepted or len(streak) < len(self.held) else 2
        return streak[0].message if len({each.case for each in streak}) >= needed else None

    def drain(self) -> list[Commit]:
        """Return all the held results, and forget them."""
        held, self.held, self.suspected = self.held, [], None
        return [each.commit for each in held]

    def _explained(self, began: int, signature: str | None) -> list[Commit]:
        explained = [
            each for each in self.held if each.ended < began and each.signature != signature
        ]
        self.held = [
            each for each in self.held if each.ended > began or each.signature == signature
        ]
        streak = [each for each in self._streak() if not each.is_retry]
        is_long = len({each.case for each in streak}) >= CASES_IN_A_ROW
        self.suspected = streak[0].message if is_long else None
        return [each.commit for each in explained]

    def _streak(self) -> list[_Held]:
        """Return the most recently begun requests that all met the same rejection."""
        latest = sorted(self.held, key=lambda each: -each.began)
        return list(
            itertools.takewhile(
                lambda each: (
                    each.began > self._last_accepted and each.signature == latest[0].signature
                ),
                latest,
            )
        )
