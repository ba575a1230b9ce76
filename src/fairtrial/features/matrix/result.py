"""Rank the variants of a matrix, and measure the effect of each axis."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fairtrial.analysis.compare import compare_pair, with_holm
from fairtrial.analysis.comparison import Comparison
from fairtrial.analysis.report import pairs_of, sides_of, summary_of
from fairtrial.analysis.sides import Pair, Side, figure_named, join_cases, why_not_comparable
from fairtrial.core import hooks
from fairtrial.core.classes import MACRO_F1
from fairtrial.core.jsontext import to_json
from fairtrial.features.matrix.model import Effect, Matrix, Measure, Standing
from fairtrial.store.record import RunRecord
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import CaseTally, tally_usage

_SidePair = tuple[Side, Side]


def matrix_of(run: StoredRun) -> Matrix:
    """Return the ranked table and the axes' effects, over the variants that the run has."""
    record = run.record
    sides = {name: side for name, side in sides_of(run).items() if record.variants[name].axes}
    cells = {name: record.variants[name].axes for name in sides}
    axes = {
        axis: tuple(dict.fromkeys(own[axis] for own in cells.values()))
        for axis in next(iter(cells.values()))
    }
    metrics, any_side = _metrics(record), next(iter(sides.values()))
    texts: dict[str, dict[str, str]] = {}
    for name, own in cells.items():
        for role, prompt in record.variants[name].prompts.items():
            if own.get(role, "").startswith("#"):
                texts.setdefault(role, {})[own[role]] = prompt.text
    return Matrix(
        metric=metrics[0] if metrics else None,
        axes=axes,
        ranking=tuple(_ranking(run, sides, metrics)),
        effects=_effects(sides, cells, axes, metrics),
        texts=texts,
        scales={metric: any_side.scale_of(metric) for metric in metrics},
    )


def _metrics(record: RunRecord) -> list[str]:
    """Return the metrics and figures to show. The first ranks, and is of quality if any is."""
    names = [gate.metric for gate in record.gates if gate.metric]
    for name, metric in record.metrics.items():
        names += [name] if metric.classes is None else [f"{name}.{MACRO_F1}", name]

    def is_amount(name: str) -> bool:
        return name in record.metrics and record.metrics[name].scale.unit is not None

    return sorted(dict.fromkeys(names), key=is_amount)


def _ranking(run: StoredRun, sides: dict[str, Side], metrics: list[str]) -> Iterator[Standing]:
    measures = {
        name: {metric: _measure(side, metric) for metric in metrics} for name, side in sides.items()
    }
    scores: dict[str, float] = {}
    for name, own in measures.items():
        if metrics and (value := own[metrics[0]].value) is not None:
            sign = 1 if sides[name].scale_of(metrics[0]).higher_is_better else -1
            scores[name] = round(sign * value, 12)
    ranked = sorted(scores, key=lambda name: -scores[name])
    # Chance chose which is first, so the tests allow for every pair that could have been compared.
    among = max(1, len(ranked) * (len(ranked) - 1) // 2)
    behind = [_compare([(sides[ranked[0]], sides[name])], metrics[0], among) for name in ranked[1:]]
    against_first = {each.variant: each for each in with_holm(behind, among)}
    outside = {
        side.name: (baseline, side)
        for baseline, side in pairs_of(run)
        if side.name in scores and baseline.name not in sides
    }
    changes = with_holm([_compare([pair], metrics[0], len(outside)) for pair in outside.values()])
    against_baseline = {each.variant: each for each in changes}
    for name in (*ranked, *(name for name in sides if name not in scores)):
        spent = tally_usage(run, name)
        yield Standing(
            rank=1 + sum(each > scores[name] for each in scores.values())
            if name in scores
            else None,
            variant=name,
            axes=run.record.variants[name].axes,
            metrics=measures[name],
            cost_usd=None if spent.unknown_cost or not spent.calls else spent.cost_usd,
            against_first=against_first.get(name),
            against_baseline=against_baseline.get(name),
        )


def _measure(side: Side, metric: str) -> Measure:
    own = summary_of(side, metric)
    unknown = own.errors + own.pending + (0 if side.alpha else own.missing)
    return Measure(
        value=own.value, low=own.low, high=own.high, approximate=own.approximate, unknown=unknown
    )


def _effects(
    sides: dict[str, Side],
    cells: dict[str, dict[str, str]],
    axes: dict[str, tuple[str, ...]],
    metrics: list[str],
) -> tuple[Effect, ...]:
    """Compare each axis's later values with its first, between variants that differ only in it."""
    by_axes = {tuple(own.values()): sides[name] for name, own in cells.items()}
    asked = []
    for axis, (first, *others) in axes.items():
        for value in others:
            pairs = [
                (replace(baseline, name=first), replace(sides[name], name=value))
                for name, own in cells.items()
                if own[axis] == value
                and (baseline := by_axes.get(tuple((own | {axis: first}).values())))
            ]
            asked += [(axis, pairs, metric) for metric in metrics if pairs]
    compared = with_holm([_compare(pairs, metric, len(asked)) for _, pairs, metric in asked])
    return tuple(
        Effect(axis=axis, combinations=len(pairs), comparison=comparison)
        for (axis, pairs, _), comparison in zip(asked, compared, strict=True)
    )


def _compare(pairs: Sequence[_SidePair], metric: str, among: int) -> Comparison:
    """Compare the pairs as one, so that a case is one piece of evidence however many there are."""
    baseline, variant = pairs[0]
    joined = join_cases(baseline, variant, metric) if len(pairs) == 1 else _pooled(pairs, metric)
    figure = figure_named(variant.metrics, metric)
    if figure and figure.recall_of is None and not why_not_comparable(baseline, variant, metric):
        compare = hooks.load(hooks.CLASSIFICATION["comparisons"])
        macro: Comparison = compare(baseline, variant, figure.metric, joined, recalls=False)[0]
        return macro
    return compare_pair(baseline, variant, metric, among, 0, joined)


def _pooled(pairs: Sequence[_SidePair], metric: str) -> Iterator[Pair]:
    """Yield each case's mean on either side, over the combinations in which both scored it."""

    def position(pair: Pair) -> int:
        return next(case.position for case in pair if case)

    merged = heapq.merge(*(join_cases(*pair, metric) for pair in pairs), key=position)
    for joined in (list(own) for _, own in itertools.groupby(merged, position)):
        both = [(was, now) for was, now in joined if was and now and was.scored and now.scored]
        if both:
            befores, afters = zip(*both, strict=True)
            yield _mean_of(befores), _mean_of(afters)
        else:
            yield joined[0]


def _mean_of(cases: Sequence[CaseTally]) -> CaseTally:
    shares = [(case, 1 / case.scored / len(cases)) for case in cases]
    classes = None
    if cases[0].classes:
        confused: dict[str, float] = {}
        for case, share in shares:
            for name, count in case.read_classes()[1].items():
                confused[name] = confused.get(name, 0) + count * share
        classes = to_json([cases[0].read_classes()[0], confused])
    return cases[0]._replace(
        scored=1,
        total=sum(case.total * share for case, share in shares),
        numerator=sum(case.numerator for case in cases),
        denominator=sum(case.denominator for case in cases),
        classes=classes,
    )
