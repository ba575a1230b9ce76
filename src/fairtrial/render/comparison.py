"""Draw comparisons and repeats as blocks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fairtrial.analysis.compare import Comparison
from fairtrial.analysis.repeats import PassRate, Reliability, Repeats
from fairtrial.analysis.sides import UNMATCHED
from fairtrial.core.numbers import count_of, figure, p_text, signed
from fairtrial.render.blocks import (
    APPROXIMATE_NOTE,
    Block,
    Card,
    Line,
    Section,
    Table,
    bounds_text,
    estimate_text,
    one_line,
)

if TYPE_CHECKING:
    from fairtrial.analysis.compare_runs import Compared

WORSENED_SHOWN = 3
_FLAKY_SHOWN = 5
_LEFT_OUT = UNMATCHED | {
    "unscored": "with no score on one side or both",
    "not_applicable": "not applicable on one side or both",
}


def compared_sections(compared: "Compared") -> Iterator[Section]:
    """Yield every section that `fairtrial compare` shows."""
    yield [Line(notice, "warning", "Note:") for notice in compared.notices]
    yield from worsened_sections(compared.comparisons)
    yield from repeats_sections(compared.repeats)
    yield from comparison_sections(compared.slices)
    yield from comparison_sections(compared.comparisons)
    if compared.promoted:
        yield [Line(f'Promoted to the baseline "{compared.promoted}".', "strong")]


def comparison_sections(comparisons: Sequence[Comparison]) -> Iterator[Section]:
    """Yield a table of differences for each pair of sides, with remarks on reading the table."""
    tables: dict[tuple[str, ...], list[Comparison]] = {}
    for each in comparisons:
        tables.setdefault((each.variant, each.baseline, *(each.slice or ())), []).append(each)
    for (variant, baseline, *keys), rows in tables.items():
        title = f"{variant} against {baseline}" + "".join(f", by {key}" for key in keys)
        blocks: list[Block] = [Line(title, "strong")]
        if paired := [each for each in rows if each.pairs]:
            blocks.append(_table(paired, keys))
        if not keys:
            blocks += [line for each in rows for line in remarks_on(each)]
        if any(each.approximate for each in paired):
            blocks.append(APPROXIMATE_NOTE)
        yield blocks


def worsened_sections(
    comparisons: Sequence[Comparison], most: int = WORSENED_SHOWN
) -> Iterator[Section]:
    """Yield a card for each case that lost most, with both answers. Time and cost are skipped."""
    shown: set[tuple[str, str, str]] = set()
    for each in comparisons:
        if each.scale.unit:
            continue
        for case in each.worsened[:most]:
            if (key := (each.baseline, each.variant, case.case)) in shown:
                continue
            shown.add(key)
            change = f"{figure(case.baseline_value)} to {figure(case.value)}"
            answers = ((each.baseline, case.baseline_answer), (each.variant, case.answer))
            lines = [
                Line("(not kept)" if text is None else one_line(text) or "(empty)", "quiet", name)
                for name, text in answers
            ]
            if case.input:
                lines.insert(0, Line(one_line(case.input), "quiet", "input"))
            yield [Card(f"{one_line(case.case)} got worse: {each.metric} from {change}", lines)]


def repeats_sections(repeats: Mapping[str, Repeats]) -> Iterator[Section]:
    """Yield a table of pass@k and pass^k for whole trials, and for any metric that differs."""
    rows, lines = [], []
    for variant, own in repeats.items():
        others = {name: each for name, each in own.metrics.items() if each != own.trials}
        for name, reliability in (("whole trials", own.trials), *others.items()):
            for k, rate in reliability.pass_at_k.items():
                rates = map(estimate_text, (rate, reliability.pass_all_k[k]))
                rows.append([variant, name, str(k), *rates, _cases(rate)])
        if own.trials.flaky:
            label = f"Flaky in {variant}:" if len(repeats) > 1 else "Flaky:"
            lines.append(Line(_flaky(own.trials), "warning", label))
    if rows:
        first = 0 if len(repeats) > 1 else 1
        header = ["variant", "repeats of", "k", "pass@k", "pass^k", "cases"]
        yield [Table(header[first:], [row[first:] for row in rows], numbers=("k",)), *lines]


def _table(comparisons: list[Comparison], keys: list[str]) -> Table:
    figures = ["from", "to", "difference", "95% interval", "p (Holm)", "effect"]
    header = ["metric", *keys, *figures, "wins/ties/losses", "finding"]
    rows = [
        [
            each.metric,
            *(one_line(value, 40) for value in (each.slice or {}).values()),
            figure(each.baseline_value, each.scale),
            figure(each.value, each.scale),
            signed(each.difference, each.scale),
            bounds_text(each, partial(signed, scale=each.scale), approximate=each.approximate),
            p_text(each.p_holm),
            "–" if each.effect_size is None else f"{each.effect_size:+.2f}",
            f"{each.wins:,}/{each.ties:,}/{each.losses:,}",
            each.finding.replace("_", " "),
        ]
        for each in comparisons
    ]
    return Table(header, rows, numbers=("from", "to", "difference", "p (Holm)", "effect"))


def remarks_on(each: Comparison) -> Iterator[Line]:
    """Yield what a reader should know about a comparison, such as the cases left out."""
    label = f"{each.metric}:"
    if each.problem:
        yield Line(f"not compared: {each.problem}", "warning", label)
    if left_out := [f"{count:,} {_LEFT_OUT[why]}" for why, count in each.left_out if count]:
        yield Line(f"cases left out: {', '.join(left_out)}", "warning", label)
    before, after = each.baseline_unscored, each.unscored
    if before.unknown or after.unknown:
        counts = f"{before.unknown:,} in {each.baseline}, {after.unknown:,} in {each.variant}"
        yield Line(f"trials that are errors, pending or missing: {counts}", "warning", label)
    if each.more_not_applicable:
        yield Line(
            f"{each.variant} is not applicable more often ({after.not_applicable:,} of "
            f"{after.trials:,} trials, against {before.not_applicable:,} of {before.trials:,}), "
            "so its value may rest on easier cases",
            "warning",
            label,
        )
    low, high = each.scale.low, each.scale.high
    span = math.inf if low is None or high is None else high - low
    if each.finding == "cannot_tell" and each.detectable is not None:
        units = count_of(each.units, "pair" if each.units == each.pairs else "group")
        reach = f"can detect a difference of about {figure(each.detectable, each.scale)} or more"
        if each.detectable > span:
            reach = "cannot reliably detect any difference"
        yield Line(f"{units} {reach}", "quiet", label)


def _cases(rate: PassRate) -> str:
    too_few = f" ({rate.too_few:,} more with too few scored)" if rate.too_few else ""
    return f"{rate.cases:,}{too_few}"


def _flaky(reliability: Reliability) -> str:
    ids = [one_line(case, 40) for case in reliability.flaky_cases[:_FLAKY_SHOWN]]
    more = ", …" if reliability.flaky > len(ids) else ""
    return f"{count_of(reliability.flaky, 'case')} both passed and failed: {', '.join(ids)}{more}"
