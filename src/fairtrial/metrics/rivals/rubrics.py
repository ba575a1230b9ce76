"""Read a rubric's categories, criteria and weights, and compute the criteria that code measures."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.trace import Trace
from fairtrial.formats.text import read_text
from fairtrial.formats.yaml import Document, as_numbers, parse_yaml
from fairtrial.metrics.binding import read_once

Weights = dict[str, float]

DEFAULT_RUBRIC = "default_rubric.md"
DEFAULT_PROFILE = "default"
_USUAL = ("quality", "efficiency", "performance", "communication")
PROFILES: dict[str, Weights] = {
    "production-critical": dict(zip(_USUAL, (0.60, 0.10, 0.20, 0.10), strict=True)),
    "cost-optimization": dict(zip(_USUAL, (0.30, 0.50, 0.10, 0.10), strict=True)),
    "real-time": dict(zip(_USUAL, (0.30, 0.15, 0.50, 0.05), strict=True)),
}

_KEYS = ("weights", "profiles", "name", "description", "version")
# The judge's reply and the export use these keys for something else.
_TAKEN = ("reason", "average", "weighted_total")
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n)(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"##[ \t]+(.+?)[ \t#]*")
_BULLET = re.compile(r"[-*+][ \t]+")
_CRITERION = re.compile(r"[*`]*(\w[\w -]{0,40}?)[*`]*(?::(.*))?")

# Nobody notices a difference below this, and a ratio of two such times is only noise.
_INSTANT_MS = 100.0


@dataclass(frozen=True, slots=True)
class Rubric:
    categories: dict[str, list[str]]
    """Each category's criteria."""
    profiles: dict[str, Weights]
    """Each profile's weights, which sum to 1. The file's own `weights` are `default`."""
    text: str
    """What the judge reads: the file without its weights and its measured criteria."""

    @property
    def judged(self) -> tuple[str, ...]:
        names = (name for criteria in self.categories.values() for name in criteria)
        return tuple(name for name in names if name not in MEASURES)


def read_rubric(path: Path | str | None) -> Rubric:
    """Read the rubric in a file, or the default rubric. Raises `InputError` for a mistake."""
    file = Path(__file__).with_name(DEFAULT_RUBRIC) if path is None else Path(path)
    return read_once(_read, file)


def _read(path: Path) -> Rubric:
    text = read_text(path)
    front = _FRONT_MATTER.match(text)
    document = parse_yaml(front[2], str(path), 1 + front[1].count("\n")) if front else None
    if not (front and document and isinstance(document.value, dict)):
        raise InputError(
            "a rubric starts with its weights between two `---` lines, as in "
            "`weights: {accuracy: 70, clarity: 30}`. Add them.",
            f"{path}:1",
        )
    for key in document.value.keys() - set(_KEYS):
        hint = did_you_mean(key, _KEYS) or f" The keys here are {', '.join(_KEYS)}."
        raise InputError(f'unknown key "{key}".{hint}', document.place(key))

    lines = enumerate(text[front.end() :].split("\n"), start=1 + front[0].count("\n"))
    categories, shown = _categories(lines, path)
    rubric = Rubric(categories, _profiles(document, list(categories)), shown)
    if not rubric.judged:
        raise InputError(
            "this rubric gives the judge nothing to rate. Add a `## category`, with lines "
            "such as `- accuracy: what a good answer does` under it.",
            str(path),
        )
    return rubric


