"""Score stored traces concurrently, within a daily budget, and commit their scores in order."""

import asyncio
import hashlib
import secrets
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import NamedTuple

from fairtrial.clients.middleware import Meter, watching
from fairtrial.core.budget import Budget, BudgetSpent, CapReached
from fairtrial.core.case import Case
from fairtrial.core.jsontext import encodable
from fairtrial.core.numbers import figure, money
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.core.usage import Replies, Usage
from fairtrial.features.monitor.plan import FollowPlan
from fairtrial.features.monitor.status import today
from fairtrial.features.monitor.watch import Watch
from fairtrial.metrics.binding import BoundMetric
from fairtrial.metrics.scoring import score_trace, trial_passes
from fairtrial.store.monitor import Counts, MonitoredRun, spent_on
from fairtrial.store.record import Alert

# How many traces may be finished, and wait for a slower one before them.
_AHEAD = 256
_GRACE_SECONDS = 10


@dataclass(slots=True)
class _Day:
    name: str
    budget: Budget
    is_over: bool
    """Once the cap is reached it stays so, or the cheapest traces would be favoured."""


class DailyBudget:
    """Gives each day a new `Budget`, and serves as the run's `ReplyCache`."""

    def __init__(
        self, monitored: MonitoredRun, cap: float | None, say: Callable[[str], None]
    ) -> None:
        self._monitored = monitored
        self._cap = cap
        self._say = say
        self._day = self._open(today())

    def looking_up(self, keys: Sequence[str]) -> nullcontext[Replies]:
        return nullcontext(self._monitored.run.cached_replies(keys))

    async def put(self, replies: Replies, spent: Usage) -> None:
        day = self._today()
        with self._monitored.run.writing():
            self._monitored.add_judge_call(day.name, replies, spent)

    async def spend_on(
        self, score: Callable[[], Awaitable[dict[str, Score]]]
    ) -> dict[str, Score] | None:
        """Return one trace's scores, or `None` if the day has no room for all of their calls."""
        day = self._today()
        if self._cap is None:
            return await score()
        if day.is_over:
            return None
        try:
            child = await day.budget.start("trace")
            try:
                with watching(Meter(child)):
                    scores = None if day.is_over else await score()
            finally:
                child.close(ran=not (day.is_over or child.refusal))
            if child.refusal:  # A user's metric may have swallowed it.
                raise child.refusal
        except BudgetSpent as refusal:
            self._end(day, self._cap, refusal)
            return None
        return scores

    def _end(self, day: _Day, cap: float, refusal: BudgetSpent) -> None:
        if day.is_over:
            return
        day.is_over = True
        with self._monitored.run.writing():
            self._monitored.mark_cap_reached(day.name, cap)
        why = "is reached" if isinstance(refusal, CapReached) else "cannot be kept without costs"
        self._say(
            f"The daily cap, {money(cap)}, {why}. Metrics that call out rest until "
            "00:00 UTC. To cover whole days, lower their `sample`."
        )

    def _today(self) -> _Day:
        if self._day.name != (name := today()):
            self._day = self._open(name)
        return self._day

    def _open(self, name: str) -> _Day:
        spent, reached = spent_on(self._monitored.run, name)
        budget = Budget(self._cap)
        budget.charge(spent)
        return _Day(name, budget, is_over=reached is not None and reached >= budget.dollars)


class _Result(NamedTuple):
    position: int
    case: str
    opens: bool
    scores: dict[str, Score]
    left_out: dict[str, str]
    """Why, for each metric that gave no score."""
    passed: bool | None


