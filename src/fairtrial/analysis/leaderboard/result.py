"""A run's variants by quality, reliability, cost and latency, read from the store alone."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from fairtrial.analysis.figures import count_of
from fairtrial.analysis.leaderboard.cases import (
    SIDE_BY_SIDE,
    Outcome,
    PlayedCase,
    finished,
    played_cases,
    quality_of,
    spend_of,
)
from fairtrial.analysis.leaderboard.model import (
    Board,
    Entry,
    FailedTrial,
    Figure,
    Leaderboard,
    Place,
    Scenario,
)
from fairtrial.analysis.leaderboard.profiles import (
    cards_in,
    check_profile,
    mean_by_name,
    profiles_in,
    winner_of,
)
from fairtrial.analysis.leaderboard.recommend import cannot_tell, recommend
from fairtrial.analysis.leaderboard.standings import check_order, places_in
from fairtrial.analysis.pairing import Differences
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.score import Scale
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.stats.means import estimate_mean
from fairtrial.stats.pareto import pareto_front
from fairtrial.store.database import snapshot
from fairtrial.store.record import RunRecord
from fairtrial.store.run import StoredRun

_MARGIN = 0.02
_MOST_LISTED = 200
_MOST_TOOLS = 50
_AMOUNT = Scale(low=0, high=None)


def leaderboard_of(
    run: StoredRun,
    *,
    profile: str = DEFAULT_PROFILE,
    metric: str | None = None,
    margin: float | None = None,
) -> Leaderboard | None:
    """`None` for a run of one variant.

    Args:
        profile: Whose weights `comparative` is read with.
        metric: What stands for quality. By default `comparative` or `pairwise`, or else the
            first metric that has a gate or a pass mark.
        margin: How far below the best a recommended variant may be. By default 2% of the
            metric's range, or 0 if that is open.
    """
    record = run.record
    if len(record.variants) < 2:
        return None
    metric = quality_metric(record, metric)
    scale = record.metrics[metric].scale if metric else None
    margin = margin_for(scale, margin)
    with snapshot(run.db):
        cases = list(played_cases(run, metric))
        failed = tuple(itertools.islice(_failed_trials(run, cases), _MOST_LISTED))
    profiles = profiles_in(cases)
    check_profile(profile, profiles)

    def board(tool: str | None, own: Sequence[PlayedCase]) -> Board:
        entries = _entries(own, list(record.variants), scale, profile)
        recommendations = tuple(
            recommend(own, entries, scale, each, margin)
            if scale and margin is not None
            else cannot_tell(each, "nothing in this run measures quality")
            for each in profiles
        )
        return Board(tool=tool, cases=len(own), entries=entries, recommendations=recommendations)

    overall = board(None, cases)
    tools = sorted({case.tool for case in cases if case.tool is not None})
    if not 1 < len(tools) <= _MOST_TOOLS:
        tools = []
    side_by_side = metric is not None and record.metrics[metric].source in SIDE_BY_SIDE
    return Leaderboard(
        run=run.id,
        suite=record.suite,
        metric=metric,
        scale=scale,
        judge=record.judge,
        profile=profile,
        profiles=profiles,
        margin=margin,
        trials=sum(entry.trials for entry in overall.entries),
        failures=sum(entry.failures for entry in overall.entries),
        unreadable=record.unreadable,
        overall=overall,
        tools=tuple(board(tool, [case for case in cases if case.tool == tool]) for tool in tools),
        scenarios=tuple(_scenario(case, profile) for case in cases[:_MOST_LISTED] if side_by_side),
        failed=failed,
        order=check_order(cases, profile) if side_by_side else None,
        notices=record.notices,
        caveats=tuple(_caveats(run, overall, metric)),
    )


def quality_metric(record: RunRecord, named: str | None = None) -> str | None:
    """The metric that stands for quality. An amount, such as cost, does so only if it is named."""
    if named is not None:
        if named not in record.metrics:
            known = ", ".join(record.metrics) or "none"
            hint = did_you_mean(named, record.metrics) or f" Its metrics are: {known}."
            raise InputError(f'this run has no metric "{named}".{hint}')
        return named
    scores = {name: each for name, each in record.metrics.items() if each.scale.unit is None}
    choices = itertools.chain(
        (name for source in SIDE_BY_SIDE for name in scores if scores[name].source == source),
        (gate.metric for gate in record.gates if gate.metric in scores),
        (name for name, each in scores.items() if each.scale.pass_at is not None),
    )
    return next(choices, None)


def margin_for(scale: Scale | None, given: float | None) -> float | None:
    """The margin that was given, checked; or else the default."""
    if given is not None and not 0 <= given < math.inf:
        raise InputError(f"the margin is {given}. Give 0 or more, such as 0.02 for two points.")
    if scale is None:
        return None
    if scale.low is None or scale.high is None:
        return given or 0.0
    if given is not None and given >= scale.high - scale.low:
        raise InputError(
            f"a margin of {given:g} is the metric's whole range, {scale.range_text}, so anything "
            "would do. Give it in the metric's units, such as 0.02 for two points."
        )
    return _MARGIN * (scale.high - scale.low) if given is None else given


def _entries(
    cases: Sequence[PlayedCase], variants: Sequence[str], scale: Scale | None, profile: str
) -> tuple[Entry, ...]:
    places = places_in(cases, scale, profile) if scale else {}
    entries = [
        _entry(own, name, scale, profile, places.get(name))
        for name in variants
        if (own := [case for case in cases if name in case.outcomes])
    ]
    # One that never finished has no cost or time to be beaten on, and must not stay for that.
    able = [
        entry
        for entry in entries
        if (entry.quality or not scale)
        if any(finished(each) for case in cases for each in case.outcomes.get(entry.variant, ()))
    ]
    cost = "cost_usd" if all(entry.cost_usd for entry in able) else "tokens"
    measures = ("quality", "reliability", cost, "latency_ms")
    points = {e.variant: [_value(getattr(e, measure)) for measure in measures] for e in able}
    front = pareto_front(points, [not scale or scale.higher_is_better, True, False, False])
    entries = [entry.model_copy(update={"on_front": entry.variant in front}) for entry in entries]
    return tuple(sorted(entries, key=_standing))


def _standing(entry: Entry) -> tuple[float, ...]:
    place = (entry.place.pool, entry.place.rank) if entry.place else (math.inf, math.inf)
    return (*place, -(_value(entry.reliability) or 0))


def _value(figure: Figure | None) -> float | None:
    return None if figure is None else figure.value


def _entry(
    cases: Sequence[PlayedCase], name: str, scale: Scale | None, profile: str, place: Place | None
) -> Entry:
    outcomes = [each for case in cases for each in case.outcomes[name]]
    once_each = len(outcomes) == len(cases)

    def mean(
        of: Callable[[Sequence[Outcome]], tuple[float, float] | None], within: Scale
    ) -> Figure | None:
        values = Differences()
        for case in cases:
            if found := of(case.outcomes[name]):
                values.add(case.group, found[0], found[1] if within.per_event else 1)
        binary = once_each and not within.per_event
        units = values.close().units
        return Figure.of(estimate_mean(units, within.low, within.high, binary=binary))

    def spent(spend: str) -> Figure | None:
        if any(getattr(each, spend) is None for each in outcomes if finished(each)):
            return None
        return mean(lambda own: _counted(spend_of(own, spend)), _AMOUNT)

    return Entry(
        variant=name,
        cases=len(cases),
        trials=len(outcomes),
        failures=sum(each.failed for each in outcomes),
        unscored=sum(each.unscored for each in outcomes),
        place=place,
        quality=mean(lambda own: quality_of(own, profile), scale) if scale else None,
        categories=mean_by_name(_categories(case.outcomes[name]) for case in cases),
        reliability=mean(_share_finished, Scale()),
        cost_usd=spent("cost_usd"),
        tokens=spent("tokens"),
        latency_ms=spent("latency_ms"),
        on_front=False,
    )


def _counted(value: float | None) -> tuple[float, float] | None:
    return None if value is None else (value, 1)


def _share_finished(outcomes: Sequence[Outcome]) -> tuple[float, float] | None:
    """A provider that could not be reached says nothing of the variant."""
    ended = [each.status == "ok" for each in outcomes if each.status == "ok" or each.failed]
    return (sum(ended) / len(ended), 1) if ended else None


def _categories(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    return mean_by_name(
        {name: value and 0.0 if card.forfeit else value for name, value in card.categories.items()}
        for card in cards_in(outcomes)
    )


def _scenario(case: PlayedCase, profile: str) -> Scenario:
    found = {name: quality_of(outcomes, profile) for name, outcomes in case.outcomes.items()}
    values = {name: each[0] if each else None for name, each in found.items()}
    return Scenario(case=case.id, quality=values, winner=winner_of(case, values))


def _failed_trials(run: StoredRun, cases: Sequence[PlayedCase]) -> Iterator[FailedTrial]:
    for case in cases:
        for variant, outcomes in case.outcomes.items():
            for each in outcomes:
                if each.failed and each.status and each.trace is not None:
                    failures = run.trace(each.trace).failures
                    yield FailedTrial(
                        case=case.id,
                        variant=variant,
                        repeat=each.repeat,
                        status=each.status,
                        messages=tuple(failure.message for failure in failures),
                    )


def _caveats(run: StoredRun, overall: Board, metric: str | None) -> Iterator[str]:
    entries = overall.entries
    if metric is None:
        yield (
            "No judge or metric rated these answers, so this is only what code can measure: "
            "reliability, tokens, cost and time. For quality, give logs a --judge, or name a "
            "run's --metric."
        )
    if unscored := sum(entry.unscored for entry in entries):
        yield (
            f"{metric} is an error, pending or missing for {count_of(unscored, 'trial')}. The "
            "figures leave them out, and a variant is recommended only if they could not matter."
        )
    if run.stopped:
        yield f"The run stopped short ({run.stopped}), and these intervals do not allow for that."
    if any(entry.cases < overall.cases for entry in entries):
        yield (
            "Not every variant had every case, so their means rest on different cases. Ranks and "
            "recommendations compare two variants only on the cases that both had."
        )
    if any(entry.place and entry.place.pool > 1 for entry in entries):
        yield "Some variants never met, so they are ranked apart and those ranks do not compare."
