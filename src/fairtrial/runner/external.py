"""Store trials that another tool has already scored as a finished run."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import fairtrial
from fairtrial.analysis.overview import finish_run
from fairtrial.core.case import Trial, with_own_case
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import encodable, fingerprint, from_json, to_json
from fairtrial.core.score import Scale, Score, all_pass
from fairtrial.core.secrets import register_environment_secrets
from fairtrial.logs.values import expecting
from fairtrial.store.record import MetricRecord, RunRecord, VariantRecord
from fairtrial.store.rows import AT_SLOT, SET_SCORE, Slot, body_of, score_row
from fairtrial.store.staging import StagedRun
from fairtrial.store.store import Store
from fairtrial.store.stored_run import StoredRun

_ABSENT = Score(status="not_applicable", reason="no score was recorded")
_NEVER_SCORED = Score(status="error", reason="the trial ended in an error, and was not scored")


@dataclass(slots=True)
class Results:
    """One run of another tool. All but `tool` may be filled in while `trials` is being read."""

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


def import_results(store: Store, results: Results) -> Imported:
    """The finished run that holds these results: a new one, unless they were imported before.

    A case with no id gets one from its contents. A trial that lacks a metric has `not_applicable`
    for it, or `error` if the trial is not ok. Whether a trial passed follows from the scales.
    """
    register_environment_secrets()
    with _ScoredRun() as staged:
        for trial in results.trials:
            staged.add_trial(trial)
        if not staged.size:
            raise InputError(
                f'{results.tool} recorded no trials for "{results.suite}". Name another run.'
            )
        staged.metrics = {
            encodable(name): _metric_record(results, name, staged.in_unit_range.get(name, True))
            for name in (*results.metrics, *staged.in_unit_range)
        }
        record = _record(results, staged)
        for run in store.runs(record.suite):
            is_same = (run.record.variants, run.record.metrics) == (record.variants, record.metrics)
            if is_same and run.state == "finished":
                return Imported(run, is_new=False)
        with store.begin(record, staged) as run:
            finish_run(store, run, may_resume=False)
    return Imported(store.find(run.id), is_new=True)


@contextmanager
def reading(place: str, what: str) -> Iterator[None]:
    """Turn whatever a record of the wrong shape raises into an `InputError` at its place."""
    try:
        with expecting(what):
            yield
    except InputError as error:
        raise error.at(place) from None


def _record(results: Results, staged: "_ScoredRun") -> RunRecord:
    origin = f" run {results.origin}" if results.origin else ""
    record = RunRecord(
        suite=results.suite,
        description=results.description,
        tags=results.tags,
        variants={
            name: VariantRecord(
                fingerprint=fingerprint([results.tool, results.origin, staged.contents[name]]),
                model=results.models.get(name),
            )
            for name in (*results.models, *staged.contents)
            if name in staged.contents
        },
        metrics=staged.metrics,
        cases=staged.size,
        notices=(f"Imported from {results.tool}{origin}.", *results.notices),
        versions={"fairtrial": fairtrial.__version__},
    )
    return RunRecord.from_json(body_of(record))  # As the store will give it back.


def _metric_record(results: Results, name: str, in_unit_range: bool) -> MetricRecord:
    given = results.metrics.get(name)
    if isinstance(given, MetricRecord):
        return given
    return MetricRecord(
        fingerprint=fingerprint([results.tool, name, results.definitions.get(name)]),
        source=f"{results.tool}:{name}",
        scale=given or (Scale() if in_unit_range else Scale(low=None, high=None)),
    )


class _ScoredRun(StagedRun):
    """A staged run that holds scores too, so that the whole run lands in one transaction."""

    def __init__(self) -> None:
        super().__init__()
        self.db.execute("CREATE TABLE scored (position, variant, repeat, status, scores)")
        self.index_ids()
        self.metrics: dict[str, MetricRecord] = {}
        self.in_unit_range: dict[str, bool] = {}
        self.contents: dict[str, int] = {}
        """For each variant, a sum of its trials' fingerprints, which their order cannot change."""

    def add_trial(self, trial: Trial) -> None:
        case, trace, variant = trial.case, trial.trace, encodable(trial.variant)
        if not case.id:
            case = case.model_copy(update={"id": case.fingerprint()[:12]})
        found = self.find(case.id)
        position = found[0] if found else self.add_case(case)
        if found:
            trace = with_own_case(trace, case, self.case(position))
        repeat = trial.repeat
        if not self.add_trace(position, variant, repeat, trace):
            repeat = self.free_repeat(position, variant)
            self.add_trace(position, variant, repeat, trace)

        for name, score in trial.scores.items():
            is_beyond = _is_number(score) and not 0 <= (score.value or 0) <= 1
            self.in_unit_range[name] = self.in_unit_range.get(name, True) and not is_beyond
        scores = {encodable(name): score.to_json() for name, score in trial.scores.items()}
        self.db.execute(
            "INSERT INTO scored VALUES (?, ?, ?, ?, ?)",
            (position, variant, repeat, trace.status, to_json(scores)),
        )
        digest = fingerprint([case.to_json(), trial.repeat, trial.trace.to_json(), scores])
        self.contents[variant] = (self.contents.get(variant, 0) + int(digest, 16)) % 2**64

    def copy_to(self, run: int) -> None:
        super().copy_to(run)
        for slot, is_ok, scores in self._scored():
            self.db.executemany(
                SET_SCORE,
                [score_row(run, slot, name, score) for name, score in scores.items()],
            )
            outcomes = (self.metrics[name].scale.passes(score) for name, score in scores.items())
            passed = is_ok and all_pass(outcomes)
            self.db.execute(
                f"UPDATE store.trials SET scored = 1, passed = ? WHERE {AT_SLOT}",
                (passed, run, *slot),
            )
            if own := [name for name in scores if self.metrics[name].per_case]:
                self.db.execute(
                    "UPDATE store.cases SET metrics = ? WHERE run = ? AND position = ?",
                    (to_json(own), run, slot.position),
                )

    def _scored(self) -> Iterator[tuple[Slot, bool, dict[str, Score]]]:
        for *slot, status, text in self.db.execute("SELECT * FROM scored"):
            bodies, scores = from_json(text), {}
            for name, metric in self.metrics.items():
                if name in bodies:
                    scores[name] = _checked(Score.from_json(bodies[name]), metric.scale)
                elif not metric.per_case:
                    scores[name] = _ABSENT if status == "ok" else _NEVER_SCORED
            yield Slot(*slot), status == "ok", scores


def _is_number(score: Score) -> bool:
    return score.value is not None and math.isfinite(score.value)


def _checked(score: Score, scale: Scale) -> Score:
    """The score, or an `error` if its value cannot go into a mean."""
    if score.status != "scored":
        return score.model_copy(update={"value": None})
    if not _is_number(score):
        problem = f"the recorded value is {score.value}, which is not a number"
    elif not scale.holds(score.value or 0):
        problem = f"the recorded value is {score.value:g}, and the range is {scale.range_text}"
    else:
        return score
    return score.model_copy(update={"status": "error", "value": None, "reason": problem})
