"""Compare a JSON value with the expected one, path by path."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from fairtrial.core.jsontext import as_text, from_json, to_json
from fairtrial.core.patterns import search
from fairtrial.formats.fixtures import Assertion
from fairtrial.metrics.checks.json import find_json, same_json
from fairtrial.metrics.checks.matching import compiled, plain, shown


@dataclass(slots=True)
class Comparison:
    """Collects what differs, what only a judge can settle, and how much was looked at."""

    prose_keys: Collection[str]
    ignore_missing: bool
    exact: bool
    differences: dict[str, str] = field(default_factory=dict)
    prose: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The expected and the given value at each path whose prose differs."""
    compared: int = 0
    """How many values of the answer were checked. An absent one never counts."""

    def compare(self, expected: Any, given: Any, path: str = "$") -> None:
        if isinstance(expected, dict) and isinstance(given, dict):
            self._compare_objects(expected, given, path)
        elif expected and _are_lists_of_one_length(expected, given):
            for index, (one, other) in enumerate(zip(expected, given, strict=True)):
                self.compare(one, other, f"{path}[{index}]")
        else:
            self.compared += 1
            if not same_json(expected, given, str if self.exact else _folded):
                self.differences[path] = _difference(expected, given)

    def _compare_objects(self, expected: dict[Any, Any], given: dict[Any, Any], path: str) -> None:
        if not expected and path != "$":
            self.compared += 1
        for key, value in expected.items():
            is_prose = key in self.prose_keys and not self.exact
            inner = path_to(key, path)
            if key not in given:
                is_excused = self.ignore_missing or (is_prose and is_empty(value))
                if self.exact or not is_excused:
                    self.differences[inner] = f"missing, expected {shown(value)}"
            elif is_prose:
                self.compared += 1
                if not same_json(value, given[key], _folded):
                    self.prose[inner] = (value, given[key])
            else:
                self.compare(value, given[key], inner)

    def refuse_extra_keys(self, expected: Any, given: Any, path: str = "$") -> None:
        if isinstance(expected, dict) and isinstance(given, dict):
            for key, value in given.items():
                if key in expected:
                    self.refuse_extra_keys(expected[key], value, path_to(key, path))
                else:
                    self.differences[path_to(key, path)] = "not expected"
        elif _are_lists_of_one_length(expected, given):
            for index, (one, other) in enumerate(zip(expected, given, strict=True)):
                self.refuse_extra_keys(one, other, f"{path}[{index}]")


def path_to(key: Any, parent: str = "$") -> str:
    """Return `$.key`, or `$["a.b"]` for a key that would read as a deeper path."""
    name = str(key)
    is_plain = name.isprintable() and not any(sign in name for sign in ".[")
    return f"{parent}.{name}" if is_plain else f"{parent}[{to_json(name)}]"


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)


def _are_lists_of_one_length(one: Any, other: Any) -> bool:
    return isinstance(one, list) and isinstance(other, list) and len(one) == len(other)


def _folded(text: str) -> str:
    return " ".join(plain(text, ignore_case=True).split())


def _difference(expected: Any, given: Any) -> str:
    if isinstance(expected, list) and isinstance(given, list):
        return f"expected a list of {len(expected)}, got {len(given)}: {shown(given)}"
    return f"expected {shown(expected)}, got {shown(given)}"


ABSENT: Any = object()


def subject_of(assertion: Assertion, value: Any) -> Any:
    """Return the value at an assertion's dotted path, or `ABSENT`. With no path, return all."""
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
    """Describe the value that an assertion saw, for a score's reason."""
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


RAW = "raw_output"
COMMAND_KEYS = frozenset({RAW, "stderr", "exit_code"})


@dataclass(frozen=True, slots=True)
class Output:
    value: Any
    problem: str | None = None
    """Why the value is only `raw_output` and its kin, if it is."""
    is_from_command: bool = False
    has_crashed: bool = False


def read_output(answer: Any, asked_for: frozenset[str]) -> Output:
    """Return the answer's JSON, else the text as `raw_output` with any `stderr` and `exit_code`.

    A command that did print JSON gains only those of the three that are `asked_for`.
    """
    if not (isinstance(answer, dict) and answer.keys() == COMMAND_KEYS):
        return _parsed(answer)
    if answer["exit_code"] != 0:
        problem = f"the command exited with {answer['exit_code']}"
        if said := as_text(answer["stderr"]).strip():
            problem += f": {shown(said)}"
        return Output(answer, problem, is_from_command=True, has_crashed=True)
    printed = _parsed(answer[RAW])
    value = printed.value
    if isinstance(value, dict):
        value = {key: answer[key] for key in asked_for} | value
    return Output(value, printed.problem, is_from_command=True)


def _parsed(answer: Any) -> Output:
    if answer is not None and not isinstance(answer, str):
        return Output(from_json(to_json(answer)))  # As it will be once stored: no tuples or models.
    text = as_text(answer)
    try:
        return Output(find_json(text))
    except ValueError:
        problem = f"is not JSON: {shown(text)}" if text.strip() else "is empty"
        return Output({RAW: text}, f"the answer {problem}")
