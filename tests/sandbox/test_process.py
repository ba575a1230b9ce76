"""Each test runs on uvloop, as real runs do, and on asyncio's own loop."""

import asyncio
import resource

import pytest

from fairtrial.core.concurrency import block_on
from fairtrial.core.errors import CallFailed, CallTimedOut, Unavailable
from fairtrial.sandbox import process
from fairtrial.sandbox.process import run_command
from tests.support.agents.playing import pids_in, python, survivors, until


@pytest.fixture(params=[block_on, asyncio.run])
def finish(request):
    return request.param


def shell(script, **more):
    return run_command(["sh", "-c", script], **{"timeout": 120, **more})


def test_it_gives_both_streams_and_the_exit_code(finish):
    finished = finish(shell(r"cat; printf '\377' >&2; exit 3", stdin="héllo"))
    assert (finished.stdout, finished.stderr, finished.exit_code) == ("héllo", "\ufffd", 3)
    with pytest.raises(CallFailed, match="exited with 3"):
        finished.check()


def test_its_streams_can_be_opened_by_name(finish):
    finished = finish(shell("cat /dev/stdin > /dev/stdout; echo e > /dev/stderr", stdin="in"))
    assert (finished.stdout, finished.stderr) == ("in", "e\n")


def test_a_large_input_blocks_nothing_whether_or_not_it_is_read(finish):
    text = "x" * 3_000_000
    assert finish(shell("cat", stdin=text)).stdout == text
    assert finish(shell("echo done", stdin=text)).stdout == "done\n"


def test_variables_are_added_to_ours_or_taken_away(finish, monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    monkeypatch.setenv("TAKEN", "2")
    finished = finish(shell("echo $KEPT-$TAKEN-$ADDED", env={"TAKEN": None, "ADDED": "3"}))
    assert finished.stdout == "1--3\n"


@pytest.mark.parametrize("arguments", [["no-such-program"], ["echo", "a\0b"]])
def test_a_command_that_cannot_start_says_so(finish, arguments):
    with pytest.raises(CallFailed, match="could not start"):
        finish(run_command(arguments, timeout=60))


async def test_running_out_of_files_is_not_the_commands_failure():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(Unavailable, match="Too many open files"):
            await shell("true")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_child_left_in_the_background_is_ended_and_not_waited_for(finish, tmp_path):
    finished = finish(shell("sleep 600 & echo $! > pids; echo done", cwd=tmp_path))
    assert (finished.stdout, finished.stopped) == ("done\n", None)
    assert (len(pids_in(tmp_path / "pids")), survivors(tmp_path / "pids")) == (1, [])


def test_a_timeout_is_told_apart_from_a_failure(finish):
    with pytest.raises(CallTimedOut, match=r"after 0\.05s"):
        finish(shell("sleep 600", timeout=0.05)).check()


def test_endless_output_ends_the_whole_tree(finish, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 2**20)
    command = python("unruly.py", "flood", "pids")
    finished = finish(run_command(command, timeout=120, cwd=tmp_path))
    assert (str(finished.stopped), len(finished.stdout) <= 2**20) == (
        "the command printed more than 1 MiB",
        True,
    )
    assert (len(pids_in(tmp_path / "pids")), survivors(tmp_path / "pids")) == (3, [])


def test_cancelling_ends_the_whole_tree(finish, tmp_path):
    async def start_and_cancel():
        command = python("unruly.py", "hang", "pids")
        running = asyncio.create_task(run_command(command, timeout=200, cwd=tmp_path))
        await until(lambda: pids_in(tmp_path / "pids"))
        running.cancel()
        await asyncio.wait([running])
        return running.cancelled()

    assert finish(start_and_cancel())
    assert survivors(tmp_path / "pids") == []