def _categories(lines: Iterator[tuple[int, str]], path: Path) -> tuple[dict[str, list[str]], str]:
    categories: dict[str, list[str]] = {}
    criteria: list[str] | None = None
    shown, fenced = [], False
    for number, line in lines:
        place, name = f"{path}:{number}", None
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if fenced:
            pass
        elif heading := _HEADING.fullmatch(line):
            criteria = categories.setdefault(_free_name(heading[1], list(categories), place), [])
        elif criteria is not None and (bullet := _BULLET.match(line)):
            found = _CRITERION.fullmatch(line[bullet.end() :].strip())
            used = [each for names in categories.values() for each in names]
            name = found and _free_name(found[1], used, place)
            if not (found and name and (name in MEASURES or (found[2] or "").strip())):
                hint = did_you_mean(name or "", MEASURES)
                raise InputError(f"write a criterion as `- name: what is good`.{hint}", place)
            criteria.append(name)
        if name not in MEASURES:
            shown.append(line)
    # A category that lists no criteria is one itself.
    for category in [name for name, names in categories.items() if not names]:
        used = [each for names in categories.values() for each in names]
        categories[category].append(_free_name(category, used, str(path)))
    return categories, "\n".join(shown).strip()


def _free_name(written: str, used: list[str], place: str) -> str:
    name = _name(written)
    if name in used or name in _TAKEN:
        raise InputError(f'the name "{name}" is already in use. Choose another.', place)
    return name


def _name(written: str) -> str:
    return re.sub(r"[\s-]+", "_", written.strip().lower())


def _profiles(document: Document, categories: list[str]) -> dict[str, Weights]:
    own = document.value.get("profiles") or {}
    if not isinstance(own, dict) or DEFAULT_PROFILE in own:
        raise InputError(
            "`profiles` gives weights under each name but `default`, as in "
            "`profiles: {strict: {accuracy: 90, clarity: 10}}`.",
            document.place("profiles"),
        )
    given = {DEFAULT_PROFILE: (document.value.get("weights"), document.place("weights"))}
    if set(categories) <= set(_USUAL):
        given |= {name: ({c: usual[c] for c in categories}, "") for name, usual in PROFILES.items()}
    given |= {name: (weights, document.place("profiles", name)) for name, weights in own.items()}
    return {name: _weights(weights, categories, place) for name, (weights, place) in given.items()}


def _weights(given: Any, categories: list[str], place: str) -> Weights:
    if not isinstance(given, dict):
        raise InputError("give each category a weight, as in {accuracy: 70, clarity: 30}.", place)
    weights = {_name(name): weight for name, weight in as_numbers(given).items()}
    for name, weight in weights.items():
        if name not in categories:
            hint = did_you_mean(name, categories) or " Add it, or remove the weight."
            raise InputError(f'"{name}" has a weight, and there is no `## {name}`.{hint}', place)
        if type(weight) not in (int, float) or not 0 <= weight < math.inf:
            raise InputError(f'the weight of "{name}" is {weight}. Give a number from 0 up.', place)
    for name in categories:
        if name not in weights:
            raise InputError(f'the category "{name}" has no weight. Give it one.', place)
    if not (total := math.fsum(weights.values())):
        raise InputError("no weight is above 0. Raise one.", place)
    return {name: weights[name] / total for name in categories}


def _tokens(trace: Trace) -> float | None:
    usage = trace.usage
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    return usage.input_tokens + usage.output_tokens or None  # No answer is made of no tokens.


def _iterations(trace: Trace) -> float | None:
    counts = [call.calls for call in trace.model_calls]
    return None if None in counts else sum(filter(None, counts)) or None


def _time(trace: Trace) -> float | None:
    return None if trace.duration_ms is None else max(trace.duration_ms, _INSTANT_MS)


MEASURES: dict[str, Callable[[Trace], float | None]] = {
    "token_usage": _tokens,
    "iterations": _iterations,
    "response_time": _time,
}


def measured(criterion: str, own: Trace | None, finished: Sequence[Trace]) -> float | None:
    """Return the least that any finished variant spent ÷ what `own` spent; 0 if `own` is `None`.

    If one of them is unknown it is `None` for all, so that all are weighed on the same criteria.
    """
    measure = MEASURES[criterion]
    amounts = [measure(trace) for trace in finished]
    if None in amounts:
        return None
    spent = own and measure(own)
    return min(filter(None, amounts)) / spent if spent else 0.0
