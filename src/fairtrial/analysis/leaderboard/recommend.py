"""Say which variant to use, or that the data cannot tell.

A variant qualifies once its paired interval shows it no more than the margin below *every* other.
To test it against the best alone would trust an order that the same data chose.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.analysis.figures import count_of, figure
from fairtrial.analysis.leaderboard.cases import PlayedCase, finished, quality_of, spend_of
from fairtrial.analysis.leaderboard.model import Entry, Recommendation, Spend
from fairtrial.analysis.pairing import Differences, difference_range, estimate_differences
from fairtrial.core.score import ROUNDING, Scale
from fairtrial.stats.means import Groups, estimate_mean
from fairtrial.stats.power import more_units

_ERROR = 0.05
_WORDS: dict[Spend, tuple[str, str]] = {
    "cost_usd": ("cheapest variant", "{} cheaper"),
    "tokens": ("variant of fewest tokens", "with {} fewer tokens"),
    "latency_ms": ("fastest variant", "in {} less time"),
}


@dataclass(frozen=True, slots=True)
class _Lead:
    """By how much one variant is better than another, were every missing score against it."""

    units: Groups
    low: float | None


def recommend(
    cases: Sequence[PlayedCase], entries: Sequence[Entry], scale: Scale, profile: str, margin: float
) -> Recommendation:
    names = [entry.variant for entry in entries]
    if len(names) < 2:
        return cannot_tell(profile, "only one variant was tried")
    # Any of them might be chosen, so they share the chance of a wrong choice.
    confidence = 1 - _ERROR / (len(names) - 1)
    leads = {
        pair: _lead(cases, *pair, scale, profile, confidence)
        for pair in itertools.permutations(names, 2)
    }

    def lows(one: str) -> list[float | None]:
        return [leads[one, other].low for other in names if other != one]

    def mean_lead(one: str) -> float:
        met = [lead.units for (name, _), lead in leads.items() if name == one and lead.units.count]
        return sum(units.mean for units in met) / len(met)

    able = [name for name in names if _is_candidate(cases, name, profile, leads)]
    if not able:
        return cannot_tell(profile, "no variant finished a case that can be compared")
    best = max(able, key=lambda name: round(mean_lead(name), 9))
    within = [n for n in able if all(low is not None and low >= -margin for low in lows(n))]
    beaten = {name for (_, name), lead in leads.items() if (lead.low or 0) > margin + ROUNDING}
    facts = {
        "best": best,
        "within_margin": tuple(within),
        "ruled_out": tuple(name for name in names if name in beaten),
    }
    shown = f"shown to be {_within(margin, scale)}"
    if within:
        chosen = _choose(cases, [e for e in entries if e.variant in within], best, profile, shown)
        return chosen.model_copy(update=facts)

    leads_of_best = [leads[best, other] for other in names if other != best]
    more = _more_cases(leads_of_best, scale, margin, confidence)
    why = f"on {count_of(len(cases), 'case')}, no variant is {shown}"
    if unscored := sum(entry.unscored for entry in entries):
        why, more = f"{why}, with {count_of(unscored, 'score')} missing", None
    elif more:
        why += f"; about {more:,} more would settle it if {best} keeps its lead in mean quality"
        if best != names[0]:
            why += f" ({names[0]} is listed first, since ranks count wins and not their size)"
    if beaten:
        why += f". Ruled out: {', '.join(facts['ruled_out'])}"
    return cannot_tell(profile, why).model_copy(update=facts | {"more_cases": more})


def cannot_tell(profile: str, why: str) -> Recommendation:
    return Recommendation(profile=profile, variant=None, text=f"The data cannot tell: {why}.")


def _lead(
    cases: Sequence[PlayedCase], one: str, other: str, scale: Scale, profile: str, confidence: float
) -> _Lead:
    differences, largest, pairs, theirs_alone, open_ended = Differences(), 0.0, 0, 0, False
    sign = 1 if scale.higher_is_better else -1
    for case in cases:
        own, rival = case.outcomes.get(one, ()), case.outcomes.get(other, ())
        open_ended |= scale.worst is None and any(each.unscored for each in own)
        open_ended |= scale.best is None and any(each.unscored for each in rival)
        mine, theirs = quality_of(own, profile, scale.worst), quality_of(rival, profile, scale.best)
        if mine and theirs:
            weight = (mine[1] + theirs[1]) / 2 if scale.per_event else 1
            differences.add(case.group, sign * (mine[0] - theirs[0]), weight)
            largest, pairs = max(largest, abs(mine[0]), abs(theirs[0])), pairs + 1
        elif theirs:
            theirs_alone += 1
    units = differences.close().units
    estimate = estimate_differences(units, scale, largest, confidence)
    # A variant must not qualify by sitting out most of the cases.
    sound = estimate and not open_ended and pairs >= theirs_alone
    return _Lead(units, estimate.low if estimate and sound else None)


def _is_candidate(
    cases: Sequence[PlayedCase], name: str, profile: str, leads: dict[tuple[str, str], _Lead]
) -> bool:
    met = any(lead.units.count for (one, _), lead in leads.items() if one == name)
    outcomes = (each for case in cases for each in case.outcomes.get(name, ()))
    return met and any(finished(each) and each.quality(profile) is not None for each in outcomes)


def _choose(
    cases: Sequence[PlayedCase], within: Sequence[Entry], best: str, profile: str, shown: str
) -> Recommendation:
    """Among those that qualify, the one that has most of what the profile is for."""
    within = sorted(within, key=lambda entry: entry.variant != best)

    def choice(entry: Entry, why: str, **fields: object) -> Recommendation:
        text = f"Use {entry.variant}: {why}."
        given = {"profile": profile, "variant": entry.variant, "text": text}
        return Recommendation.model_validate(given | fields)

    if len(within) == 1:
        return choice(within[0], f"the only variant {shown}")
    if profile == "production-critical":
        steadiest = max(within, key=lambda each: each.reliability.value if each.reliability else 0)
        return choice(steadiest, f"no other variant {shown} finished more of its trials")

    spends: tuple[Spend, ...] = (
        ("latency_ms",) if profile == "real-time" else ("cost_usd", "tokens")
    )
    spend = next((each for each in spends if all(getattr(e, each) for e in within)), None)
    if spend is None:
        unknown = "times" if profile == "real-time" else "costs"
        return choice(within[0], f"it is {shown}, as are others, whose {unknown} are not all known")
    chosen = min(within, key=lambda entry: getattr(entry, spend).value)
    least, saved = _WORDS[spend]
    why = f"the {least} {shown}"
    saving, is_sure = _saving(cases, chosen.variant, best, spend)
    if saving <= 0:
        return choice(chosen, why, saves=spend)
    why += f", {saved.format(f'{saving:.0%}' if saving >= 0.01 else 'under 1%')} than {best}"
    return choice(
        chosen, why if is_sure else f"{why}, which may be chance", saves=spend, saving=saving
    )


def _saving(cases: Sequence[PlayedCase], one: str, other: str, spend: Spend) -> tuple[float, bool]:
    """The share of the other's spending that one saves, and whether its interval leaves out 0."""
    differences, total = Differences(), 0.0
    for case in cases:
        mine, theirs = (spend_of(case.outcomes.get(name, ()), spend) for name in (one, other))
        if mine is not None and theirs is not None:
            differences.add(case.group, theirs - mine, 1)
            total += theirs
    units = differences.close().units
    estimate = estimate_mean(units, None, None)
    if estimate is None or not total:
        return 0.0, False
    is_sure = differences.significance()[0] < _ERROR if estimate.low is None else estimate.low > 0
    return units.total / total, is_sure


def _more_cases(
    leads: Sequence[_Lead], scale: Scale, margin: float, confidence: float
) -> int | None:
    needed = []
    for lead in leads:
        if lead.low is not None and lead.low >= -margin:
            continue
        if not lead.units.count or lead.units.mean <= -margin:
            return None
        more = more_units(lead.units, *difference_range(scale), -margin, confidence)
        if more is None:
            return None
        needed.append(more)
    return max(needed, default=None)


def _within(margin: float, scale: Scale) -> str:
    if not margin:
        return "at least as good as every other"
    if (scale.low, scale.high) == (0, 1):
        return f"within {margin * 100:g} point{'' if margin == 0.01 else 's'} of the best"
    return f"within {figure(margin, scale)} of the best"
