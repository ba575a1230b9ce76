"""Describe the metrics from their declarations: as data, as blocks and as Markdown."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import Field

from fairtrial.core.base import Frozen
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.score import Scale
from fairtrial.metrics.binding import options_of
from fairtrial.metrics.definition import definition_of
from fairtrial.metrics.judging.prompts import prompt_names
from fairtrial.render.blocks import Card, Line, Section, Table


class MetricOption(Frozen):
    required: bool
    default: Any


class MetricEntry(Frozen):
    name: str
    summary: str
    description: str
    """The rest of the metric's docstring, in Markdown."""
    needs: tuple[str, ...]
    """Keys of the item; `a|b` is either."""
    uses: tuple[str, ...]
    scale: Scale
    judge_calls: str
    """The judge calls for each sample, in words."""
    fewest_calls: int = Field(exclude=True)
    prompts: tuple[str, ...]
    options: dict[str, MetricOption]


def entry_for(name: str, function: Callable[..., Any]) -> MetricEntry:
    definition = definition_of(function)
    summary, _, rest = (inspect.getdoc(getattr(function, "func", function)) or "").partition("\n\n")
    options = {}
    for option, parameter in options_of(function).items():
        required = parameter.default is parameter.empty
        default = None if required else from_json(to_json(parameter.default))
        options[option] = MetricOption(required=required, default=default)
    return MetricEntry(
        name=name,
        summary=" ".join(summary.split()),
        description=_sections_as_markdown(rest),
        needs=definition.needs,
        uses=definition.uses,
        scale=definition.scale,
        judge_calls=definition.judge_calls,
        fewest_calls=definition.min_calls + definition.min_calls_per_rival,
        prompts=prompt_names(function),
        options=options,
    )


def catalog_sections(entries: Sequence[MetricEntry]) -> Iterator[Section]:
    rows = [
        [each.name, _needs(each), _range(each.scale), _fewest_calls(each), each.summary]
        for each in entries
    ]
    yield [Table(["metric", "needs", "range, better", "judge calls", "measures"], rows)]
    yield [Line("For a metric's options and exact calls: fairtrial metrics NAME", "quiet")]


def entry_sections(entry: MetricEntry) -> Iterator[Section]:
    lines = [Line(text, "quiet", label) for label, text in _facts(entry).items()]
    yield [Card(f"{entry.name}: {entry.summary}".removesuffix(": "), lines)]
    yield [Line(entry.description)] if entry.description else []


def reference_markdown(entries: Sequence[MetricEntry]) -> str:
    """Return the manual's page of metrics: a table for each family, then each metric in full."""
    parts = []
    for family, grouped in itertools.groupby(entries, lambda each: each.name.rpartition(".")[0]):
        members = list(grouped)
        parts.append(f"### The `{family}` family" if family else "### General metrics")
        rows = ["| Metric | Measures | Judge calls |", "|---|---|---|"]
        for each in members:
            link = f"[`{each.name}`](#{each.name.replace('.', '')})"
            cells = (text.replace("|", r"\|") for text in (link, each.summary, each.judge_calls))
            rows.append(f"| {' | '.join(cells)} |")
        parts.append("\n".join(rows))
        for each in members:
            facts = _facts(each, lambda code: f"`{code}`")
            listed = " · ".join(
                f"**{label.capitalize()}:** {text}" for label, text in facts.items()
            )
            parts += [f"#### `{each.name}`", each.summary, listed, each.description]
    return "\n\n".join(filter(None, parts)) + "\n"


def _facts(entry: MetricEntry, code: Callable[[str], str] = str) -> dict[str, str]:
    scale = entry.scale
    options = (
        f"{code(name)} (required)" if option.required else code(f"{name}={to_json(option.default)}")
        for name, option in entry.options.items()
    )
    needs = [" or ".join(map(code, need.split("|"))) for need in entry.needs]
    needs += ["an embedder" if used == "embedder" else f"a {used}" for used in entry.uses]
    facts = {
        "needs": ", ".join(needs),
        "range": f"{_range(scale)} is better" + "; pooled over events" * scale.per_event,
        "passes at": "no mark" if scale.pass_at is None else f"{scale.pass_at:g}",
        "judge calls": entry.judge_calls,
        "options": ", ".join(options),
        "prompts": ", ".join(map(code, entry.prompts)),
    }
    return {label: text for label, text in facts.items() if text}


def _needs(entry: MetricEntry) -> str:
    keys = [need.partition("|")[0] for need in entry.needs]
    return ", ".join(keys + [used for used in entry.uses if used != "judge"])


def _range(scale: Scale) -> str:
    unit = f" ({scale.unit})" if scale.unit else ""
    return f"{scale.range_text}{unit}, {'higher' if scale.higher_is_better else 'lower'}"


def _fewest_calls(entry: MetricEntry) -> str:
    return entry.judge_calls if entry.judge_calls.isdecimal() else f"{entry.fewest_calls}+"


def _sections_as_markdown(text: str) -> str:
    """Rewrite a docstring's `Args:` and `Example:` sections as Markdown."""

    def as_list(section: re.Match[str]) -> str:
        items = re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", section[1])
        return re.sub(r"(?m)^ {4,}", "  ", items)

    text = re.sub(r"(?m)^Example:\n {4}(.+)", r"Example: `\1`", text)
    return re.sub(r"(?m)^Args:\n((?: {4}.*\n?)+)", as_list, text).strip()
