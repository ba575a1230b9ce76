"""Store trials that were scored elsewhere, by pytest or another tool, as a finished run."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fairtrial.analysis.overview import finish_run
from fairtrial.analysis.results import Report
from fairtrial.core.case import Trial, with_own_case
from fairtrial.core.errors import InputError, errors_at
from fairtrial.core.jsontext import encodable, fingerprint
from fairtrial.core.score import Scale, Score, all_pass
from fairtrial.core.secrets import register_environment_secrets
from fairtrial.core.trace import Status
from fairtrial.logs.values import expecting
from fairtrial.runner.record import run_record
from fairtrial.store.record import MetricRecord, RunRecord, VariantRecord
from fairtrial.store.rows import body_of
from fairtrial.store.scored import Outcome, ScoredRun
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun

_ABSENT = Score(status="not_applicable", reason="no score was recorded")
_NEVER_SCORED = Score(status="error", reason="the trial ended in an error, and was not scored")


@dataclass(slots=True)
class Results:
    """One run of another tool. Every field but `tool` may be filled in while `trials` is read."""

    tool: str
    """Such as `inspect`. Metrics of one name pair only when one tool scored both."""
    suite: str
    trials: Iterable[Trial] = ()
    origin: str | None = None
    """The tool's own id for the run, which tells apart two runs with the same contents."""
    metrics: dict[str, Scale | MetricRecord] = field(default_factory=dict)
    """A record is kept as it is. A metric that is not here has no pass mark, and runs from 0 to 1
    unless a value says otherwise."""
    definitions: dict[str, Any] = field(default_factory=dict)
    """What the tool says of how a metric was set up. Runs that differ in it do not pair."""
    models: dict[str, str] = field(default_factory=dict)
    """Each variant's model. These variants come first, in this order."""
    description: str | None = None
    tags: tuple[str, ...] = ()
    notices: list[str] = field(default_factory=list)


class Imported(NamedTuple):
    run: StoredRun
    is_new: bool
    """False when the store already held these results."""


def store_scored(store: Store, record: RunRecord, trials: ScoredRun) -> Report:
    """Store trials that already have their scores as one finished run, and return its report."""
    with store.begin(record, trials) as run:
        return finish_run(store, run, may_resume=False)


def import_results(store: Store, results: Results) -> Imported:
    """Store another tool's results as a run, or find the run that already holds them.

    A case with no id gets one from its contents. A trial that lacks a metric has `not_applicable`
    for it, or `error` if the trial is not ok. Whether a trial passed follows from the scales.
    """
    register_environment_secrets()
    reader = _ResultsReader(results)
    with ScoredRun(reader.outcome_of) as staged:
        record = reader.read_into(staged)
        for run in store.runs(record.suite):
            is_same = (run.record.variants, run.record.metrics) == (record.variants, record.metrics)
            if is_same and run.state == "finished":
                return Imported(run, is_new=False)
        return Imported(store.find(store_scored(store, record, staged).run), is_new=True)


@contextmanager
def reading(place: str, what: str) -> Iterator[None]:
    """Turn any error from a malformed record into an `InputError` at the record's place."""
    with errors_at(place), expecting(what):
        yield


class _ResultsReader:
    """Reads another tool's trials. Their metrics are known only once all have been read."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._metrics: dict[str, MetricRecord] = {}
        self._in_unit_range: dict[str, bool] = {}
        self._digests: dict[str, int] = {}
        """For each variant, a sum of its trials' fingerprints, which their order cannot change."""

    def read_into(self, staged: ScoredRun) -> RunRecord:
        """Stage every trial, and return the record of the run."""
        results = self._results
        for trial in results.trials:
            self._add(trial, staged)
        if not staged.size:
            raise InputError(
                f'{results.tool} recorded no trials for "{results.suite}". Name another run.'
            )
        names = (*results.metrics, *self._in_unit_range)
        self._metrics = {encodable(name): self._metric(name) for name in names}
        variants = {
            name: VariantRecord(
                fingerprint=fingerprint([results.tool, results.origin, self._digests[name]]),
                model=results.models.get(name),
            )
            for name in (*results.models, *self._digests)
            if name in self._digests
        }
        origin = f" run {results.origin}" if results.origin else ""
        record = run_record(
            results.suite,
            variants,
            self._metrics,
            description=results.description,
            tags=results.tags,
            cases=staged.size,
            notices=(f"Imported from {results.tool}{origin}.", *results.notices),
        )
        return RunRecord.from_json(body_of(record))  # As the store will give it back.

    def outcome_of(self, status: Status, recorded: dict[str, Score]) -> Outcome:
        """Return a trial's scores, checked and with gaps filled, and whether the trial passed."""
        scores, metrics = {}, self._metrics
        for name, metric in metrics.items():
            if name in recorded:
                scores[name] = _checked(recorded[name], metric.scale)
            elif not metric.per_case:
                scores[name] = _ABSENT if status == "ok" else _NEVER_SCORED
        passes = (metrics[name].scale.passes(score) for name, score in scores.items())
        case_metrics = [name for name in scores if metrics[name].per_case]
        return Outcome(scores, status == "ok" and all_pass(passes), case_metrics)

    def _add(self, trial: Trial, staged: ScoredRun) -> None:
        case, trace, variant = trial.case, trial.trace, encodable(trial.variant)
        if not case.id:
            case = case.model_copy(update={"id": case.fingerprint()[:12]})
        if found := staged.find(case.id):
            trace = with_own_case(trace, case, staged.case(found[0]))
        staged.add_trial(trial.model_copy(update={"case": case, "trace": trace}))

        for name, score in trial.scores.items():
            is_beyond = _is_number(score) and not 0 <= (score.value or 0) <= 1
            self._in_unit_range[name] = self._in_unit_range.get(name, True) and not is_beyond
        scores = {encodable(name): score.to_json() for name, score in trial.scores.items()}
        digest = fingerprint([case.to_json(), trial.repeat, trial.trace.to_json(), scores])
        self._digests[variant] = (self._digests.get(variant, 0) + int(digest, 16)) % 2**64

    def _metric(self, name: str) -> MetricRecord:
        results = self._results
        given = results.metrics.get(name)
        if isinstance(given, MetricRecord):
            return given
        guessed = Scale() if self._in_unit_range.get(name, True) else Scale(low=None, high=None)
        return MetricRecord(
            fingerprint=fingerprint([results.tool, name, results.definitions.get(name)]),
            source=f"{results.tool}:{name}",
            scale=given or guessed,
        )


def _is_number(score: Score) -> bool:
    return score.value is not None and math.isfinite(score.value)


def _checked(score: Score, scale: Scale) -> Score:
    """Return the score, or an `error` score if its value cannot go into a mean."""
    if score.status != "scored":
        return score.model_copy(update={"value": None})
    if not _is_number(score):
        problem = f"the recorded value is {score.value}, which is not a number"
    elif not scale.holds(score.value or 0):
        problem = f"the recorded value is {score.value:g}, and the range is {scale.range_text}"
    else:
        return score
    return score.model_copy(update={"status": "error", "value": None, "reason": problem})
