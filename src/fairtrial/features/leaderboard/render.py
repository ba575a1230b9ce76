"""Render a leaderboard as blocks, or as JSON lines in the comparative format."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from fairtrial.core.errors import InputError
from fairtrial.core.numbers import count_of, figure, money
from fairtrial.features.leaderboard.cases import (
    PlayedCase,
    cards_in,
    check_profile,
    mean_by_name,
    played_cases,
    profiles_in,
    winner_of,
)
from fairtrial.features.leaderboard.model import Board, Entry, Leaderboard, Place
from fairtrial.metrics.rivals.parts import Scorecard, mean_of_known, weighted_total
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.render.blocks import Block, Line, Section, Table, estimate_text, one_line
from fairtrial.store.stored_run import StoredRun

_MOST_SHOWN = 20
_UNKNOWN = "–"


def brief_sections(leaderboard: Leaderboard) -> Iterator[Section]:
    """Draw the leaderboard as a part of a run's report."""
    return leaderboard_sections(leaderboard, details=False)


def leaderboard_sections(leaderboard: Leaderboard, *, details: bool = True) -> Iterator[Section]:
    """Yield the leaderboard's sections. `details` adds the failures and each case's winner."""
    if details:
        yield _failures(leaderboard)
        yield _scenarios(leaderboard)
    covered = sum(board.cases for board in leaderboard.tools) == leaderboard.overall.cases
    for board in leaderboard.tools if covered else (leaderboard.overall, *leaderboard.tools):
        yield [_title(board, leaderboard), *_ranking(board, leaderboard)]
        yield _categories(board)
        yield _spending(board)
        yield list(_advice(board, leaderboard.profile))
    yield list(_footnotes(leaderboard))


def _title(board: Board, leaderboard: Leaderboard) -> Line:
    facts = [board.tool or "Leaderboard", count_of(board.cases, "case")]
    if leaderboard.metric:
        facts.append(f"quality is {leaderboard.metric}")
    if any(entry.categories for entry in board.entries):
        facts.append(f"{leaderboard.profile} weights")
    return Line(" · ".join(facts), "strong")


def _ranking(board: Board, leaderboard: Leaderboard) -> list[Block]:
    several_pools = any(entry.place and entry.place.pool > 1 for entry in board.entries)

    def placed(show: Callable[[Place], str]) -> Callable[[Entry], str]:
        return lambda entry: show(entry.place) if entry.place else _UNKNOWN

    def rank(place: Place) -> str:
        return f"{place.rank} in pool {place.pool}" if several_pools else str(place.rank)

    def on_scale(value: float) -> str:
        return figure(value, leaderboard.scale)

    columns: dict[str, Callable[[Entry], str]] = {
        "rank": placed(rank),
        "quality": lambda entry: estimate_text(entry.quality, on_scale),
        "strength ~": placed(lambda place: estimate_text(place.strength, "{:z.2f}".format)),
        "could be": placed(lambda place: _span([place.best_rank, place.worst_rank])),
        "by order": placed(lambda place: _span(place.rank_by_order)),
        "by sample": placed(lambda place: _span(place.rank_by_sample)),
    }
    return _table(board, columns)


def _categories(board: Board) -> list[Block]:
    def column(name: str) -> Callable[[Entry], str]:
        return lambda entry: figure(entry.categories.get(name))

    names = dict.fromkeys(name for entry in board.entries for name in entry.categories)
    return _table(board, {name: column(name) for name in names})


def _spending(board: Board) -> list[Block]:
    columns: dict[str, Callable[[Entry], str]] = {
        "finished": lambda entry: estimate_text(entry.reliability, "{:.0%}".format),
        "cost ~": lambda entry: estimate_text(entry.cost_usd, money),
        "tokens ~": lambda entry: estimate_text(entry.tokens, "{:,.0f}".format),
        "seconds ~": lambda entry: estimate_text(entry.latency_ms, lambda ms: figure(ms / 1000)),
    }
    blocks = _table(board, columns)
    if front := [entry.variant for entry in board.entries if entry.on_front]:
        blocks.append(Line(", ".join(front), "strong", "Pareto front:"))
    return blocks


def _table(board: Board, columns: dict[str, Callable[[Entry], str]]) -> list[Block]:
    """Return a table with a row for each variant, without the columns that are all unknown."""
    cells = {name: list(map(show, board.entries)) for name, show in columns.items()}
    cells = {name: column for name, column in cells.items() if set(column) != {_UNKNOWN}}
    if not cells:
        return []
    rows = zip((entry.variant for entry in board.entries), *cells.values(), strict=True)
    return [Table(["variant", *cells], list(rows))]


