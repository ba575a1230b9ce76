"""Find a metric by the name that a suite lists it under."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, describe, nearest
from fairtrial.core.usercode import load_function
from fairtrial.metrics import PLAIN_PACKAGES
from fairtrial.metrics.definition import is_declared

ENTRY_POINTS = "fairtrial.metrics"
_FAMILIES = ("rag", "findings", "retrieval", "agent", "evals")

Function = Callable[..., Any]


def find_metric(name: str, folder: Path) -> Function:
    """Find a user's `file.py:name` or `module:name`, else a built-in, else an entry point."""
    if ":" in name:
        return load_function(name, folder)
    family = name.partition(".")[0]
    for package in (family,) if family in _FAMILIES else PLAIN_PACKAGES:
        if found := metrics_of(package, name.rpartition(".")[2]).get(name):
            return found
    if found := _from_entry_points(name).get(name):
        return found
    raise InputError(f'unknown metric "{name}".{_suggestion(name)}')


def all_metrics() -> dict[str, Function]:
    """Return every built-in metric and every metric that a package adds, by name."""
    built_in: dict[str, Function] = {}
    for package in (*PLAIN_PACKAGES, *_FAMILIES):
        for name, function in metrics_of(package).items():
            if function not in built_in.values():  # A second name for one metric is an alias.
                built_in[name] = function
    added = _from_entry_points()
    return built_in | {name: added[name] for name in added if name not in built_in}


def built_in_name(function: Function) -> str | None:
    """Return the name by which a suite lists a built-in metric, or `None` for another function."""
    parts = (getattr(function, "__module__", None) or "").split(".")
    if parts[:2] != ["fairtrial", "metrics"] or parts[2] not in (*PLAIN_PACKAGES, *_FAMILIES):
        return None
    candidates = metrics_of(parts[2], getattr(function, "__name__", None))
    return next((name for name, own in candidates.items() if own is function), None)


def metrics_of(package: str, only: str | None = None) -> dict[str, Function]:
    """Return the metrics in a folder under `metrics`, by the names that suites use.

    With `only`, a function's name, the other metrics may be left out and so never imported.
    """
    module = importlib.import_module(f"fairtrial.metrics.{package}")
    members = getattr(module, "METRICS", None) or {
        name: getattr(module, name) for name in module.__all__ if only in (None, name)
    }
    prefix = f"{package}." if package in _FAMILIES else ""
    return {prefix + name: member for name, member in members.items() if is_declared(member)}


def _from_entry_points(name: str | None = None) -> dict[str, Function]:
    from importlib.metadata import entry_points

    found = {}
    for entry in entry_points(group=ENTRY_POINTS):
        if name in (None, entry.name):
            try:
                found[entry.name] = entry.load()
            except Exception as error:
                raise InputError(
                    f'the metric "{entry.name}" could not be loaded from {entry.value} '
                    f"({describe(error)}). Repair or remove the package that adds it."
                ) from error
    return found


def _suggestion(name: str) -> str:
    names = list(all_metrics())
    # People leave the family out, so bare names are compared too; the first one listed wins.
    spellings = {full.rpartition(".")[2]: full for full in reversed(names)}
    spellings |= {full: full for full in names}
    if (meant := nearest(name, spellings)) is None:
        return " See `fairtrial metrics` for the list, or name your own as file.py:name."
    return f' Did you mean "{spellings[meant]}"?'
