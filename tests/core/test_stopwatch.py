"""The clock is one that only the tests move, so that blocking takes no real time."""

import asyncio
import threading

import anyio
import pytest

from fairtrial import evaluate
from fairtrial.core import stopwatch
from fairtrial.core.case import Case
from fairtrial.targets import function as calling
from fairtrial.targets.play import play
from tests.support.agents.playing import opened


class Clock:
    now = 0.0

    def block(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (stopwatch, calling):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.now)
    return clock


async def at_once(clock):
    clock.block(0.3)


async def between_waits(clock):
    for _ in range(3):
        await asyncio.sleep(0)
        clock.block(0.1)
    await asyncio.sleep(0)


async def in_child_tasks(clock):
    async def child():
        clock.block(0.15)

    await asyncio.gather(child(), child())


async def in_anyio_tasks(clock):
    async with anyio.create_task_group() as group:
        group.start_soon(at_once, clock)


@pytest.mark.parametrize("work", [at_once, between_waits, in_child_tasks, in_anyio_tasks])
def test_trials_that_block_share_one_loop_and_are_each_timed_alone(project, clock, work):
    loops = set()

    async def answer(_):
        loops.add(asyncio.get_running_loop())
        await work(clock)
        return "ok"

    cases = [{"input": str(number)} for number in range(10)]
    run = evaluate(cases, {"function": answer, "timeout": "2s"}, ["latency"])

    traces = [trial.trace for trial in run.trials()]
    assert [(trace.status, round(trace.duration_ms)) for trace in traces] == [("ok", 300)] * 10
    assert len(loops) == 1


async def test_only_the_trial_that_blocks_beyond_its_timeout_times_out(clock):
    async def answer(seconds):
        await asyncio.sleep(0)
        clock.block(seconds)
        await asyncio.sleep(0.03)  # The real timers of both trials go off meanwhile.

    target = opened({"function": answer, "timeout": "10ms"})
    traces = await asyncio.gather(*(play(target, Case(input=each)) for each in (3, 0.005)))
    assert [trace.status for trace in traces] == ["timeout", "ok"]


async def test_a_block_that_ends_with_the_answer_still_times_out(clock):
    async def answer(_):
        clock.block(3)
        return "late"

    trace = await play(opened({"function": answer, "timeout": "1s"}), Case(input="x"))
    assert (trace.status, trace.answer, trace.duration_ms) == ("timeout", None, 3000)


async def test_a_wait_that_outlasts_anothers_block_is_counted_in_full(clock):
    replied = asyncio.Event()

    async def answer(kind):
        await (replied.wait() if kind == "waits" else at_once(clock))

    target = opened({"function": answer})
    waiting = asyncio.create_task(play(target, Case(input="waits")))
    await asyncio.sleep(0)
    await play(target, Case(input="blocks"))
    for _ in range(10):
        await asyncio.sleep(0)
    clock.block(0.7)
    replied.set()
    assert round((await waiting).duration_ms) == 1000


async def test_a_plain_function_is_not_timed_by_when_the_loop_notices_its_end(clock):
    release, threads = threading.Event(), calling.in_thread

    def answer(_):
        release.wait()
        clock.block(0.2)

    loop, noticed = asyncio.get_running_loop(), []

    def late(function):
        future = threads(function)
        future.add_done_callback(lambda _: noticed.append(clock.block(5)))
        loop.call_soon(release.set)
        return future

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calling, "in_thread", late)
        trace = await play(opened({"function": answer, "timeout": "2s"}), Case(input="x"))
    assert (trace.status, trace.duration_ms, len(noticed)) == ("ok", 200, 1)


async def test_the_users_own_task_factory_is_used_and_left_in_place():
    loop, made = asyncio.get_running_loop(), []

    def factory(loop, work, **options):
        made.append(work.__name__)
        return asyncio.Task(work, loop=loop, **options)

    async def answer(_):
        await asyncio.create_task(at_once(Clock()))

    loop.set_task_factory(factory)
    assert (await play(opened({"function": answer}), Case(input="x"))).status == "ok"
    assert "at_once" in made
    assert loop.get_task_factory() is factory
