"""Play and score what a stored run still lacks, committing between the two."""

import asyncio
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from fairtrial.analysis.gates.stopping import may_stop_early
from fairtrial.core.ahead import ahead
from fairtrial.core.case import Case
from fairtrial.core.errors import AccessDenied
from fairtrial.core.jsontext import fingerprint
from fairtrial.core.score import Score
from fairtrial.core.together import together
from fairtrial.core.trace import Failure, Trace
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.scoring import trial_passes
from fairtrial.runner.budget import Budget
from fairtrial.runner.pacing import Pacer
from fairtrial.runner.plan import Plan
from fairtrial.runner.progress import Progress
from fairtrial.runner.reuse import what_is_asked
from fairtrial.runner.tasks import LocalTasks, Tasks, WorkersLost
from fairtrial.store.run import PlannedTrial, StoredRun
from fairtrial.store.spending import Payee
from fairtrial.store.writer import RunWriter


@dataclass(slots=True)
class _Round:
    """One repeat of one case, across the variants."""

    case: Case
    metrics: tuple[BoundMetric, ...]
    trials: list[PlannedTrial]
    has_rivals: bool
    """A metric compares the variants, so none is scored until all are stored."""
    traces: dict[str, Trace] = field(default_factory=dict)


_Job = tuple[_Round, PlannedTrial]


