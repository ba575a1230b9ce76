"""Compare a JSON value with the expected one, path by path."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from fairtrial.core.jsontext import to_json
from fairtrial.metrics.checks.json_values import same_json
from fairtrial.metrics.checks.matching import plain, shown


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
    """`$.key`, or `$["a.b"]` for a key that would read as a deeper path."""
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
