"""Drive gepa over the train and dev cases.

gepa keeps no state on disk. Given one seed and the same scores it asks for the same things, so a
search is resumed by starting it again: each step that the store holds is read, not run.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch

from fairtrial.core.case import Trial
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.numbers import figure
from fairtrial.core.score import ROUNDING
from fairtrial.features.optimize.ledger import Halt, Ledger
from fairtrial.features.optimize.model import Searched
from fairtrial.features.optimize.proposals import example_of, file_text, request_for, template_in
from fairtrial.features.optimize.subject import Subject
from fairtrial.runner.options import RunOptions
from fairtrial.runner.prepare import prepare
from fairtrial.suite.model import Suite

BATCH = 5
PATIENCE = 20
_MOST_REFUSED = 5

Example = Mapping[str, Any]


class _Outcome(NamedTuple):
    """A prompt on a case: the mean of its repeats that have a value, and the worst of them."""

    value: float | None
    example: Example | None
    ok: bool


def search(subject: Subject, ledger: Ledger, folder: Path, tell: Callable[[str], None]) -> Searched:
    """Return the best prompt on dev that the budget allows finding. Raises `Paused`."""
    adapter = _Adapter(subject, ledger, folder, tell)
    try:
        optimize(
            seed_candidate={subject.role: subject.prompt.text},
            trainset=subject.split.train,
            valset=adapter.scorable_dev(),
            adapter=adapter,  # type: ignore[arg-type]
            reflection_minibatch_size=min(BATCH, len(subject.split.train)),
            stop_callbacks=adapter.is_over,
            logger=_NullLogger(),
            seed=subject.seed,
        )
    except Halt as halt:
        adapter.stopped = str(halt)
    except _WrappedError as fault:
        raise fault.args[0] from None
    return adapter.result()


def candidate_file(subject: Subject, folder: Path, text: str) -> Path:
    """Write a proposal to the search's folder, so that it runs just as the user's copy will."""
    path = folder / f"{fingerprint(text)}.md"
    path.write_bytes(file_text(subject, text).encode())
    return path


class _WrappedError(BaseException):
    """Carries an error past gepa."""


class _NullLogger:
    def log(self, message: str) -> None:
        """gepa's own commentary would go to stdout."""


