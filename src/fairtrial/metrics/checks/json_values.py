"""Read the JSON in an answer, and tell whether two JSON values are equal."""

import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

from fairtrial.core.reasoning import split_reasoning

_FENCED = re.compile(r"```[\w-]*[ \t]*\r?\n(.*?)```", re.DOTALL)
_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:["\[\]{\d-]|true|false|null)')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_CITATION = re.compile(r"\[\s*(?:\d{1,3}(?:\s*,\s*\d{1,3})?\s*)?\]")
_INTRODUCED = re.compile(
    r"(?:[:=`>]|\b(?:is|are|be|list|array|json|answer|result|output))[\s*$]*\Z", re.IGNORECASE
)
_SOURCES = re.compile(r"\b(?:sources?|references?|citations?|see)\W*\Z", re.IGNORECASE)
_NEARBY = 30


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


_STRICT = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_json(text: str) -> Any:
    """The whole text as JSON by the standard, which has no NaN; or raise `ValueError`."""
    try:
        return _STRICT.decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def find_json(text: str) -> Any:
    """The whole text as JSON; else its first fenced JSON; else its longest object or list.

    Raises `ValueError` if it has none. A draft in a thinking block is not the answer, and
    neither is a citation such as `[1]`, nor a whole part of a value that is broken or cut off.
    """
    try:
        return parse_json(text)
    except ValueError as error:
        problem = error
    text = split_reasoning(text)[1]
    for part in (*_FENCED.findall(text), *sorted(_bracketed(text), key=len, reverse=True)):
        try:
            return parse_json(part)
        except ValueError:
            continue
    raise problem


def _bracketed(text: str) -> list[str]:
    """Each outermost balanced stretch that opens as JSON does."""
    stretches = []
    position = 0
    while opening := _OPENING.search(text, position):
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            position = token.end()
            if depth == 0:
                if not is_citation(text, opening.start(), position):
                    stretches.append(text[opening.start() : position])
                break
    return stretches


def is_citation(text: str, start: int, end: int) -> bool:
    """Return whether these brackets belong to the prose, as in `[1]`, `[1, 2]`, `[ ]` or `a[0]`.

    They are a value if the text introduces them as one, or if they have a line to themselves.
    """
    if not _CITATION.fullmatch(text, start, end):
        return False
    before, after = text[max(0, start - _NEARBY) : start], text[end : end + _NEARBY]
    if _SOURCES.search(before) or before[-1:].isalnum():
        return True
    beside = before.rpartition("\n")[2] + after.partition("\n")[0]
    return not _INTRODUCED.search(before) and bool(beside.strip(" \t\r.*$"))


def same_json(one: Any, other: Any, form: Callable[[str], str] = str) -> bool:
    """Equality in which `1` is `1.0` but not `true`. Texts are compared in the given form."""
    if isinstance(one, str) and isinstance(other, str):
        return one == other or form(one) == form(other)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[k], other[k], form) for k in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(same_json(a, b, form) for a, b in pairs)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
