"""The driver's side of a cluster: hand trials to its workers, and to others when one is lost."""

import asyncio
import itertools
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import fairtrial
from fairtrial.clients.middleware import CallBudget, current_budget
from fairtrial.core.budget import Quote
from fairtrial.core.case import Case
from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import CallFailed, InputError, describe
from fairtrial.core.numbers import count_of
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace
from fairtrial.core.usage import UNKNOWN_USAGE, Replies, ReplyCache, Usage
from fairtrial.features.cluster.folder import WHAT_IS_SENT, unsent_file
from fairtrial.features.cluster.line import Line, LineClosed
from fairtrial.features.cluster.replies import Desk
from fairtrial.features.cluster.worker import serve
from fairtrial.features.cluster.worker_setup import Share, WorkerPayload
from fairtrial.metrics.binding import BoundMetric
from fairtrial.runner.tasks import WorkersLost

WAIT_SECONDS = 60.0
"""How long a run waits with no worker at all."""

_LOOK_SECONDS = 0.2
_MOST_LOSSES = 3
_MISSING = ("no such file", "no module named", "not found", "does not exist")


class _Worker:
    """One worker as the driver knows it. That worker calls its coroutines, but for `run`."""

    def __init__(self, pool: "Pool", client: Any, address: str) -> None:
        self.address = address
        self.open_jobs = 0
        self.ready = False
        self.problem: str | None = None
        self.folder = Path()
        self._pool = pool
        self._budgets: dict[int, tuple[CallBudget, set[int]]] = {}
        """For each task under a cap, its budget and the tickets of its calls in flight."""
        self._numbers = itertools.count()
        self._arrived = False
        self._tickets: set[int] = set()
        name = f"fairtrial-{secrets.token_hex(8)}"
        orders, results = f"{name}-orders", f"{name}-results"
        self.line = Line(client, results, orders, self)
        # Given as an argument, the task's own key would be taken for a task to wait for.
        self.task = client.submit(
            partial(serve, name, orders, results), key=name, workers=[address]
        )

    async def arrive(self) -> None:
        if self._arrived:  # It was restarted at the same address, and has forgotten its trials.
            self.line.close()
            return
        self._arrived = True
        try:
            await self.line.call("check_version", fairtrial.__version__)
            self.folder = await self.line.call("open", self._pool.shipment)
        except LineClosed:
            return
        except Exception as error:
            self.problem = str(error)
            is_missing = any(words in self.problem.lower() for words in _MISSING)
            if is_missing and self._pool.shipment.files is not None:
                self.problem += f" {WHAT_IS_SENT}"
        else:
            self.ready = True

    async def claim(self, ticket: int, keys: list[str]) -> Replies:
        if self.line.closed:
            raise LineClosed
        self._tickets.add(ticket)
        return await self._pool.desk.claim((self, ticket), keys)

    async def release(self, ticket: int) -> None:
        self._tickets.discard(ticket)
        self._pool.desk.release((self, ticket))

    async def put(self, replies: Replies, spent: Usage) -> None:
        await self._pool.desk.cache.put(replies, spent)

    async def reserve_call(self, task: int, quote: Quote) -> int:
        if task not in self._budgets:
            raise CallFailed("its trial has ended")
        budget, tickets = self._budgets[task]
        ticket = await budget.reserve(quote)
        if task not in self._budgets:
            budget.release(ticket, None)
            raise CallFailed("its trial has ended")
        tickets.add(ticket)
        return ticket

    async def release_call(self, task: int, ticket: int, paid: Sequence[Usage] | None) -> None:
        if task in self._budgets:
            budget, tickets = self._budgets[task]
            tickets.remove(ticket)
            budget.release(ticket, paid)

    async def run(self, task: str, share: Share, *arguments: Any) -> Any:
        """Have the worker do a task, whose calls draw on the caller's budget if it has one."""
        if (budget := current_budget()) is None:
            return await self.line.call(task, share, None, *arguments)
        number = next(self._numbers)
        self._budgets[number] = (budget, set())
        try:
            return await self.line.call(task, share, number, *arguments)
        finally:
            for ticket in self._budgets.pop(number)[1]:  # They may be billed all the same.
                budget.release(ticket, [UNKNOWN_USAGE])

    def explained(self, error: str | None) -> str | None:
        """Return the error with its cause, if that is a file which the worker was not sent."""
        shipment = self._pool.shipment
        if not error or shipment.files is None:
            return None
        path = unsent_file(error, self.folder, shipment.folder)
        return f"the worker was not sent {path}. {WHAT_IS_SENT} ({error})" if path else None

    def drop(self) -> None:
        """Hang up, and leave what it was asking for to the other workers."""
        self.line.close()
        while self._tickets:
            self._pool.desk.release((self, self._tickets.pop()))