class _Adapter:
    """gepa's view of the suite. It names cases by id, and is never given a held-out one."""

    def __init__(
        self, subject: Subject, ledger: Ledger, folder: Path, tell: Callable[[str], None]
    ) -> None:
        self.stopped = ""
        self._subject = subject
        self._ledger = ledger
        self._folder = folder
        self._tell = tell
        self._original = self._best = subject.prompt.text
        self._train = frozenset(subject.split.train)
        self._dev = subject.split.dev
        self._outcomes: dict[str, dict[str, _Outcome]] = defaultdict(dict)
        self._on_dev: dict[str, float] = {}
        self._refusal: str | None = None
        self._proposals = self._refused = self._refused_in_a_row = 0
        self._last_gain = self._idle_rounds = 0

    def scorable_dev(self) -> list[str]:
        """Return the dev cases on which the original has a value."""
        values = self._values(self._original, self._dev)
        if not any(outcome.ok for outcome in self._outcomes[self._original].values()):
            raise Halt("every trial of the original failed on dev. See why with `fairtrial run`")
        if not _has_enough(values):
            raise Halt(
                f"under half of the dev cases have a value for {self._subject.metric}. "
                "See why with `fairtrial run`, or name another with --metric"
            )
        self._dev = [
            each for each, value in zip(self._dev, values, strict=True) if value is not None
        ]
        return self._dev

    def evaluate(
        self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Example, None]:
        """gepa has no "unknown", so a case with no value is given the mean of the others.

        That leaves it out of the mean, as a report does. With under half known there is no verdict.
        """
        text, is_training = candidate[self._subject.role], batch[0] in self._train
        values = self._values(text, batch, ahead=len(self._dev) if is_training else 0)
        examples = [self._outcomes[text][case_id].example for case_id in dict.fromkeys(batch)]
        if _has_enough(values):
            mean = fmean(value for value in values if value is not None)
            scores = [self._normalized(mean if value is None else value) for value in values]
            if not is_training:
                self._record_dev_score(text, mean)
        elif is_training:
            scores, examples = [math.nan] * len(batch), []  # NaN is never an improvement.
        else:
            return self.evaluate(batch, {self._subject.role: self._original})
        shown = [example for example in examples if example]
        return EvaluationBatch([None] * len(batch), scores, shown)

    def make_reflective_dataset(
        self,
        candidate: dict[str, str],
        eval_batch: EvaluationBatch[Example, None],
        components_to_update: list[str],
    ) -> dict[str, list[Example]]:
        return {self._subject.role: eval_batch.trajectories or []}

    def propose_new_texts(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Example]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        try:
            return self._propose(candidate, reflective_dataset)
        except Exception as error:  # gepa would drop it in silence, and pay for another call.
            raise _WrappedError(error) from None

    def is_over(self, gepa_state: object) -> bool:
        """Return whether to stop. gepa calls this before each round."""
        self._idle_rounds += 1
        if self._normalized(self._on_dev[self._best]) >= 1 - ROUNDING:
            self.stopped = "no better dev score is possible"
        elif self._refused_in_a_row >= _MOST_REFUSED:
            self.stopped = f"{_MOST_REFUSED} proposals in a row were refused; {self._refusal}"
        elif self._proposals - self._last_gain >= PATIENCE:
            self.stopped = f"{PATIENCE} proposals in a row did no better on dev"
        elif self._idle_rounds > 2 * math.ceil(len(self._train) / BATCH) + PATIENCE:
            self.stopped = "no training case has a fault to learn from"
        return bool(self.stopped)

    def result(self) -> Searched:
        return Searched(
            text=None if self._best == self._original else self._best,
            proposals=self._proposals,
            refused=self._refused,
            dev_original=self._on_dev.get(self._original),
            dev_best=self._on_dev.get(self._best),
            stopped=self.stopped.rstrip("."),
        )

    def _propose(
        self, candidate: dict[str, str], examples: Mapping[str, Sequence[Example]]
    ) -> dict[str, str]:
        subject, role = self._subject, self._subject.role
        request = request_for(subject, candidate[role], examples[role], self._refusal)
        reply = self._ledger.propose(subject, request, self._proposals + 1, BATCH + len(self._dev))
        self._proposals += 1
        self._idle_rounds = 0
        try:
            text = template_in(reply, subject.prompt)
            self._check_fits(text)
        except InputError as error:
            self._refusal = error.problem
            self._refused += 1
            self._refused_in_a_row += 1
            self._tell(f"Proposal {self._proposals} was refused: {error.problem}")
            return {}
        self._refusal, self._refused_in_a_row = None, 0
        self._tell(f"Proposal {self._proposals}: trying it")
        return {role: text}

    def _check_fits(self, text: str) -> None:
        """Refuse a template that a case cannot fill. The reason may quote one, so is withheld."""
        if text in self._outcomes:
            return
        try:
            with prepare(self._suite_for(text, "check"), RunOptions(), self._folder):
                pass
        except InputError:
            raise InputError("some of the cases cannot fill it in.") from None

    def _values(self, text: str, ids: list[str], ahead: int = 0) -> list[float | None]:
        known = self._outcomes[text]
        if missing := sorted(set(ids) - known.keys()):
            suite = self._suite_for(text, f"evaluation {fingerprint([text, missing])}")
            repeats = defaultdict(list)
            for trial in self._ledger.evaluate(suite, missing, ahead).trials():
                repeats[trial.case.id].append(trial)
            known |= {case_id: self._outcome(repeats[case_id]) for case_id in missing}
        return [known[case_id].value for case_id in ids]

    def _outcome(self, trials: list[Trial]) -> _Outcome:
        scores = ((trial.scores.get(self._subject.metric), trial) for trial in trials)
        scored = [(each.value, trial) for each, trial in scores if each and each.value is not None]
        ok = any(trial.trace.status == "ok" for trial in trials)
        if not scored:
            return _Outcome(None, None, ok)
        _, worst = min(scored, key=lambda pair: self._normalized(pair[0]))
        example = example_of(worst, self._subject) if worst.case.id in self._train else None
        return _Outcome(fmean(value for value, _ in scored), example, ok)

    def _suite_for(self, text: str, name: str) -> Suite:
        subject = self._subject
        file = None if text == self._original else candidate_file(subject, self._folder, text)
        return subject.suite_with(name, {subject.variant: file})

    def _normalized(self, value: float) -> float:
        """Scale a value from 0 for the metric's worst to 1 for its best, as gepa expects."""
        worst, best = self._subject.scale.worst, self._subject.scale.best
        assert worst is not None
        assert best is not None
        return (value - worst) / (best - worst)

    def _record_dev_score(self, text: str, mean: float) -> None:
        if text in self._on_dev:
            return
        self._on_dev[text] = mean
        if self._normalized(mean) > self._normalized(self._on_dev[self._best]) + ROUNDING:
            self._best, self._last_gain = text, self._proposals
        who = f"Proposal {self._proposals}" if self._proposals else "The original"
        self._tell(f"{who}: {self._subject.metric} {figure(mean)} on dev")


def _has_enough(values: list[float | None]) -> bool:
    return 2 * values.count(None) <= len(values)
