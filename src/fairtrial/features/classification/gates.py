"""Read a change in macro F1 for a `max_drop` or `max_rise` gate.

As for every gate, an unknown score or an unpaired case can never make the gate pass.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from fairtrial.analysis.evidence import ends_of
from fairtrial.analysis.gates.checks import GateCheck, Outcome, undecided, why_too_few_scored
from fairtrial.analysis.gates.regressions import PairCounts, by_estimate, change_text
from fairtrial.analysis.gates.thresholds import more_cases_text
from fairtrial.analysis.sides import Pair, why_unpaired
from fairtrial.core.score import ROUNDING
from fairtrial.features.classification.answers import Answers, paired_units
from fairtrial.features.classification.figures import bound_of, more_needed
from fairtrial.stats.classes import Confusion, macro_f1_difference
from fairtrial.stats.replays import PairedSamples, Replayed, Sample


class _MacroSamples(PairedSamples):
    """Samples whose noise is that of first-order scores, and whose change is the exact one."""

    change = 0.0

    def summary(self) -> Replayed:
        return super().summary()._replace(change=self.change)


def linear_samples(
    pairs: Sequence[tuple[Answers, Answers]], sign: int, change: float | None = None
) -> tuple[PairedSamples, float]:
    """Return the pairs as scores whose mean moves as macro F1 does, and those scores' range.

    A right answer scores 0, and a wrong one what it costs macro F1 times the number of cases.
    So an error in a rare class counts for more, and the rule's allowance for unseen ones grows.
    """
    if not pairs:
        return PairedSamples(1), 1
    sides = [Confusion(cell for pair in pairs for cell in pair[side].cells()) for side in (0, 1)]
    span = len(pairs) * max(side.largest_step() for side in sides)

    def sample(answers: Answers, side: Confusion) -> Sample:
        right = side.influence(answers.expected, answers.expected)
        trials = total = squares = 0.0
        for named, count in answers.named.items():
            score = sign * len(pairs) * (side.influence(answers.expected, named) - right)
            trials, total, squares = (
                trials + count,
                total + count * score,
                squares + count * score**2,
            )
        return Sample(round(trials), total, squares)

    samples = _MacroSamples(span)
    for pair in pairs:
        samples.add(*map(sample, pair, sides))
    before, after = (side.macro_f1 for side in sides)
    samples.change = sign * (after - before) if change is None else change
    samples.baseline_total = before * len(pairs)
    return samples, span


def replayed_samples(check: GateCheck) -> tuple[float, PairedSamples, PairedSamples, PairedSamples]:
    """Return the scores' range, and the samples as seen, at their worst and at their best."""
    assert check.gate.tolerance is not None
    sign, pairs = check.gate.tolerance.sign, list(check.pairs())
    scored = [
        (Answers.of(before), Answers.of(after))
        for before, after in pairs
        if before and after and not why_unpaired(before, after)
    ]
    seen, span = linear_samples(scored, sign)
    if not scored or not _lacks_any(pairs):
        return span, seen, seen, seen
    worst, best = (linear_samples(scored, sign, each)[0] for each in _extremes(pairs, sign, 1))
    return span, seen, worst, best


def _lacks_any(pairs: Iterable[Pair]) -> bool:
    return any(why_unpaired(*pair) or any(case and case.unknown for case in pair) for pair in pairs)


def _extremes(pairs: Iterable[Pair], sign: int, factor: float) -> tuple[float, float]:
    """Return the oriented change with all that is lacking at its worst, and at its best.

    A case with no pair counts only at the worst, so it can never make a gate fail.
    """
    shared: list[tuple[Answers, Answers]] = []
    unshared: list[tuple[Answers, Answers]] = []
    for before, after in pairs:
        case = after or before
        assert case is not None
        unknown = Answers(case.read_classes()[0], {}, 1)
        was, now = (Answers.of(each) if each else unknown for each in (before, after))
        if why_unpaired(before, after) == "changed":
            unshared.append((unknown, unknown))
        elif all(each.named or each.unknown for each in (was, now)):
            (shared if before and after else unshared).append((was, now))

    def change(among: list[tuple[Answers, Answers]], *, is_lowest: bool) -> float:
        was, now = zip(*among, strict=True)
        return sign * (bound_of(now, not is_lowest) - factor * bound_of(was, is_lowest))

    return change(shared + unshared, is_lowest=sign > 0), change(shared, is_lowest=sign < 0)


def evaluate_population(check: GateCheck) -> Outcome:
    """Return the outcome of a gate on the macro F1 of cases like the suite's."""
    gate, pairs, counts = check.gate, list(check.pairs()), PairCounts()
    assert gate.tolerance is not None and gate.level is not None
    sign, factor, line, _ = gate.tolerance
    for pair in pairs:
        counts.add(pair)
    units = paired_units(pairs)
    if (spread := macro_f1_difference(units, factor)) is None:
        return counts.none_paired()
    estimate = spread.estimate(gate.level)
    seen = worst = best = sign * spread.value
    if _lacks_any(pairs):
        worst, best = _extremes(pairs, sign, factor)
    least, most = sorted(sign * (end - line) for end in ends_of(estimate))
    passes, fails = least >= -ROUNDING, most < -ROUNDING
    surely_fails = fails and most + best - seen < -ROUNDING
    if shortfall := why_too_few_scored(
        gate, counts.trials, check.scale, counting_unknown=surely_fails
    ):
        return undecided(f"in the pairs, {shortfall}")

    before = Confusion()
    for (was, _), times in units.items():
        before.add(was, times)
    allowed = (factor - 1) * before.macro_f1
    low, high = (None if end is None else end + allowed for end in (estimate.low, estimate.high))
    outcome = partial(
        Outcome, about="population", change=spread.value + allowed, low=low, high=high
    )
    change = f"the change is {change_text(estimate, gate.tolerance, before.macro_f1, check.scale)}"
    if surely_fails:
        return outcome(verdict="fail", reason=f"{change}, all of it past the limit")
    if passes and least + worst - seen >= -ROUNDING:
        return outcome(verdict="pass", reason=f"{change}, all of it within the limit")
    estimated = by_estimate(*(each - sign * line < -ROUNDING for each in (seen, worst, best)))
    outcome = partial(outcome, verdict="inconclusive", by_estimate=estimated)
    if passes or fails:
        lacks = counts.unknown_text() if counts.unknown else counts.unpaired_text()
        reason = f"{change}, but {lacks} could change the outcome"
        return outcome(reason=reason, too_few=not counts.unknown)
    more = more_cases_text(more_needed(spread.value - line, spread.error, spread.units, gate.level))
    return outcome(
        reason=f"{change}, which could be either side of the limit; {more}", too_few=True
    )