class Pool:
    """`Tasks` on a cluster's workers, those that join later too."""

    def __init__(self, client: Any, shipment: WorkerPayload, *, shares_caps: bool) -> None:
        self.shipment = shipment
        self._client = client
        self._shares_caps = shares_caps
        self._workers: dict[str, _Worker] = {}
        self._ready: list[_Worker] = []
        self._seated: list[_Worker] = []
        """Those among whom the caps are now divided."""
        self._open_jobs = 0
        self._changed = asyncio.Event()
        self._last_ready = time.monotonic()
        self._lost: str | None = None
        self._dropped: set[_Worker] = set()
        self._repeated = 0
        self.notices: list[str] = []
        self._watching = asyncio.create_task(self._watch())

    async def start(self) -> None:
        """Wait for the workers to open the suite. Raises `InputError` if one cannot."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not self._ready or (
            len(self._ready) < min(len(self._workers), self.shipment.concurrency)
            and time.monotonic() < deadline
        ):
            for worker in self._workers.values():
                if worker.problem:
                    raise InputError(worker.problem, f"the worker at {worker.address}")
            if self._lost:
                raise InputError(f"{self._lost}. Start one with `dask worker ADDRESS`.")
            await self._changed.wait()

    def cache_in(self, cache: ReplyCache) -> None:
        self.desk = Desk(cache)

    async def aclose(self) -> None:
        self._watching.cancel()
        for worker in self._workers.values():
            worker.line.close()
        for worker in self._workers.values():
            await in_thread(worker.line.flush)

    async def play(self, variant: str, case: Case) -> Trace:
        worker, (body, blobs) = await self._run(case, "play", variant, case)
        trace = Trace.from_json(body)
        trace.blobs.update(blobs)
        if trace.status == "failed" and trace.failures:
            *earlier, last = trace.failures
            if message := worker.explained(last.message):
                last = last.model_copy(update={"kind": "unavailable", "message": message})
                changes = {"status": "unavailable", "failures": (*earlier, last)}
                return trace.model_copy(update=changes)
        return trace

    async def score(
        self, metrics: Sequence[BoundMetric], case: Case, trace: Trace, rivals: Mapping[str, Trace]
    ) -> dict[str, Score]:
        names = [metric.name for metric in metrics]
        if not any("rivals" in metric.definition.needs for metric in metrics):
            rivals = {}
        worker, bodies = await self._run(case, "score", names, case, trace, rivals)
        scores = {name: Score.from_json(body) for name, body in bodies.items()}
        for name, score in scores.items():
            if score.status == "error" and (reason := worker.explained(score.reason)):
                scores[name] = score.model_copy(update={"reason": reason, "unreachable": True})
        return scores

    async def _run(self, case: Case, task: str, *arguments: Any) -> tuple[_Worker, Any]:
        for _ in range(_MOST_LOSSES):
            worker, share = await self._least_busy()
            worker.open_jobs += 1
            self._open_jobs += 1
            try:
                return worker, await worker.run(task, share, *arguments)
            except LineClosed:
                self._note_loss(worker, tasks=1)
                worker.drop()
                self._count_ready()
            finally:
                worker.open_jobs -= 1
                self._open_jobs -= 1
                if not self._open_jobs:
                    self._announce()
        raise WorkersLost(
            f'{_MOST_LOSSES} workers were lost while they had the case "{case.id}". '
            "It, or one that ran beside it, may crash its process"
        )

    def _note_loss(self, worker: _Worker, tasks: int) -> None:
        self._dropped.add(worker)
        self._repeated += tasks
        notice = f"The run lost {count_of(len(self._dropped), 'worker')}."
        if self._repeated:
            notice += (
                f" The work in flight there, for {count_of(self._repeated, 'trial')}, had to begin "
                "again. Its calls may have been billed, and are not in the run's costs."
            )
        self.notices = [notice]

    async def _least_busy(self) -> tuple[_Worker, Share]:
        while not self._seated or self._seated != self._ready:
            if self._lost:
                raise WorkersLost(self._lost)
            # Calls under the old shares must end first, or for a moment the caps would not hold.
            if self._ready and not (self._shares_caps and self._open_jobs):
                self._seated = self._ready
            else:
                await self._changed.wait()
        seat, worker = min(enumerate(self._seated), key=lambda seated: seated[1].open_jobs)
        return worker, Share(seat, len(self._seated)) if self._shares_caps else Share()

    async def _watch(self) -> None:
        while not self._lost:
            try:
                async with asyncio.timeout(WAIT_SECONDS):
                    addresses = await in_thread(self._client.nthreads)
                self._take_stock(addresses)
            except Exception as error:
                self._lost = f"the cluster's scheduler was lost ({describe(error)})"
                for worker in self._workers.values():
                    worker.line.close()
            self._count_ready()
            if self._ready:
                self._last_ready = time.monotonic()
            elif not self._lost and time.monotonic() - self._last_ready > WAIT_SECONDS:
                problems = (worker.problem for worker in self._workers.values() if worker.problem)
                why = f" ({problem})" if (problem := next(problems, None)) else ""
                self._lost = f"the cluster had no free worker for {WAIT_SECONDS:g}s{why}"
            self._announce()
            await asyncio.sleep(_LOOK_SECONDS)

    def _take_stock(self, addresses: Mapping[str, int]) -> None:
        for address, worker in list(self._workers.items()):
            if worker.task.status == "error" and not worker.ready and address in addresses:
                worker.problem = worker.problem or (
                    f"it cannot run Fairtrial ({describe(worker.task.exception())}). Install the "
                    "same version on the scheduler and on every worker."
                )
            elif address not in addresses or worker.line.closed or worker.task.done():
                if worker.ready:
                    self._note_loss(worker, tasks=0)
                worker.drop()
                with suppress(Exception):
                    worker.task.release()
                del self._workers[address]
        for address in addresses.keys() - self._workers.keys():
            self._workers[address] = _Worker(self, self._client, address)

    def _count_ready(self) -> None:
        ready = [each for each in self._workers.values() if each.ready and not each.line.closed]
        self._ready = ready[: self.shipment.concurrency]

    def _announce(self) -> None:
        self._changed.set()
        self._changed.clear()
