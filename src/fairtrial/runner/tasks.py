"""Define a run's two tasks, playing and scoring, which are all that a cluster takes over."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Protocol

from fairtrial.core.case import Case
from fairtrial.core.errors import FairtrialError
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.core.usage import ReplyCache
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.scoring import score_trace
from fairtrial.runner.plan import Plan
from fairtrial.targets.play import play


class WorkersLost(FairtrialError):
    """No worker is left to run a task. The run stops, and can be resumed."""


class Tasks(Protocol):
    """Plays and scores. Errors: only `AccessDenied`, `StoreError`, `WorkersLost`, cancellation."""

    notices: list[str]
    """What the run's report should say of how its tasks went."""

    def cache_in(self, cache: ReplyCache) -> None:
        """Set the cache of the judge's replies. This is called once, before any task."""

    def play(self, variant: str, case: Case) -> Awaitable[Trace]: ...

    def score(
        self, metrics: Sequence[BoundMetric], case: Case, trace: Trace, rivals: Mapping[str, Trace]
    ) -> Awaitable[dict[str, Score]]: ...


class LocalTasks:
    """Plays and scores in this process."""

    def __init__(self, plan: Plan) -> None:
        self.notices: list[str] = []
        self._targets = plan.targets
        self._ctx = plan.services.ctx

    def cache_in(self, cache: ReplyCache) -> None:
        self._ctx = self._ctx.model_copy(update={"cache": cache})

    def play(self, variant: str, case: Case) -> Awaitable[Trace]:
        return play(self._targets[variant], case)

    def score(
        self, metrics: Sequence[BoundMetric], case: Case, trace: Trace, rivals: Mapping[str, Trace]
    ) -> Awaitable[dict[str, Score]]:
        return score_trace(metrics, case, trace, self._ctx, rivals)
