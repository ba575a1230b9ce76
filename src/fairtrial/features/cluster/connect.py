"""Start workers on this machine, or reach a cluster that exists."""

import importlib.util
import logging
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any

from fairtrial.core.concurrency import in_thread
from fairtrial.core.errors import InputError, describe, missing_extra
from fairtrial.runner.plan import Plan
from fairtrial.runner.tasks import own_players

if TYPE_CHECKING:
    from fairtrial.features.cluster.pool import Pool

CONNECT_SECONDS = 15

# Dask sets these variables in our own environment, and would leave them there.
_SET_FOR_WORKERS = "distributed.nanny.pre-spawn-environ"
# A terminal interrupts every process, and it is for the driver to stop its workers.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, lambda *_: None)\n"


@asynccontextmanager
async def open_pool(plan: Plan) -> AsyncIterator["Pool"]:
    """Yield a pool whose workers have opened the plan's suite, or raise `InputError`."""
    options = plan.options
    if not importlib.util.find_spec("distributed"):
        raise missing_extra("--cluster" if options.cluster else "--workers", "dask")
    import dask.config
    from distributed.utils import silence_logging_cmgr

    from fairtrial.features.cluster.pool import Pool
    from fairtrial.features.cluster.worker_setup import has_shared_caps, make_payload

    payload = make_payload(plan)
    async with AsyncExitStack() as stack:
        # Dask logs a traceback for a lost connection, which the run reports in its own words.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        address = options.cluster
        if workers := options.workers:
            # A daemon may start no process of its own, which users' code has every right to do.
            stack.enter_context(dask.config.set({"distributed.worker.daemon": False}))
            for name in {*dask.config.get(_SET_FOR_WORKERS), "PYTHONHASHSEED"} - os.environ.keys():
                stack.callback(os.environ.pop, name, None)
            stack.enter_context(_main_not_reimported())
            cluster = await in_thread(lambda: _local_cluster(workers))
            stack.push_async_callback(_close, partial(in_thread, cluster.close))
            address = cluster.scheduler_address
        # A cluster's workers may be out of our reach, so the scheduler passes our calls on.
        client = await _connect(address, direct_to_workers=bool(workers))
        stack.push_async_callback(_close, client.close)
        pool = Pool(client, payload, divides_caps=has_shared_caps(plan), players=own_players(plan))
        stack.push_async_callback(pool.aclose)
        await pool.start()
        yield pool


@contextmanager
def _main_not_reimported() -> Iterator[None]:
    """Keep each spawned worker from running the user's script again, paid calls and all.

    `multiprocessing` skips a module of this name. What the script defines is pickled by value.
    """
    script = sys.modules["__main__"]
    spec, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=0,
        preload=[_IGNORE_CTRL_C],
        silence_logs=logging.CRITICAL,
    )


async def _connect(address: str | None, *, direct_to_workers: bool) -> Any:
    from distributed import Client

    try:
        return await Client(  # type: ignore[no-untyped-call]
            address,
            name="fairtrial",
            timeout=CONNECT_SECONDS,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=direct_to_workers,
        )
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"--cluster: no Dask scheduler answers at {address} ({describe(error)}). "
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None


async def _close(close: Callable[[], Awaitable[object]]) -> None:
    with suppress(Exception):  # All that was paid for is stored, so this must not fail the run.
        await close()
