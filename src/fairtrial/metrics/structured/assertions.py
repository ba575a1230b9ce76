"""Decide the assertions that need no judge."""

import re
import unicodedata
from typing import Any

from fairtrial.core.jsontext import as_text
from fairtrial.core.patterns import search
from fairtrial.formats.fixture_files import Assertion
from fairtrial.metrics.checks.matching import compiled, shown
from fairtrial.metrics.structured.comparison import is_empty

ABSENT: Any = object()


def subject_of(assertion: Assertion, value: Any) -> Any:
    """What the assertion's dotted path leads to, or `ABSENT`. With no path, the whole value."""
    if not assertion.field:
        return ABSENT if is_empty(value) else value
    for step in assertion.field.split("."):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


def holds(assertion: Assertion, subject: Any) -> bool:
    """If the field is missing, `empty` holds and every other assertion fails, negated or not."""
    if subject is ABSENT:
        return assertion.type == "empty" and not assertion.negate
    return _test(assertion, subject) != assertion.negate


def described(assertion: Assertion, subject: Any) -> str:
    """What the assertion saw, for a reason."""
    seen = "missing" if subject is ABSENT else shown(subject)
    return f"{assertion.field or 'the answer'} is {seen}"


def _test(assertion: Assertion, subject: Any) -> bool:
    match assertion.type:
        case "empty":
            return is_empty(subject)
        case "non_empty":
            return not is_empty(subject)
        case "field_true":
            return subject is True
    text = "null" if subject is None else unicodedata.normalize("NFC", as_text(subject))
    if assertion.type == "regex":
        patterns = [assertion.pattern]
    elif assertion.type == "contains":
        patterns = [re.escape(assertion.substring)]
    else:
        patterns = [re.escape(part) for part in assertion.substrings if part]
    return all(search(compiled(pattern), text, assertion.regex_flags) for pattern in patterns)
