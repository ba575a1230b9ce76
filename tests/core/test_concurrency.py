import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from fairtrial.core.concurrency import call, in_thread, is_async


async def test_a_plain_function_runs_in_another_thread_and_an_async_one_in_this():
    async def here():
        return threading.get_ident()

    assert await call(threading.get_ident) != threading.get_ident()
    assert await call(here) == threading.get_ident()
    assert await call(lambda: here()) == threading.get_ident()


def test_an_object_with_an_async_call_is_async():
    class Bot:
        async def __call__(self):
            pass

    assert (is_async(Bot()), is_async(print)) == (True, False)


async def test_any_number_of_calls_can_block_at_once():
    together = threading.Barrier(80, timeout=120)
    assert sorted(await asyncio.gather(*(call(together.wait) for _ in range(80)))) == [*range(80)]


async def test_an_idle_thread_is_used_again():
    await call(int)
    before = threading.active_count()
    for _ in range(50):
        await call(int)
    assert threading.active_count() <= before


async def test_the_callers_context_reaches_the_thread():
    name = contextvars.ContextVar("name")
    name.set("mine")
    assert await in_thread(name.get) == "mine"


@pytest.mark.parametrize(
    ("raised", "seen"),
    [(KeyError, KeyError), (SystemExit, RuntimeError), (StopIteration, RuntimeError)],
)
async def test_whatever_it_raises_reaches_the_caller_as_an_exception(raised, seen):
    def fails():
        raise raised

    with pytest.raises(seen):
        await call(fails)


def run(script):
    imports = "import asyncio, os, signal, time\nfrom fairtrial.core.concurrency import call\n"
    return subprocess.check_output([sys.executable, "-c", imports + script], text=True, timeout=120)


def test_a_hung_call_does_not_keep_the_process_alive():
    script = """
try:
    asyncio.run(asyncio.wait_for(call(time.sleep, 600), 0.05))
except TimeoutError:
    print("gave up")
"""
    assert run(script) == "gave up\n"


def test_a_forked_process_does_not_wait_for_its_parents_threads():
    script = """
asyncio.run(call(int))
if os.fork() == 0:
    signal.alarm(60)
    print(asyncio.run(call(str, "answered")), flush=True)
    os._exit(0)
os.wait()
"""
    assert run(script) == "answered\n"