def draw(trace_id: str) -> float:
    """Hash an id evenly into [0, 1). All metrics share a draw, so their samples are nested."""
    digest = hashlib.blake2b(encodable(trace_id).encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


class Scorer:
    def __init__(
        self,
        monitored: MonitoredRun,
        plan: FollowPlan,
        watches: dict[str, Watch],
        say: Callable[[str], None],
    ) -> None:
        self._monitored = monitored
        self._plan = plan
        self._watches = watches
        self._say = say
        self._budget = DailyBudget(monitored, plan.settings.daily_cost, say)
        self._ctx = plan.services.ctx.model_copy(update={"cache": self._budget})
        self._slots = asyncio.Semaphore(plan.concurrency)
        self._begun: deque[asyncio.Task[_Result]] = deque()
        self._calling: set[asyncio.Task[_Result] | None] = set()

    async def run(self, arrived: asyncio.Event) -> None:
        """Score until cancelled. `arrived` is set whenever there may be more to do."""
        begun, last = self._begun, self._monitored.last_scored()
        most = max(_AHEAD, 2 * self._plan.concurrency)
        try:
            while True:
                arrived.clear()
                self._commit_finished()
                for last, trace, opens in self._monitored.trials_after(last, most - len(begun)):  # noqa: B020
                    begun.append(asyncio.create_task(self._score(last, trace, opens)))
                    begun[-1].add_done_callback(lambda _: arrived.set())
                await arrived.wait()
        except asyncio.CancelledError:
            await self._finish_paid_work()
            raise
        finally:
            for task in begun:
                task.cancel()
            await asyncio.gather(*begun, return_exceptions=True)

    async def _finish_paid_work(self) -> None:
        """Wait briefly for the judge calls in flight, so that their replies are cached."""
        for task in self._begun:
            if task not in self._calling:
                task.cancel()
        if self._begun:
            await asyncio.wait(self._begun, timeout=_GRACE_SECONDS)
        with suppress(asyncio.CancelledError):  # That of the first trace that was not begun.
            self._commit_finished()

    async def _score(self, position: int, trace_id: int, opens: bool) -> _Result:
        async with self._slots:
            run, shares = self._monitored.run, self._plan.settings.sample
            case, trace = run.case(position), run.trace(trace_id)
            metrics, drawn = self._plan.metric_set.for_all, draw(case.id)
            left_out = {name: "sampled_out" for name, share in shares.items() if drawn >= share}
            if trace.status == "unavailable":
                left_out = {metric.name: "unavailable" for metric in metrics}
            due = [metric for metric in metrics if metric.name not in left_out]
            scores = await self._within_the_cap(due, case, trace)
        left_out |= {metric.name: "capped" for metric in due if metric.name not in scores}
        given = [metric for metric in due if metric.name in scores]
        passed = None if trace.status == "unavailable" else trial_passes(trace, given, scores)
        return _Result(position, case.id, opens, scores, left_out, passed)

    async def _within_the_cap(
        self, metrics: list[BoundMetric], case: Case, trace: Trace
    ) -> dict[str, Score]:
        free = [metric for metric in metrics if not metric.may_call_out]

        async def call_out() -> dict[str, Score]:
            self._calling.add(task := asyncio.current_task())
            try:
                return await score_trace(metrics, case, trace, self._ctx)
            finally:
                self._calling.discard(task)

        scores = await self._budget.spend_on(call_out) if len(free) < len(metrics) else None
        return await score_trace(free, case, trace, self._ctx) if scores is None else scores

    def _commit_finished(self) -> None:
        """Commit results in order of arrival, or quick traces would bias the evidence."""
        results, begun = [], self._begun
        while begun and begun[0].done() and not begun[0].cancelled() and not begun[0].exception():
            results.append(begun.popleft().result())
        if results:
            self._commit(results)
        if begun and begun[0].done():
            begun[0].result()  # Raises what stopped it.

    def _commit(self, results: list[_Result]) -> None:
        monitored = self._monitored
        counts: Counts = Counter({("", "done"): len(results)})
        with monitored.run.writing():
            for result in results:
                monitored.add_scores(result.position, result.scores, result.passed)
                counts.update(result.left_out.items())
                for name, score in result.scores.items():
                    counts[name, score.status] += 1
                    if result.opens and score.value is not None and name in self._watches:
                        self._observe(name, score.value, result.case)
            monitored.count(counts)
            monitored.save_watches({name: w.state.to_json() for name, w in self._watches.items()})
            for name in (name for name, outcome in counts if outcome == "capped"):
                monitored.add_notice(
                    f"The daily cap cut {name} off. Its figures cover each day only until the cap "
                    "was reached, and say nothing of the traffic after that."
                )

    def _observe(self, metric: str, value: float, case: str) -> None:
        watch = self._watches[metric]
        change = watch.add(value)
        if change is None:
            return
        state = watch.state
        assert state.baseline is not None and state.line is not None
        if change == "learned":
            self._say(
                f"{metric} is now watched. Its first {state.learned:,} traces gave "
                f"{figure(state.baseline)}, and its line is {figure(state.line)}."
            )
        elif change == "ended":
            self._monitored.end_alert(metric, "recovered")
        else:
            alert = Alert(
                id=secrets.token_hex(8),
                run=self._monitored.run.id,
                metric=metric,
                started=time.time(),
                case=case,
                window_mean=watch.window_mean,
                baseline=state.baseline,
                line=state.line,
            )
            self._monitored.raise_alert(alert)