def _advice(board: Board, first: str) -> Iterator[Line]:
    """Yield a line for each distinct recommendation, or only the first if none names a variant."""
    ordered = sorted(board.recommendations, key=lambda each: each.profile != first)
    if not any(each.variant for each in ordered):
        del ordered[1:]
    profiles: dict[tuple[str, bool], list[str]] = {}
    for each in ordered:
        profiles.setdefault((each.text, each.variant is not None), []).append(each.profile)
    for (text, settled), names in profiles.items():
        label = "Recommendation:" if len(profiles) == 1 else f"{', '.join(names)}:"
        yield Line(text, "good" if settled else "warning", label)


def _failures(leaderboard: Leaderboard) -> Section:
    trials = count_of(leaderboard.trials, "trial")
    lines = [Line(f"{trials}, {count_of(leaderboard.failures, 'failure')}", "strong")]
    for trial in leaderboard.failed[:_MOST_SHOWN]:
        text = f"{trial.variant} in {trial.case}: {one_line('; '.join(trial.messages), 120)}"
        lines.append(Line(text.removesuffix(": "), "bad", f"{trial.status}:"))
    if leaderboard.failures > _MOST_SHOWN:
        lines.append(Line(f"For the rest: fairtrial show {leaderboard.run} --failures", "quiet"))
    return lines


def _scenarios(leaderboard: Leaderboard) -> Section:
    if not leaderboard.scenarios or leaderboard.overall.cases > _MOST_SHOWN:
        return []
    rows = [
        [each.case, each.winner or "none", figure(each.quality.get(each.winner or ""))]
        for each in leaderboard.scenarios
    ]
    return [Table(["case", "winner", "score"], rows, numbers=("score",))]


def _footnotes(leaderboard: Leaderboard) -> Iterator[Line]:
    if order := leaderboard.order:
        yield Line(
            f"the same verdict in both orders for {order.consistent:.0%} of "
            f"{count_of(order.pairs, 'pair')}; the first shown won {order.first_place_wins:.0%}, "
            "and 50% is fair",
            "strong",
            "Judge:",
        )
    for caveat in leaderboard.caveats:
        yield Line(caveat, "warning", "Note:")
    yield Line(
        "Intervals are 95%, and approximate under ~. Cost, tokens and seconds are means of the "
        "trials that finished.",
        "quiet",
    )


def _span(ranks: Sequence[int]) -> str:
    if not ranks:
        return _UNKNOWN
    return str(ranks[0]) if len(set(ranks)) == 1 else f"{min(ranks)} to {max(ranks)}"


SCHEMA = Path(__file__).with_name("comparative.schema.json")


def write_comparative(
    run: StoredRun, out: TextIO, *, profile: str = DEFAULT_PROFILE, metric: str | None = None
) -> None:
    """Write each scenario's line, validated. Raises `InputError` with no `comparative` scores."""
    from jsonschema import Draft202012Validator

    names = [name for name, each in run.record.metrics.items() if each.source == "comparative"]
    if not names or metric not in (None, *names):
        raise InputError(
            f"{metric or f'run {run.id}'} has no comparative scores to export. List `comparative` "
            "among the suite's metrics, or give `fairtrial rank` a judge."
        )
    metric = metric or names[0]
    validator = Draft202012Validator(json.loads(SCHEMA.read_text(encoding="utf-8")))
    when = datetime.fromtimestamp(run.ended or run.started, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    with run.snapshot():
        check_profile(profile, profiles_in(played_cases(run, metric)))
        for case in played_cases(run, metric):
            line = {"scenario_id": case.id, "evaluation_timestamp": when, **_results(case, profile)}
            validator.validate(line)
            out.write(json.dumps(line, allow_nan=False) + "\n")


def _results(case: PlayedCase, profile: str) -> dict[str, Any]:
    cards = {name: found for name, own in case.trials.items() if (found := cards_in(own))}
    scores = {name: _category_scores(own, profile) for name, own in cards.items()}
    totals = {name: mean_of_known(c.value(profile) for c in own) for name, own in cards.items()}
    categories = dict.fromkeys(name for own in cards.values() for name in own[0].criteria)
    by_category = {
        category: winner_of(case, {name: own[category]["average"] for name, own in scores.items()})
        for category in categories
    }
    return {
        "providers_evaluated": list(cards),
        "category_scores": scores,
        "reasoning": {name: own[0].typical_reason() for name, own in cards.items()},
        "winner": {"overall": winner_of(case, totals), "by_category": by_category},
        "profile": profile,
        "failed": [name for name, own in case.trials.items() if any(e.forfeits for e in own)],
        "unscored": [name for name in case.trials if name not in cards],
    }


def _category_scores(cards: Sequence[Scorecard], profile: str) -> dict[str, Any]:
    """Return each category's mean over the repeats, and the weighted total even for a forfeit."""
    scores: dict[str, Any] = {}
    for category in cards[0].criteria:
        criteria = mean_by_name(card.criteria[category] for card in cards)
        scores[category] = criteria | {"average": mean_of_known(criteria.values())}
    averages = {category: criteria["average"] for category, criteria in scores.items()}
    return scores | {"weighted_total": weighted_total(averages, cards[0].weights(profile))}
