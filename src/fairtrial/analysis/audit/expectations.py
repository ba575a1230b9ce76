"""Hold metrics to the traces whose result is known."""

from collections.abc import Iterator, Mapping

from fairtrial.analysis.audit.hits import numerator_of
from fairtrial.core.audit import Expected, KnownTrace
from fairtrial.core.frozen import Frozen
from fairtrial.core.score import Score
from fairtrial.store.browsing import trials_at
from fairtrial.store.rows import Slot
from fairtrial.store.run import StoredRun
from fairtrial.store.tallies import position_of


class Expectation(Frozen):
    metric: str
    trace: KnownTrace
    must_fire: bool
    problem: str | None
    """`None` when it holds. One that cannot be checked does not hold."""

    def __str__(self) -> str:
        wanted = f"{self.metric} must {'' if self.must_fire else 'not '}fire on {self.trace}"
        return f"{wanted}, but {self.problem}" if self.problem else wanted


def check_expectations(run: StoredRun, expect: Mapping[str, Expected]) -> Iterator[Expectation]:
    for metric, expected in expect.items():
        for must_fire, traces in ((True, expected.fires), (False, expected.silent)):
            for trace in traces:
                scores = [run.scores(slot).get(metric) for slot in _slots(run, trace)]
                problem = _problem(scores, must_fire)
                yield Expectation(metric=metric, trace=trace, must_fire=must_fire, problem=problem)


def _slots(run: StoredRun, trace: KnownTrace) -> list[Slot]:
    position = position_of(run, trace.case)
    return [
        trial.slot
        for trial in ([] if position is None else trials_at(run, position))
        if trace.variant in (None, trial.variant) and trace.repeat in (None, trial.repeat)
    ]


def _problem(scores: list[Score | None], must_fire: bool) -> str | None:
    if not scores:
        return "there is no such trace"
    known = [score for score in scores if score and score.status in ("scored", "not_applicable")]
    if fired := next((score for score in known if numerator_of(score) > 0), None):
        return None if must_fire else _because("it did", fired)
    if len(known) < len(scores):
        return "it has no score there"
    return _because("it did not", known[0]) if must_fire else None


def _because(outcome: str, score: Score) -> str:
    return f"{outcome} ({score.reason})" if score.reason else outcome
