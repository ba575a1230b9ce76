"""Estimate and compare the figures of `classification`: macro F1, and each class's recall."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fairtrial.analysis.compare import compare_pair
from fairtrial.analysis.comparison import Comparison
from fairtrial.analysis.evidence import Evidence
from fairtrial.analysis.sides import Pair, Side
from fairtrial.core.classes import MACRO_F1, RECALL, class_key
from fairtrial.core.score import Scale
from fairtrial.features.classification.answers import Answers, paired_units, units_of
from fairtrial.stats.classes import Confusion, macro_f1, macro_f1_difference, swap_test
from fairtrial.stats.means import Estimate
from fairtrial.stats.power import units_needed
from fairtrial.store.tallies import CaseTally


class MacroEvidence(Evidence):
    """One variant's answers, read as macro F1. A `fill` gives a bound on the unknown trials."""

    def __init__(self, cases: Iterable[CaseTally], scale: Scale, fill: float | None = None) -> None:
        cases = list(cases)
        super().__init__(cases, scale, fill)
        answers = list(map(Answers.of, cases))
        groups = (case.group for case in cases)
        cells = (each.cells(fill) for each in answers)
        self._spread = macro_f1(units_of(zip(groups, cells, strict=True)))
        if self._spread and fill is not None:
            value = bound_of(answers, fill)
            centre = self._spread.centre + value - self._spread.value
            self._spread = self._spread._replace(value=value, centre=centre)

    @property
    def mean(self) -> float:
        assert self._spread is not None
        return self._spread.value

    def estimate(self, confidence: float = 0.95) -> Estimate | None:
        return self._spread.estimate(confidence) if self._spread else None

    def more_needed(self, line: float, confidence: float) -> int | None:
        assert self._spread is not None
        value, _, error, units, *_ = self._spread
        return more_needed(value - line, error, units, confidence)


def more_needed(distance: float, error: float, units: int, confidence: float) -> int | None:
    """Estimate how many more units would tell a value from a line at this distance."""
    needed = units_needed(error * math.sqrt(units), distance, confidence)
    return None if needed is None else max(1, needed - units)


def bound_of(answers: Sequence[Answers], fill: float) -> float:
    """Return the most (`fill` 1) or the least that macro F1 can be, whatever is not yet known.

    At worst an unknown trial is a miss, and also a false alarm in the class where that costs most.
    """
    confusion = Confusion(cell for each in answers for cell in each.cells(fill))
    unknown = 0 if fill else sum(each.unknown_share for each in answers)
    return max(0.0, confusion.macro_f1 - unknown * max(map(confusion.cost, confusion.cases)))


def compare_figures(
    baseline: Side, variant: Side, metric: str, joined: Iterable[Pair], *, recalls: bool = True
) -> list[Comparison]:
    """Compare macro F1, and then each class's recall, on the joined cases of `metric`."""
    pairs = list(joined)
    compared = [_compare_macro_f1(baseline, variant, f"{metric}.{MACRO_F1}", pairs)]
    by_class: dict[str, list[Pair]] = defaultdict(list)
    for before, after in pairs if recalls else ():
        if before and after:
            by_class[after.read_classes()[0]].append((before, after))
    for name in variant.metrics[metric].classes or ():
        if own := by_class.get(class_key(name)):
            figure = f"{metric}.{RECALL}{name}"
            compared.append(compare_pair(baseline, variant, figure, len(by_class), 0, own))
    return [each.model_copy(update={"part_of": metric}) for each in compared]


def _compare_macro_f1(baseline: Side, variant: Side, name: str, pairs: list[Pair]) -> Comparison:
    """Return the comparison, whose counts of cases are those of the accuracy."""
    counted = compare_pair(
        replace(baseline, alpha=None), replace(variant, alpha=None), name, 1, 0, pairs
    )
    units = paired_units(pairs)
    if (spread := macro_f1_difference(units)) is None:
        return counted
    before = Confusion()
    for (was, _), times in units.items():
        before.add(was, times)
    fields: dict[str, Any] = dict.fromkeys(("low", "high", "p_value", "test"))
    if not (baseline.alpha or variant.alpha):  # An early stop leaves no valid interval for this.
        estimate = spread.estimate()
        fields = {"low": estimate.low, "high": estimate.high}
        fields |= {"p_value": swap_test(units), "test": "sampled swaps"}
    fields |= {"baseline_value": before.macro_f1, "value": before.macro_f1 + spread.value}
    fields |= {"difference": spread.value, "effect_size": None, "detectable": None}
    return counted.model_copy(update=fields)
