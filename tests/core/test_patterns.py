import asyncio
import re
import threading
import warnings

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fairtrial.core import patterns
from fairtrial.core.patterns import PatternTimedOut, find_all, search, without_blocking
from tests.support.patterns import ENDLESS, ENDLESS_TEXT

ATOMS = r"\w \W \s \S \d \b \B . ^ $ a e ß é * + ? {2} {,2} {e} {id} {i<=1} {} | ( ) (?: \1"
SETS = r"[ ] [^ [:alpha:] && || ~~ - \[ \N{SPACE} (?#[) (?= (?<! # \\"
PIECES = [*ATOMS.split(), *SETS.split(), " "]
TEXTS = st.text("aAe{}id[]:&|~-_ \n\x1c1²ßSéि\u200d‿", min_size=1, max_size=8)


@settings(max_examples=600, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["", "(?i)", "(?x)", "(?a)", "(?ms)"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=5),
    TEXTS,
)
def test_a_pattern_finds_what_python_finds(flags, pieces, text):
    pattern = flags + "".join(pieces)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        try:
            expected = [match.regs for match in re.finditer(pattern, text)]
        except re.error:
            assume(False)
        assert [match.regs for match in find_all(pattern, text)] == expected


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        ("/users/{id}", "GET /users/{id}", "/users/{id}"),
        ("x{e}", "y", None),
        (r"[^\W\d]+", "1 m²", "m²"),
        (r"\w+", "हिन्दी", "ह"),
        ("(?i)ß", "SS", None),
    ],
)
def test_the_additions_of_the_regex_package_do_not_apply(pattern, text, found):
    match = search(pattern, text)
    assert (match and match[0]) == found


@pytest.mark.parametrize("find", [search, find_all])
def test_an_endless_search_is_stopped(find, monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_SECONDS", 0.05)
    with pytest.raises(PatternTimedOut, match="ran out of time on a text of 81 characters"):
        find(ENDLESS, ENDLESS_TEXT)


async def test_only_a_slow_search_leaves_the_loop(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_SECONDS", 0.05)
    threads = []

    def work(text):
        threads.append(threading.current_thread())
        return search(ENDLESS, text)

    assert await without_blocking(lambda: work("aa"))
    assert threads == [threading.current_thread()]
    with pytest.raises(PatternTimedOut):
        await asyncio.wait_for(without_blocking(lambda: work(ENDLESS_TEXT)), 60)
    assert threads[-1] is not threading.current_thread()
