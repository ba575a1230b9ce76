"""Pair two sides' cases, and say why a case or a metric has no pair."""

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Literal

from fairtrial.analysis.evidence import contribution
from fairtrial.analysis.sides import Side
from fairtrial.core.score import Scale
from fairtrial.store.record import MetricRecord
from fairtrial.store.tallies import CaseTally

Pair = tuple[CaseTally | None, CaseTally | None]
"""A case as the baseline and as the variant have it."""
Unpaired = Literal["only_baseline", "only_variant", "changed", "unscored", "not_applicable"]


def join_cases(baseline: Side, variant: Side, metric: str) -> Iterator[Pair]:
    """Every case of either side, with `None` for a side that lacks it.

    Where only some of the variant's cases count, the baseline's other cases do not either.
    """
    same_run = baseline.shares_run_with(variant)
    if same_run:
        baseline = replace(baseline, only=variant.only)
    key = attrgetter("position" if same_run else "id")
    wants_strays = same_run or variant.only is None
    befores = baseline.cases(metric, by_id=not same_run)
    before = next(befores, None)
    for after in variant.cases(metric, by_id=not same_run):
        place = key(after)
        while before and key(before) < place:
            if wants_strays:
                yield before, None
            before = next(befores, None)
        if before and key(before) == place:
            yield before, after
            before = next(befores, None)
        else:
            yield None, after
    while before and wants_strays:
        yield before, None
        before = next(befores, None)


def why_unpaired(before: CaseTally | None, after: CaseTally | None) -> Unpaired | None:
    if before is None or after is None:
        return "only_variant" if before is None else "only_baseline"
    if before.fingerprint != after.fingerprint:
        return "changed"
    if before.scored and after.scored:
        return None
    lacks = (not before.scored and before.unknown) or (not after.scored and after.unknown)
    return "unscored" if lacks else "not_applicable"


def paired_values(before: CaseTally, after: CaseTally, scale: Scale) -> tuple[float, float, float]:
    """A paired case's two values and its weight: 1, or the mean of the two sides' events."""
    if not scale.per_event:
        return before.total / before.scored, after.total / after.scored, 1
    (was, had), (now, has) = contribution(before, scale), contribution(after, scale)
    return was / had, now / has, (had + has) / 2


def why_not_comparable(baseline: Side, variant: Side, metric: str) -> str | None:
    if metric not in variant.metrics:
        return f"{variant.name} does not have the metric {metric}"
    return what_changed(
        metric, baseline.metrics.get(metric), variant.metrics[metric], baseline.name
    )


def what_changed(
    metric: str, was: MetricRecord | None, now: MetricRecord, baseline: str
) -> str | None:
    """Why a metric's values now do not mean what they did in the baseline, if so."""
    if was is None:
        return f"{baseline} does not have the metric {metric}"
    remarked = was.scale.model_copy(update={"pass_at": now.scale.pass_at})
    if was.fingerprint != now.fingerprint or remarked != now.scale:
        return f"the code, options or judge of {metric} changed since {baseline}"
    for name, content in now.files.items():
        if was.files.get(name, content) != content:
            return f"{name}, which {metric} depends on, changed since {baseline}"
    return None
