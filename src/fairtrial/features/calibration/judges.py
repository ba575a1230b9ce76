"""Measure a judge's agreement with labels and its biases, and rank several judges."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fairtrial.analysis.agreement import (
    PAIR_LEVELS,
    Levels,
    Rating,
    agreement_of,
    by_unit,
    interval_of,
    levels_for,
    rate_of,
)
from fairtrial.core.score import Scale
from fairtrial.features.calibration.model import (
    Calibration,
    CalibrationReport,
    CommonestError,
    Disagreement,
    LengthBias,
    Material,
    PositionBias,
    Standing,
)
from fairtrial.stats.agreement import combine_orders, order_effect
from fairtrial.stats.means import estimate_mean
from fairtrial.stats.paired import holm, sign_flip

DISAGREEMENTS_KEPT = 10


class Judgement(NamedTuple):
    """A label beside the judge's verdict, which is `None` if it could not be read.

    Of a pair, both are A's share of the win, whichever answer was shown first.
    """

    id: str
    unit: Hashable
    label: float
    verdict: float | None
    material: Material
    swapped: float | None = None
    """The verdict with B shown first."""
    samples: tuple[float | None, ...] = ()
    reason: str | None = None
    error: str | None = None
    """Why there is no verdict."""
    applies: bool = True
    """False where the metric found that it does not, which can depend on the judge."""


@dataclass(slots=True)
class Judged:
    """One judge's work on one set of labelled records."""

    judge: str
    scale: Scale | None
    """`None` for pairs."""
    judgements: list[Judgement] = field(default_factory=list)
    both_orders: bool = False
    metric: str | None = None
    run: str | None = None
    cost_per_1000: float | None = None
    unlabelled: int = 0
    not_judged: int = 0
    notices: list[str] = field(default_factory=list)


def measure_judges(judges: Sequence[Judged]) -> CalibrationReport:
    """Compare each judge with its labels, and rank the judges that saw the same records."""
    calibrations = [_calibration(_where_it_applies(judged)) for judged in judges]
    rivals = defaultdict(list)
    for judged, calibration in zip(judges, calibrations, strict=True):
        records = tuple(
            (j.label, j.material.input, j.material.answer, j.material.other_answer)
            for j in judged.judgements
        )
        rivals[judged.metric, judged.both_orders, records].append((judged, calibration))
    rankings = tuple(_ranking(own) for own in rivals.values() if len(own) > 1)
    return CalibrationReport(judges=tuple(calibrations), rankings=rankings)


def _where_it_applies(judged: Judged) -> Judged:
    kept = [each for each in judged.judgements if each.applies]
    left_out = len(judged.judgements) - len(kept)
    return replace(judged, judgements=kept, not_judged=judged.not_judged + left_out)


def _calibration(judged: Judged) -> Calibration:
    judgements, levels = judged.judgements, _levels(judged)
    agreement = agreement_of(_ratings(judgements), levels)
    calibration = Calibration(
        judge=judged.judge,
        metric=judged.metric,
        run=judged.run,
        pairs=judged.scale is None,
        records=len(judgements),
        errors=len(judgements) - agreement.compared,
        commonest_error=_commonest_error(judgements),
        unlabelled=judged.unlabelled,
        not_judged=judged.not_judged,
        agreement=agreement,
        agreed_of_all=rate_of(_agreements(judgements, levels)),
        length_bias=_length_bias(judged),
        self_consistency=rate_of(
            (each.unit, len(set(each.samples)) == 1) for each in judgements if each.samples[1:]
        ),
        cost_per_1000=judged.cost_per_1000,
        disagreements=_worst(_final(judged), levels),
        notices=tuple(judged.notices),
    )
    if not judged.both_orders:
        return calibration
    swapped = [each._replace(verdict=each.swapped) for each in judgements]
    return calibration.model_copy(
        update={
            "swapped": agreement_of(_ratings(swapped), levels),
            "swapped_of_all": rate_of(_agreements(swapped, levels)),
            "position_bias": _position_bias(judgements),
        }
    )


def _commonest_error(judgements: Sequence[Judgement]) -> CommonestError | None:
    """Return the commonest error. Errors that differ only in a number or an id count as one."""
    errors = [each.error for each in judgements if each.error]
    kinds = [re.sub(r"(?<!HTTP )\b[\w,-]*\d[\w,-]*", "", error) for error in errors]
    if not kinds:
        return None
    ((kind, count),) = Counter(kinds).most_common(1)
    return CommonestError(message=errors[kinds.index(kind)], count=count)


def _levels(judged: Judged) -> Levels | None:
    if judged.scale is None:
        return PAIR_LEVELS
    # A label counts towards the levels even where the judge gave nothing.
    ratings = [Rating(each.label, each.label, each.unit) for each in judged.judgements]
    return levels_for(ratings + _ratings(judged.judgements), judged.scale)


