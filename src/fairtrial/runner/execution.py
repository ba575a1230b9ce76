"""Carry a plan out: begin or reopen its run, drive it, and end it however that goes."""

import asyncio
from contextlib import AsyncExitStack, closing, suppress

from fairtrial.analysis.ending import conclude
from fairtrial.analysis.report import Report
from fairtrial.core.errors import StoreError
from fairtrial.runner.driver import Driver
from fairtrial.runner.pacing import SETTLED
from fairtrial.runner.plan import Plan
from fairtrial.runner.progress import Progress, Watcher
from fairtrial.runner.tasks import LocalTasks, Tasks
from fairtrial.store.baselines import keep
from fairtrial.store.database import explained
from fairtrial.store.run import INTERRUPTED, StoredRun
from fairtrial.store.runs import Store
from fairtrial.store.writer import RunWriter


async def execute(plan: Plan, watcher: Watcher | None = None) -> Report:
    """Run the plan to its end, or until something stops it, and report on what is stored."""
    async with AsyncExitStack() as stack:
        for resource in (*plan.targets.values(), *plan.services.opened):
            stack.push_async_callback(resource.aclose)
        tasks: Tasks = LocalTasks(plan)
        if plan.options.workers or plan.options.cluster:
            from fairtrial.runner.cluster.connecting import open_pool

            tasks = await stack.enter_async_context(open_pool(plan))
        store = plan.store or stack.enter_context(Store(plan.store_path, create=True))
        stack.enter_context(explained(store.path))
        for baseline in plan.spool.baselines:
            keep(store.db, baseline)
        if plan.resumes:
            run = stack.enter_context(store.reopen(plan.resumes, plan.record, plan.whole))
        else:
            run = stack.enter_context(store.begin(plan.record, plan.spool, plan.whole))
        if plan.replaces:
            store.end(plan.replaces, "finished", f"it went on as run {run.id}", None)

        try:
            stopped = await _drive(plan, tasks, run, watcher)
        except BaseException as error:
            interrupted = isinstance(error, asyncio.CancelledError | KeyboardInterrupt)
            with suppress(StoreError):  # Then the run reads as one whose process died.
                store.end(run, "unfinished", INTERRUPTED if interrupted else str(error), None)
            raise
        return conclude(store, run, stopped)


async def _drive(plan: Plan, tasks: Tasks, run: StoredRun, watcher: Watcher | None) -> str | None:
    with closing(RunWriter(run, plan.concurrency)) as writer:
        progress = Progress.of(run, writer.spent)
        if watcher:
            watcher(progress)
        driver = Driver(plan, tasks, run, writer, progress)
        await driver.drive()
    return None if driver.stopped == SETTLED else driver.stopped
