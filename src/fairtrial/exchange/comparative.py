"""`comparative` scores as dot-ai's comparative results: one JSON line for each scenario."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from fairtrial.analysis.leaderboard.cases import PlayedCase, played_cases
from fairtrial.analysis.leaderboard.profiles import (
    cards_in,
    check_profile,
    mean_by_name,
    profiles_in,
    winner_of,
)
from fairtrial.core.errors import InputError
from fairtrial.metrics.rivals.parts import Scorecard, mean_of_known, weighted_total
from fairtrial.metrics.rivals.rubrics import DEFAULT_PROFILE
from fairtrial.store.database import snapshot
from fairtrial.store.run import StoredRun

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
    with snapshot(run.db):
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
    """The mean of the repeats. The total is the format's own sum, for a forfeit too."""
    scores: dict[str, Any] = {}
    for category in cards[0].criteria:
        criteria = mean_by_name(card.criteria[category] for card in cards)
        scores[category] = criteria | {"average": mean_of_known(criteria.values())}
    averages = {category: criteria["average"] for category, criteria in scores.items()}
    return scores | {"weighted_total": weighted_total(averages, cards[0].weights(profile))}
