"""The JSON body of an HTTP target, with placeholders for the case's fields."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text

# Doubled braces, as prompts have them, mean the same as single ones.
_PLACEHOLDER = re.compile(r"\{\{\s*([^\W\d][\w.]*)\s*\}\}|\{([^\W\d][\w.]*)\}")


def names_in(body: Any) -> frozenset[str]:
    """The fields that its placeholders start with."""
    return frozenset(path.partition(".")[0] for path in _paths(body))


def fill(body: Any, values: Mapping[str, Any]) -> Any:
    """A string that is one placeholder becomes that value, of any type. Others get its text.

    The body is filled as data, and only then written as JSON, so no value can break out.
    """
    if isinstance(body, dict):
        return {key: fill(item, values) for key, item in body.items()}
    if isinstance(body, list):
        return [fill(item, values) for item in body]
    if not isinstance(body, str) or "{" not in body:
        return body
    if whole := _PLACEHOLDER.fullmatch(body):
        return _look_up(whole, values)
    return _PLACEHOLDER.sub(lambda match: as_text(_look_up(match, values)), body)


def _paths(body: Any) -> Iterator[str]:
    if isinstance(body, str):
        yield from (match[1] or match[2] for match in _PLACEHOLDER.finditer(body))
    elif isinstance(body, dict):
        for key, item in body.items():
            if item is None and len(body) == 1 and key in ("input", "question", "messages"):
                raise InputError(
                    f'YAML reads {{{key}}} as an object. Write "{{{key}}}", in quotes.'
                )
            yield from _paths(item)
    elif isinstance(body, list):
        for item in body:
            yield from _paths(item)


def _look_up(placeholder: re.Match[str], values: Mapping[str, Any]) -> Any:
    found: Any = values
    for key in (placeholder[1] or placeholder[2]).split("."):
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        if not isinstance(found, Mapping) or key not in found:
            fix = did_you_mean(key, map(str, found)) if isinstance(found, Mapping) else ""
            raise InputError(
                f"the body uses {placeholder[0]}, which this case does not have."
                + (fix or " Add it to the case; for literal braces, put a space after the first.")
            )
        found = found[key]
    return found
