"""Stage trials that already have their scores, so that a whole run is stored in one transaction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fairtrial.core.case import Trial
from fairtrial.core.jsontext import encodable, from_json, to_json
from fairtrial.core.score import Score
from fairtrial.core.trace import Status
from fairtrial.core.usage import Spending
from fairtrial.store.rows import Slot, write_scores, write_spending
from fairtrial.store.staging import StagedRun


class Outcome(NamedTuple):
    """The scores to store for one trial, and whether the trial passed."""

    scores: dict[str, Score]
    passed: bool | None
    case_metrics: Sequence[str] = ()
    """The metrics to list on the trial's case, if they were not known when the case was added."""


class ScoredRun(StagedRun):
    """A staged run whose trials come with scores.

    `revise` is given each trial's status and scores as the run is stored, and returns the outcome
    to store. Without it, a trial's own scores and `passed` are stored as they are.
    """

    def __init__(self, revise: Callable[[Status, dict[str, Score]], Outcome] | None = None) -> None:
        super().__init__()
        self.judge_spending = Spending()
        self._revise = revise
        self.db.execute("CREATE TABLE scored (position, variant, repeat, status, passed, scores)")
        self.index_ids()

    def add_trial(
        self, trial: Trial, *, metrics: Sequence[str] = (), identity: str | None = None
    ) -> None:
        """Add a trial, and its case if that is new. A taken repeat gives way to the next free one.

        `metrics` and `identity` are those of `add_case`.
        """
        if found := self.find(trial.case.id):
            position = found[0]
        else:
            position = self.add_case(trial.case, metrics=metrics, identity=identity)
        slot = self.append_trace(position, encodable(trial.variant), trial.repeat, trial.trace)
        if trial.scores or self._revise:
            scores = {encodable(name): score.to_json() for name, score in trial.scores.items()}
            row = (*slot, trial.trace.status, trial.passed, to_json(scores))
            self.db.execute("INSERT INTO scored VALUES (?, ?, ?, ?, ?, ?)", row)

    def copy_to(self, run: int) -> None:
        """Write the cases, trials and scores to the store. Call this within `writing_to`."""
        super().copy_to(run)
        for *slot, status, passed, bodies in self.db.execute("SELECT * FROM scored"):
            scores = {name: Score.from_json(body) for name, body in from_json(bodies).items()}
            outcome = self._revise(status, scores) if self._revise else Outcome(scores, passed)
            write_scores(self.db, run, [(Slot(*slot), outcome.scores, outcome.passed)], "store")
            if outcome.case_metrics:
                self.db.execute(
                    "UPDATE store.cases SET metrics = ? WHERE run = ? AND position = ?",
                    (to_json(outcome.case_metrics), run, slot[0]),
                )
        if self.judge_spending.calls:
            write_spending(self.db, run, "judge", self.judge_spending)