def _ratings(judgements: Sequence[Judgement]) -> list[Rating]:
    return [Rating(j.label, j.verdict, j.unit) for j in judgements if j.verdict is not None]


def _agreements(
    judgements: Sequence[Judgement], levels: Levels | None
) -> Iterator[tuple[Hashable, bool]]:
    for each in judgements:
        if levels:
            verdict = None if each.verdict is None else levels.of(each.verdict)
            yield each.unit, verdict == levels.of(each.label)


def _final(judged: Judged) -> list[Judgement]:
    """Return the judgements with both orders combined: a win needs both orders."""
    if not judged.both_orders:
        return judged.judgements
    return [
        each._replace(verdict=combine_orders(each.verdict, each.swapped))
        for each in judged.judgements
    ]


def _position_bias(judgements: Sequence[Judgement]) -> PositionBias:
    effect = order_effect((each.verdict, each.swapped) for each in judgements)
    read = [each for each in judgements if None not in (each.verdict, each.swapped)]
    orders = [(each.verdict, each.swapped) for each in read]
    return PositionBias(
        right_in_both=rate_of((j.unit, j.verdict == j.swapped == j.label) for j in read),
        same_in_both=rate_of((j.unit, j.verdict == j.swapped) for j in read),
        always_first=orders.count((1, 0)),
        always_second=orders.count((0, 1)),
        first_place_wins=interval_of(effect.first_place_wins),
        unreadable=effect.unreadable,
    )


def _length_bias(judged: Judged) -> LengthBias | None:
    wins = []
    for each in _final(judged):
        a, b = each.material.answer or "", each.material.other_answer
        if b is not None and len(a) != len(b) and each.verdict is not None:
            a_is_longer = len(a) > len(b)
            shares = (
                (each.label, each.verdict) if a_is_longer else (1 - each.label, 1 - each.verdict)
            )
            wins.append(Rating(*shares, each.unit))
    if not wins:
        return None
    differences = by_unit((win.unit, win.verdict - win.label) for win in wins)
    return LengthBias(
        pairs=len(wins),
        judge=sum(win.verdict for win in wins) / len(wins),
        labels=sum(win.label for win in wins) / len(wins),
        difference=interval_of(estimate_mean(differences, -1, 1, binary=False)),
    )


def _worst(judgements: Sequence[Judgement], levels: Levels | None) -> tuple[Disagreement, ...]:
    level = levels.of if levels else float
    wrong = [
        Disagreement(
            id=each.id,
            label=each.label,
            verdict=each.verdict,
            reason=each.reason,
            **dict(each.material),
        )
        for each in judgements
        if each.verdict is not None and level(each.verdict) != level(each.label)
    ]
    wrong.sort(key=lambda each: -abs(each.verdict - each.label))
    return tuple(wrong[:DISAGREEMENTS_KEPT])


def _ranking(rivals: list[tuple[Judged, Calibration]]) -> tuple[Standing, ...]:
    """Rank by agreement, or by rank correlation if a judge has no levels, and then by cost."""
    # To pass over a record that another judge decided is to get it wrong.
    records = zip(*(judged.judgements for judged, _ in rivals), strict=True)
    in_play = [any(each.applies for each in record) for record in records]
    outcomes = [
        list(itertools.compress(_agreements(_final(judged), _levels(judged)), in_play))
        for judged, _ in rivals
    ]
    by_level = all(outcomes)
    standings = [
        Standing(
            rank=0,
            judge=calibration.judge,
            run=calibration.run,
            agreed=rate_of(own) if by_level else None,
            rank_correlation=calibration.agreement.rank_correlation,
            cost_per_1000=calibration.cost_per_1000,
            p_holm=None,
        )
        for (_, calibration), own in zip(rivals, outcomes, strict=True)
    ]
    order = sorted(range(len(rivals)), key=lambda index: _merit(standings[index]))
    p_values: list[float | None] = [None] * len(order)
    if by_level:
        p_values[1:] = holm([_p_value(outcomes[order[0]], outcomes[at]) for at in order[1:]])
    return tuple(
        standings[index].model_copy(update={"rank": rank, "p_holm": p_value})
        for rank, (index, p_value) in enumerate(zip(order, p_values, strict=True), start=1)
    )


def _merit(standing: Standing) -> tuple[float, bool, float]:
    figure = standing.agreed or standing.rank_correlation
    cost = standing.cost_per_1000
    return -figure.value if figure else 2.0, cost is None, cost or 0.0


def _p_value(best: list[tuple[Hashable, bool]], other: list[tuple[Hashable, bool]]) -> float:
    leads: dict[Hashable, float] = defaultdict(float)
    for (unit, ours), (_, theirs) in zip(best, other, strict=True):
        leads[unit] += ours - theirs
    return sign_flip(leads.values()).p_value