class Driver:
    """Players and scorers, up to `concurrency` of each, joined by a bounded queue."""

    def __init__(
        self, plan: Plan, tasks: Tasks, run: StoredRun, writer: RunWriter, progress: Progress
    ) -> None:
        self.stopped: str | None = None
        """Why no more trials are being started."""
        self._plan = plan
        self._run = run
        self._writer = writer
        self._progress = progress
        self._tasks = tasks
        tasks.cache_in(writer)
        self._to_score: asyncio.Queue[_Job | None] = asyncio.Queue(plan.concurrency)
        self._judge_denied = False
        self._pacer: Pacer | None = None
        if may_stop_early(run.record):
            self._pacer = Pacer(run, plan.concurrency, self._stop)
        self._budget: Budget | None = None
        if plan.options.max_cost:
            priced: dict[Payee, bool] = {
                "target": any(target.priced for target in plan.targets.values()),
                "judge": plan.services.priced,
            }
            payees = [payee for payee, known in priced.items() if known]
            self._budget = Budget(plan.options.max_cost, writer.spent, payees)

    async def drive(self) -> None:
        players = range(min(self._plan.concurrency, self._progress.total))
        # Where scoring never waits one scorer does it all, and the rest would be woken in vain.
        scorers = players if self._scoring_may_wait() else range(1)
        jobs = ahead(self._jobs())

        async def play_all() -> None:
            await together([self._player(jobs) for _ in players])
            if self._pacer:
                self._pacer.end()
            for _ in scorers:
                await self._to_score.put(None)

        following = [self._pacer.follow()] if self._pacer else []
        await together([play_all(), *(self._scorer() for _ in scorers), *following])

    def _scoring_may_wait(self) -> bool:
        metrics = self._plan.lineup.by_name.values()
        return not isinstance(self._tasks, LocalTasks) or any(each.may_wait for each in metrics)

    def _jobs(self) -> Iterator[_Job]:
        """The plan minus what is stored, case by case."""
        cases = self._run.cases_ahead()
        metrics: tuple[BoundMetric, ...] = ()
        has_rivals = False
        for position, of_case in itertools.groupby(self._run.plan(), attrgetter("position")):
            trials = sorted(of_case, key=attrgetter("repeat"))
            if not any(map(self._has_work, trials)):
                continue
            case = cases(position)
            if (listed := self._plan.lineup.of(case)) is not metrics:
                metrics = listed
                has_rivals = any("rivals" in metric.definition.needs for metric in metrics)
            for _, of_repeat in itertools.groupby(trials, attrgetter("repeat")):
                rivals = list(of_repeat)
                due = [trial for trial in rivals if self._has_work(trial)]
                if due and has_rivals:
                    due = [trial for trial in rivals if trial.trace or self._has_work(trial)]
                round_ = _Round(case, metrics, due, has_rivals)
                for trial in due:
                    yield round_, trial

    def _has_work(self, trial: PlannedTrial) -> bool:
        return trial.variant in self._plan.targets if trial.needs_playing else not trial.scored

    async def _player(self, jobs: Iterator[_Job]) -> None:
        while not self.stopped and (job := next(jobs, None)):
            round_, trial = job
            if self._pacer:
                await self._pacer.begin(trial.position)
                if self.stopped:
                    return
            if trial.needs_playing and trial.variant in self._plan.targets:
                trace = await self._play(round_.case, trial)
                if trace is None:
                    return
            else:
                assert trial.trace is not None
                trace = self._run.trace(trial.trace)
            round_.traces[trial.variant] = trace
            if not round_.has_rivals:
                await self._to_score.put(job)
            elif len(round_.traces) == len(round_.trials):
                for rival in round_.trials:
                    await self._to_score.put((round_, rival))

    async def _play(self, case: Case, trial: PlannedTrial) -> Trace | None:
        """The committed trace; `None` if it must wait for a resume. The slot is held throughout."""
        target, key = self._plan.targets[trial.variant], None
        if trial.variant in self._plan.cached:
            asked = what_is_asked(case, target.reads)
            key = fingerprint([target.fingerprint, case.id, asked, trial.repeat])
            if trace_id := self._run.cached_trace(key):
                trace = self._run.trace(trace_id)
                await self._writer.share_trace(trial.slot, trace_id, trace)
                return trace
        if self._budget and not await self._admitted(self._budget, "target"):
            return None
        try:
            trace = await self._tasks.play(trial.variant, case)
        except WorkersLost as error:
            self._stop(str(error))
            if self._budget:
                self._budget.settle("target", 0.0)
            return None
        except AccessDenied as error:
            self._stop(str(error))
            failure = Failure(kind="unavailable", message=str(error))
            trace = Trace(status="unavailable", failures=(failure,))
        await self._writer.add_trace(trial.slot, trace, key if trace.status == "ok" else None)
        if self._budget:
            self._budget.settle("target", sum(paid.cost_usd or 0.0 for paid in trace.paid_calls))
        return trace

    async def _scorer(self) -> None:
        while job := await self._to_score.get():
            round_, trial = job
            await self._score_trial(round_, trial)
            if self._pacer:
                self._pacer.finish(trial.position)

    async def _score_trial(self, round_: _Round, trial: PlannedTrial) -> None:
        trace = round_.traces[trial.variant]
        if trace.status == "unavailable":
            self._progress.count(trial.variant, {}, ok=False)
            return
        kept = self._scores_that_stand(round_, trial)
        due = [metric for metric in round_.metrics if metric.name not in kept]
        scores = await self._score(due, round_, trial.variant)
        if scores is None:
            return
        passed = trial_passes(trace, round_.metrics, kept | scores)
        self._writer.add_scores(trial.slot, scores, passed)
        if not trial.scored:
            self._progress.count(trial.variant, scores, ok=trace.status == "ok")
        if self._plan.options.fail_fast and (
            passed is False or any(score.status == "error" for score in scores.values())
        ):
            self._stop(f'--fail-fast, at case "{round_.case.id}"')

    def _scores_that_stand(self, round_: _Round, trial: PlannedTrial) -> dict[str, Score]:
        """Those of an earlier sitting, but for errors and comparisons with a rival that is new."""
        if self._plan.resumes is None or trial.needs_playing:
            return {}
        stale = {metric.name for metric in round_.metrics if "rivals" in metric.definition.needs}
        scores = self._run.scores(trial.slot).items()
        return {name: old for name, old in scores if old.status != "error" and name not in stale}

    async def _score(
        self, metrics: list[BoundMetric], round_: _Round, variant: str
    ) -> dict[str, Score] | None:
        """`None` if the trial must wait for a resume."""
        calls_out = any(metric.may_call_out for metric in metrics)
        budget = self._budget if calls_out and self._plan.services.priced else None
        if calls_out and self._judge_denied:
            return None
        if budget and not await self._admitted(budget, "judge"):
            return None
        rivals = {name: trace for name, trace in round_.traces.items() if name != variant}
        scores = None
        try:
            scores = await self._tasks.score(metrics, round_.case, round_.traces[variant], rivals)
        except WorkersLost as error:
            self._stop(str(error))
        except AccessDenied as error:
            self._judge_denied = True
            self._stop(f"the judge cannot be used: {error}")
        if budget:
            spent = [score.usage for score in (scores or {}).values() if score.usage]
            budget.settle("judge", sum(usage.cost_usd or 0.0 for usage in spent))
        return scores

    async def _admitted(self, budget: Budget, payee: Payee) -> bool:
        if refusal := await budget.admit(payee):
            self._stop(refusal)
        return refusal is None

    def _stop(self, reason: str) -> None:
        """What is in flight is paid for, so it is still finished and stored."""
        self.stopped = self.stopped or reason
        if self._pacer:
            self._pacer.end()
