"""Search with users' regular expressions, under a time limit.

Python's `re` cannot be stopped, and some patterns take it years on one sentence. The `regex`
package has a time limit but reads a few things differently, so each pattern is first rewritten
to mean there what it means in `re`.
"""

import functools
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import CallTimedOut

if TYPE_CHECKING:
    from regex import Match, Pattern

T = TypeVar("T")

LIMIT_SECONDS = 1.0
"""The processor time that one search may take, for each million characters begun."""
_SECONDS_ON_THE_LOOP = 0.01
_ON_THE_LOOP: ContextVar[bool] = ContextVar("fairtrial_pattern_on_the_loop", default=False)

_ESCAPE = r"\\N\{[^}]*\}|\\."
# A set, a comment, or a brace that opens no count: `regex` takes `a{e}` for "a, with errors".
_PART = rf"{_ESCAPE}|\[\^?+\]?+(?:\\.|[^\]\\])*\]|\(\?#[^)]*\)|\{{(?!\d+\}}|\d*,\d*\}})"
_PART_OF_A_SET = re.compile(rf"{_ESCAPE}|[\[&|~]", re.DOTALL)
_ASCII_ONLY = re.compile(r"\(\?[imsx]*a")
_SPACES = {r"\s": r"[\s\x1c-\x1f]", r"\S": r"[^\s\x1c-\x1f]"}
# `regex` counts accents and vowel signs as letters, and does not count ² or ½.
_LETTER = r"[\p{L}\p{N}_]"
_WORDS = {r"\w": _LETTER, r"\W": rf"[^{_LETTER[1:]}"}
_EDGES = {
    r"\b": rf"(?:(?<={_LETTER})(?!{_LETTER})|(?<!{_LETTER})(?={_LETTER}))",
    r"\B": rf"(?:(?<={_LETTER})(?={_LETTER})|(?<!{_LETTER})(?!{_LETTER}))",
}


class PatternTimedOut(CallTimedOut):
    """A pattern ran out of time on a text. The score is an `error`."""


def search(pattern: str, text: str, flags: int = 0) -> "Match[str] | None":
    """Return the first match, as `re.search` does, or raise `PatternTimedOut`."""
    try:
        return _compiled(pattern, flags, text.isascii()).search(text, **_limits(text))
    except TimeoutError:
        raise _timed_out(pattern, text) from None


def find_all(pattern: str, text: str, flags: int = 0) -> "list[Match[str]]":
    """Return every match, as `re.finditer` does, or raise `PatternTimedOut`."""
    try:
        return list(_compiled(pattern, flags, text.isascii()).finditer(text, **_limits(text)))
    except TimeoutError:
        raise _timed_out(pattern, text) from None


async def without_blocking(work: Callable[[], T]) -> T:
    """Call a function that searches, and retry in a thread if a search is slow.

    A slow search on the event loop would add to the latency of every trial in flight.
    """
    token = _ON_THE_LOOP.set(True)
    try:
        return work()
    except PatternTimedOut:
        pass
    finally:
        _ON_THE_LOOP.reset(token)
    result: T = await in_thread(work)
    return result


def _limits(text: str) -> dict[str, Any]:
    if _ON_THE_LOOP.get():
        return {"timeout": _SECONDS_ON_THE_LOOP, "concurrent": False}
    return {"timeout": LIMIT_SECONDS * (1 + len(text) // 1_000_000), "concurrent": True}


def _timed_out(pattern: str, text: str) -> PatternTimedOut:
    return PatternTimedOut(
        f"the pattern '{pattern}' ran out of time on a text of {len(text):,} characters. "
        "Rewrite it without a repeat inside a repeat, such as (a+)+."
    )


@functools.lru_cache(maxsize=1024)
def _compiled(pattern: str, flags: int, for_ascii_text: bool) -> "Pattern[str]":
    import regex

    is_verbose = re.compile(pattern, flags).flags & re.VERBOSE
    sets: dict[str, str] = {}
    edges: dict[str, str] = {}
    if not _ASCII_ONLY.search(pattern):
        # On ASCII the two libraries agree about words, and `regex`'s own are faster.
        sets, edges = (_SPACES, {}) if for_ascii_text else (_SPACES | _WORDS, _EDGES)

    def in_a_set(found: re.Match[str]) -> str:
        return sets.get(found[0], found[0] if len(found[0]) > 1 else f"\\{found[0]}")

    def rewritten(found: re.Match[str]) -> str:
        part = found[0]
        if part.startswith("["):
            return f"[{_PART_OF_A_SET.sub(in_a_set, part[1:])}"
        return r"\{" if part == "{" else sets.get(part) or edges.get(part, part)

    parts = re.compile(_PART + ("|#[^\n]*" if is_verbose else ""), re.DOTALL)
    # Version 1 has sets within sets. Its full case folding (ß as ss) is turned off again.
    return regex.compile(f"(?V1-f){parts.sub(rewritten, pattern)}", int(flags))
