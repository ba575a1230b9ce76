"""Draw a matrix as one ranked table, and one table of the axes' effects."""

import itertools
from collections.abc import Iterator
from functools import partial

from fairtrial.analysis.comparison import Comparison
from fairtrial.core.numbers import count_of, figure, money, signed
from fairtrial.features.matrix.model import Matrix, Standing
from fairtrial.render.blocks import (
    APPROXIMATE_NOTE,
    Block,
    Line,
    Section,
    Table,
    bounds_text,
    estimate_text,
    one_line,
)
from fairtrial.render.comparison import interval_end

_MOST_NAMED = 3


def matrix_sections(matrix: Matrix) -> Iterator[Section]:
    """Yield the ranking, the effects, and what they come to."""
    yield list(_ranking(matrix))
    yield list(_effects(matrix))
    if sentences := [*_leader(matrix), *_what_matters(matrix)]:
        yield [Line(" ".join(sentences), "strong", "In short:")]


def _ranking(matrix: Matrix) -> Iterator[Block]:
    title = f"Ranked by {matrix.metric}, with 95% intervals" if matrix.metric else "Variants"
    yield Line(one_line(title), "strong")
    first, *others = list(matrix.scales) or [""]

    def value(row: Standing, metric: str) -> str:
        show, own = partial(figure, scale=matrix.scales[metric]), row.metrics[metric]
        return estimate_text(own, show) if metric == first else show(own.value)

    header = ["rank", "variant", first, "against the top", "against its baseline", *others]
    rows = [
        [
            str(row.rank or "–"),
            one_line(row.variant),
            first and value(row, first),
            _finding(row.against_first),
            _finding(row.against_baseline),
            *(value(row, metric) for metric in others),
            "" if row.cost_usd is None else money(row.cost_usd),
        ]
        for row in matrix.ranking
    ]
    keep = [any(column) for column in zip(*rows, strict=True)]
    header, *rows = (list(itertools.compress(row, keep)) for row in ([*header, "spent"], *rows))
    yield Table(header, rows, numbers=("rank", *others, "spent"))
    for row in matrix.ranking:
        lacks = [f"{own.unknown:,} on {name}" for name, own in row.metrics.items() if own.unknown]
        if lacks:
            text = f"trials with no score are left out: {', '.join(lacks)}"
            yield Line(text, "warning", f"{one_line(row.variant)}:")
    for axis, texts in matrix.texts.items():
        for name, text in texts.items():
            yield Line(one_line(text, 100), "quiet", f"{axis}={name}:")


def _finding(each: Comparison | None) -> str:
    if each is None:
        return ""
    words = each.finding.replace("_", " ")
    return f"{signed(each.difference, each.scale)} {words}" if each.pairs else words


def _effects(matrix: Matrix) -> Iterator[Block]:
    rows = []
    for effect in matrix.effects:
        each = effect.comparison
        show = partial(interval_end, scale=each.scale)
        rows.append(
            [
                one_line(effect.axis, 40),
                f"{one_line(each.baseline, 60)} to {one_line(each.variant, 60)}",
                one_line(each.metric),
                signed(each.difference, each.scale),
                bounds_text(each, show, approximate=each.approximate),
                each.finding.replace("_", " "),
            ]
        )
    if not rows:
        return
    yield Line("The effect of each axis, case by case and with the other axes alike", "strong")
    header = ["axis", "change", "metric", "difference", "95% interval", "finding"]
    yield Table(header, rows, numbers=("difference",))
    compared = [effect.comparison for effect in matrix.effects]
    if any(each.finding == "cannot_tell" != each.interval_finding for each in compared):
        text = "A finding allows for all these rows, so an interval that excludes 0 is not enough."
        yield Line(text, "quiet")
    if any(each.approximate for each in compared):
        yield APPROXIMATE_NOTE


def _leader(matrix: Matrix) -> Iterator[str]:
    top, *rest = matrix.ranking
    compared = [row.against_first for row in rest if row.against_first]
    if not compared:
        return
    close = [one_line(each.variant) for each in compared if each.finding != "worse"]
    is_tied = rest[0].rank == top.rank
    lead = f"{one_line(top.variant)} {'shares first place' if is_tied else 'is first'}"
    lead += f" on {one_line(matrix.metric)}"
    if not close:
        yield f"{lead}, and better than every other variant."
        return
    others = " or ".join(close) if len(close) <= _MOST_NAMED else count_of(len(close), "other")
    yield f"{lead}, but these cases cannot tell it from {others}."


def _what_matters(matrix: Matrix) -> Iterator[str]:
    effects = [effect for effect in matrix.effects if effect.comparison.metric == matrix.metric]
    clear = [effect for effect in effects if effect.comparison.finding in ("better", "worse")]
    if clear:
        largest = max(clear, key=lambda effect: abs(effect.comparison.difference or 0))
        each = largest.comparison
        yield (
            f"The largest effect is that of {one_line(largest.axis)}: on average, "
            f"{one_line(each.variant)} is {each.finding} than {one_line(each.baseline)} by "
            f"{figure(abs(each.difference or 0), each.scale)}."
        )
    elif effects:
        yield f"No axis has a clear effect on {one_line(matrix.metric)}."
