"""The grid of cases by variants: what an address asks of it, and its rows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fairtrial.analysis.sides import slices_of
from fairtrial.core.case import Case, is_chat, own_case, text_of
from fairtrial.core.errors import InputError
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.store.queries import KINDS, CaseQuery, TrialFacts, light_case, light_trace, trials_at
from fairtrial.store.stored_run import StoredRun
from fairtrial.viewer.request import PageRequest
from fairtrial.viewer.text import excerpt

_QUERY_NAMES = ("show", "q", "sort", "key", "value")


class Cell(NamedTuple):
    """One variant's repeats of one case. The first that did not pass speaks for them."""

    trials: list[TrialFacts]
    first: TrialFacts
    answer: str
    scores: dict[str, Score]


class Row(NamedTuple):
    position: int
    id: str
    asked: str
    cells: dict[str, Cell]


def sorts_of(run: StoredRun) -> dict[str, str]:
    """Each value that `sort` can have, and its name for people."""
    sorts = {"id": "Id", "slowest": "Slowest first", "costliest": "Costliest first"}
    for metric in run.record.metrics:
        sorts |= {f"{end}:{metric}": f"{metric}, {end} first" for end in ("lowest", "highest")}
    return sorts


def query_of(request: PageRequest, run: StoredRun) -> CaseQuery:
    order, _, metric = (request.choice("sort", sorts_of(run)) or "").partition(":")
    only = None
    if key := request.text("key"):
        only = slices_of(run, key).get(request.text("value"))
        if only is None:
            raise InputError(f'no case has this value of "{key}". Choose one from the slices.')
    kind = request.choice("show", KINDS)
    return CaseQuery(kind, request.text("q").strip(), order or None, metric or None, only)


def filters_of(request: PageRequest) -> dict[str, str]:
    """The part of the address that chooses cases, to carry along to a trial and back."""
    return {name: request.text(name) for name in _QUERY_NAMES if request.text(name)}


def rows_at(run: StoredRun, positions: Iterable[int]) -> Iterator[Row]:
    """Each row holds only excerpts, so no more than one trace is in memory."""
    for position in positions:
        case, trials = light_case(run, position), trials_at(run, position)
        cells, asked = {}, None
        for variant in dict.fromkeys(trial.variant for trial in trials):
            own = [trial for trial in trials if trial.variant == variant]
            first = most_telling(own)
            trace = trace_of(run, first)
            asked = asked or excerpt(question_of(case, trace))
            cells[variant] = Cell(own, first, excerpt(outcome_of(trace)), run.scores(first.slot))
        yield Row(position, case.id, asked or "", cells)


def most_telling(trials: list[TrialFacts]) -> TrialFacts:
    """The first that went wrong, or else the first."""
    return min(trials, key=lambda trial: (trial.trace is None, bool(trial.passed)))


def trace_of(run: StoredRun, trial: TrialFacts) -> Trace:
    """An empty trace for a trial that is not yet played."""
    return (trial.trace is not None and light_trace(run, trial.trace)) or Trace()


def question_of(case: Case, trace: Trace) -> Any:
    """What was asked: the input, or else how the conversation began."""
    asked = own_case(case, trace).input
    if is_chat(asked):
        said = [message for message in asked if message["role"] == "user"] or asked
        return text_of(said[-1].get("content"))
    if asked is not None:
        return asked
    heard = (message.text for message in trace.user_messages)
    return case.turns[0].say if case.turns else next(heard, None)


def outcome_of(trace: Trace) -> Any:
    """The answer, or what went wrong in its place."""
    if trace.status != "ok" and trace.failures:
        return trace.failures[-1].message
    return trace.answer
