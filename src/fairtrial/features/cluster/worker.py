"""The Dask task that plays and scores for one driver, for as long as its run lasts."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from distributed import get_client, get_worker, secede

import fairtrial
from fairtrial.clients.middleware import Meter, watching
from fairtrial.core.case import Case
from fairtrial.core.concurrency import block_on, in_thread
from fairtrial.core.errors import InputError
from fairtrial.core.secrets import register_environment_secrets
from fairtrial.core.trace import Trace
from fairtrial.features.cluster.line import Line
from fairtrial.features.cluster.replies import RemoteBudget, RemoteCache
from fairtrial.features.cluster.worker_setup import Clients, Kit, Share, WorkerPayload
from fairtrial.metrics.scoring import score_trace
from fairtrial.runner.suite_secrets import register_suite_secrets
from fairtrial.store.rows import blob_rows, body_of
from fairtrial.targets.play import play

_LOOK_SECONDS = 0.1

# A process has one working folder and one module of each name, so it serves one run at a time.
_one_run = threading.Lock()


def serve(key: str, inbox: str, outbox: str) -> None:
    """Ends when the driver hangs up, or dies: Dask then cancels the task."""
    client, tasks = get_client(), get_worker().state.tasks

    def is_wanted() -> bool:
        return key in tasks and tasks[key].state != "cancelled"

    secede()  # type: ignore[no-untyped-call]
    while not _one_run.acquire(timeout=_LOOK_SECONDS):
        if not is_wanted():
            return
    try:
        register_environment_secrets()
        with ExitStack() as stack:
            block_on(_Tasks(stack).serve(client, inbox, outbox, is_wanted))
    finally:
        _one_run.release()


class _Tasks:
    """What the driver may call. Results are redacted here, since only we know our own keys."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._opened: dict[Share, Clients] = {}

    async def serve(
        self, client: Any, inbox: str, outbox: str, is_wanted: Callable[[], bool]
    ) -> None:
        self._line = line = Line(client, inbox, outbox, self)
        self._stack.callback(line.flush)
        self._cache = RemoteCache(line)
        line.tell("arrive")
        await in_thread(lambda: _hold(line, is_wanted))
        running = asyncio.all_tasks() - {asyncio.current_task()}
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        for clients in self._opened.values():
            await clients.aclose()

    async def check_version(self, version: str) -> None:
        if version != fairtrial.__version__:
            raise InputError(f"it has Fairtrial {fairtrial.__version__}. Install {version} there.")

    async def open(self, shipment: WorkerPayload) -> Path:
        """Open the suite, and return the folder in which it runs here."""
        if shipment.files is None:  # Our stdout is the driver's, which is for its report alone.
            os.dup2(2, 1)
        self._kit = Kit(shipment, self._stack)
        register_suite_secrets(self._kit.suite)
        self._clients(Share())
        return self._kit.folder

    async def play(
        self, share: Share, budget: int | None, variant: str, case: Case
    ) -> tuple[str, dict[str, bytes]]:
        with self._metered(budget):
            trace = await play(self._clients(share).targets[variant], case)
        return body_of(trace), dict(blob_rows(trace.blobs))

    async def score(
        self,
        share: Share,
        budget: int | None,
        names: list[str],
        case: Case,
        trace: Trace,
        rivals: dict[str, Trace],
    ) -> dict[str, str]:
        ctx = self._clients(share).services.ctx.model_copy(update={"cache": self._cache})
        due = [metric for metric in self._kit.metric_set.of(case) if metric.name in names]
        with self._metered(budget):
            scores = await score_trace(due, case, trace, ctx, rivals)
        return {name: body_of(score) for name, score in scores.items()}

    def _metered(self, budget: int | None) -> AbstractContextManager[None]:
        return (
            nullcontext() if budget is None else watching(Meter(RemoteBudget(self._line, budget)))
        )

    def _clients(self, share: Share) -> Clients:
        if share not in self._opened:
            self._opened[share] = self._kit.open(share)
        return self._opened[share]


def _hold(line: Line, is_wanted: Callable[[], bool]) -> None:
    """Not on the loop, which a user's function may be keeping busy."""
    while not line.closed and is_wanted():
        time.sleep(_LOOK_SECONDS)
    line.close()
