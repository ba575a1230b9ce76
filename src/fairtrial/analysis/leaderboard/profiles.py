"""Weigh stored side-by-side scores by a profile, with no new call."""

from collections.abc import Iterable, Mapping, Sequence

from fairtrial.analysis.leaderboard.cases import PlayedCase, PlayedTrial
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.score import ROUNDING
from fairtrial.metrics.rivals.parts import Scorecard, mean_of_known
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE, PROFILES

BUILT_IN_PROFILES = (DEFAULT_PROFILE, *PROFILES)
"""With no rubric to weigh, they only say what to save."""


def cards_in(trials: Iterable[PlayedTrial]) -> list[Scorecard]:
    return [each.parts for each in trials if isinstance(each.parts, Scorecard)]


def profiles_of(case: PlayedCase) -> list[str]:
    """Those of the rubrics that a case was judged by."""
    cards = (card for own in case.trials.values() for card in cards_in(own))
    return [name for card in cards for name in card.profiles]


def profiles_in(cases: Iterable[PlayedCase]) -> tuple[str, ...]:
    """Those of the cases' rubrics, or else the built-in ones."""
    names = dict.fromkeys(name for case in cases for name in profiles_of(case))
    return tuple(names) or BUILT_IN_PROFILES


def check_profile(profile: str, known: Sequence[str]) -> None:
    if profile not in known:
        hint = did_you_mean(profile, known) or f" The profiles here are {', '.join(known)}."
        raise InputError(f'there is no profile "{profile}".{hint}')


def mean_by_name(rows: Iterable[Mapping[str, float | None]]) -> dict[str, float | None]:
    """For each name that any row has, the mean of its known values."""
    listed = list(rows)
    names = dict.fromkeys(name for row in listed for name in row)
    return {name: mean_of_known(row.get(name) for row in listed) for name in names}


def winner_of(case: PlayedCase, values: Mapping[str, float | None]) -> str | None:
    """The one variant of the highest value among those that finished every repeat."""
    able = {
        name: trials
        for name, trials in case.trials.items()
        if not any(each.forfeits for each in trials)
    }
    if any(each.unscored for trials in able.values() for each in trials):
        return None
    known = {name: value for name in able if (value := values.get(name)) is not None}
    highest = max(known.values(), default=0.0)
    leaders = [name for name, value in known.items() if value >= highest - ROUNDING]
    return leaders[0] if len(leaders) == 1 else None
