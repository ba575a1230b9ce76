"""Write a ranking as a Markdown document, with every scenario's winner, reasons and failures."""

from collections.abc import Iterator
from typing import TextIO

from fairtrial.core.numbers import count_of, figure
from fairtrial.features.leaderboard.cases import (
    PlayedCase,
    PlayedTrial,
    played_cases,
    quality_of,
    winner_of,
)
from fairtrial.features.leaderboard.model import Leaderboard
from fairtrial.features.leaderboard.render import leaderboard_sections
from fairtrial.metrics.rivals.parts import Duels, Scorecard
from fairtrial.render.blocks import Block, Card, Line, Table, one_line
from fairtrial.render.markdown import markdown_part
from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun

_LONGEST_TEXT = 2000


def write_ranking(run: StoredRun, leaderboard: Leaderboard, out: TextIO) -> None:
    """Write the leaderboard, and then a part for each scenario. No scenario is left out."""
    facts = f"{count_of(leaderboard.trials, 'trial')}, {count_of(leaderboard.failures, 'failure')}"
    sections = leaderboard_sections(leaderboard, details=False)
    opening = [Line(f"Run {run.id}: {facts}"), *(block for each in sections for block in each)]
    out.write(markdown_part(f"Ranking of {leaderboard.suite}", opening, level=1))
    with run.snapshot():
        for case in played_cases(run, leaderboard.metric):
            out.write("\n" + markdown_part(case.id, _scenario(run, case, leaderboard), level=2))


def _scenario(run: StoredRun, case: PlayedCase, leaderboard: Leaderboard) -> Iterator[Block]:
    found = {name: quality_of(own, leaderboard.profile) for name, own in case.trials.items()}
    values = {name: each[0] if each else None for name, each in found.items()}
    higher_is_better = not leaderboard.scale or leaderboard.scale.higher_is_better
    merits = {
        name: value if higher_is_better else -value
        for name, value in values.items()
        if value is not None
    }
    winner = winner_of(case, merits)
    yield Line(winner or f"none, since {_why_no_winner(case, merits)}", "strong", "Winner:")
    rows = [
        [
            name,
            figure(values[name], leaderboard.scale),
            f"{sum(t.finished for t in own)} of {len(own)}",
        ]
        for name, own in case.trials.items()
    ]
    yield Table(["variant", "quality", "finished"], rows, numbers=("quality",))
    for name, own in case.trials.items():
        # Repeats often say the same, which is then said once.
        lines = dict.fromkeys(line for each in own for line in _said(run, each, leaderboard.metric))
        if lines:
            yield Card(name, [Line(one_line(text, _LONGEST_TEXT), label=by) for by, text in lines])


def _why_no_winner(case: PlayedCase, merits: dict[str, float]) -> str:
    able = {name: own for name, own in case.trials.items() if not any(t.forfeits for t in own)}
    if not able:
        return "every variant failed"
    if any(trial.unscored for own in able.values() for trial in own):
        return "a score is missing"
    return "the best are tied" if able.keys() & merits.keys() else "nothing measured quality"


def _said(run: StoredRun, trial: PlayedTrial, metric: str | None) -> Iterator[tuple[str, str]]:
    """Yield a trial's failures, and the reasons for its score, each after its label."""
    if trial.trace is None:
        yield "not run", "this trial was never played"
        return
    failures = run.trace(trial.trace).failures
    for failure in failures:
        yield "recovered from" if failure.recovered else "failure", failure.message
    parts = trial.parts
    if parts and parts.forfeit and all(failure.recovered for failure in failures):
        yield "failure", parts.forfeit
    if isinstance(parts, Scorecard) and parts.ratings:
        yield "reason", parts.typical_reason()
    elif isinstance(parts, Duels):
        for rival, duel in parts.rivals.items():
            for swap in duel.swaps:
                yield from ((f"against {rival}", reason) for reason in swap.reasons if reason)
    elif metric and not trial.failed:
        score = run.scores(Slot(trial.position, trial.variant, trial.repeat)).get(metric)
        if score and score.reason:
            yield (
                "reason" if score.value is not None else score.status.replace("_", " "),
                score.reason,
            )
