"""Find what differs between two sides: the cases that moved, both answers, and the prompts."""

import difflib
import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fairtrial.analysis.changes import ChangedCase
from fairtrial.analysis.compare import paired_cases
from fairtrial.analysis.comparison import Comparison, PairedCase
from fairtrial.analysis.setups import setup_diffs
from fairtrial.analysis.sides import Side
from fairtrial.store.queries import light_case, trials_at
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import worst_trace
from fairtrial.viewer.grid import outcome_of, question_of, trace_of
from fairtrial.viewer.links import trial_link
from fairtrial.viewer.text import Piece, clip, excerpt, side_by_side

_LONGEST_ANSWER = 3000


class Shown(NamedTuple):
    """One side of a case, shown by the repeat that scored worst."""

    value: float | None
    pieces: list[Piece] | None
    """`None` where the answer was not kept."""
    left_out: int = 0
    link: str | None = None


class Moved(NamedTuple):
    id: str
    asked: str
    reference: str
    before: Shown
    after: Shown


class _Found(NamedTuple):
    answer: Any
    link: str | None = None
    asked: str = ""
    reference: str = ""


def default_comparison(comparisons: Sequence[Comparison]) -> int:
    """Return the index of the comparison to show first: regressions, and then time and cost."""

    def urgency(place: int) -> tuple[bool, ...]:
        each = comparisons[place]
        return bool(each.pairs), not each.scale.unit, each.finding == "worse", bool(each.losses)

    return max(range(len(comparisons)), key=urgency)


def by_sides(comparisons: Sequence[Comparison]) -> dict[tuple[str, str], list[Comparison]]:
    tables: dict[tuple[str, str], list[Comparison]] = {}
    for each in comparisons:
        tables.setdefault((each.baseline, each.variant), []).append(each)
    return tables


def moved_cases(
    comparison: Comparison, baseline: Side, variant: Side, *, better: bool, skip: int, most: int
) -> Iterator[Moved]:
    """Yield the cases that got worse, or better, with the largest change first."""

    def loss(case: PairedCase) -> float:
        return (case.gain or 0) * (-1 if better else 1)

    moved = (case for case in paired_cases(baseline, variant, comparison.metric) if loss(case) < 0)
    metric = comparison.part_of or comparison.metric
    kept = {case.case: case.baseline_answer for case in comparison.worsened}
    for case in heapq.nsmallest(skip + most, moved, key=loss)[skip:]:
        before = _find(baseline, metric, case.baseline_position)
        after = _find(variant, metric, case.position)
        values = case.baseline_value, case.value
        yield _moved(case.id, values, before or _Found(kept.get(case.id)), after or _Found(None))


def stored_cases(comparison: Comparison) -> Iterator[Moved]:
    """Yield the worsened cases stored in a comparison, for when the runs are not at hand."""
    for case in comparison.worsened:
        values = case.baseline_value, case.value
        yield _moved(case.case, values, _Found(case.baseline_answer), _Found(case.answer))


def changed_case(case: ChangedCase) -> Moved:
    """Return a broken, fixed or flaky case with the differences of its two answers marked."""
    after = _Found(case.answer, None, excerpt(case.input, 600), excerpt(case.reference, 400))
    return _moved(case.case, (None, None), _Found(case.baseline_answer), after)


def setup_changes(baseline: Side, variant: Side) -> dict[str, str] | None:
    """Return a unified diff for each changed model or prompt, or `None` if a setup is unknown."""
    before, after = _setup(baseline), _setup(variant)
    if before is None or after is None:
        return None
    diffs = {
        name: difflib.unified_diff(
            before.get(name, "").splitlines(), after.get(name, "").splitlines(), lineterm=""
        )
        for name in before | after
    }
    found = {name: text for name, lines in diffs.items() if (text := "\n".join(lines))}
    return found | {each.part: each.diff for each in setup_diffs([(baseline, variant)])}


def _setup(side: Side) -> dict[str, str] | None:
    if not isinstance(side.source, StoredRun):
        return None
    record = side.source.record.variants[side.variant]
    return {"model": record.model or ""} | {name: own.text for name, own in record.prompts.items()}


def _find(side: Side, metric: str, position: int | None) -> _Found | None:
    run = side.source
    if position is None or not isinstance(run, StoredRun):
        return None
    worst = worst_trace(run, side.variant, metric, position)
    trial = next(
        each
        for each in trials_at(run, position)
        if each.variant == side.variant and worst in (each.trace, None)
    )
    case, trace = light_case(run, position), trace_of(run, trial)
    asked, reference = excerpt(question_of(case, trace), 600), excerpt(case.reference, 400)
    return _Found(outcome_of(trace) or "", trial_link(run, trial.slot), asked, reference)


def _moved(
    case_id: str, values: tuple[float | None, float | None], before: _Found, after: _Found
) -> Moved:
    texts = clip(before.answer, _LONGEST_ANSWER), clip(after.answer, _LONGEST_ANSWER)
    pieces = side_by_side(texts[0].text, texts[1].text)
    sides = (
        Shown(value, None if found.answer is None else own, text.left_out, found.link)
        for value, found, own, text in zip(values, (before, after), pieces, texts, strict=True)
    )
    return Moved(case_id, after.asked or before.asked, after.reference or before.reference, *sides)
