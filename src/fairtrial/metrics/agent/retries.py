"""Find the later call that puts a failed one right."""

import re
from typing import NamedTuple

from fairtrial.core.trace import ToolCall, Trace
from fairtrial.logs.values import dig, first_of
from fairtrial.metrics.agent.commands import Command, command_of
from fairtrial.metrics.agent.events import calls_by_agent, in_parallel
from fairtrial.metrics.agent.results import failed_calls, has_failed, ran_to_its_end, texts_given
from fairtrial.metrics.agent.tool_kinds import kind_by_name


class _Attempt(NamedTuple):
    call: ToolCall
    failed: bool
    command: Command | None
    looks_up: bool
    acts: bool


def failures_put_right(trace: Trace, within: int | None) -> dict[str, bool]:
    """Return, by step id, whether each failed call was put right, where the trace can tell."""
    failed = {call.id for call in failed_calls(trace)}
    if not failed:
        return {}
    succeeded = None if trace.outcome is None else trace.status == "ok" and trace.outcome >= 1
    found = {}
    for calls in calls_by_agent(trace):
        attempts = list(map(_attempt, calls))
        for index, attempt in enumerate(attempts, 1):
            if attempt.call.id not in failed:
                continue
            following = attempts[index : within and index + within]
            if (verdict := _verdict(attempt, following, succeeded)) is not None:
                found[attempt.call.id] = verdict
    return found


def _verdict(failed: _Attempt, following: list[_Attempt], succeeded: bool | None) -> bool | None:
    """Return whether the failure was put right, or `None` if it may not have needed to be."""
    later = [one for one in following if not one.failed and not in_parallel(failed.call, one.call)]
    if any(ran_to_its_end(one.call) and _same_job(one, failed) for one in later):
        return True
    if succeeded or any(_same_job(one, failed) for one in later):  # The retry's end is not known.
        return None
    # Some logs merge a turn's replies, so that a retry looks like a parallel call.
    worked = (one.call for one in following if one.acts and not one.failed)
    if any(call.name == failed.call.name and _same_thing(call, failed.call) for call in worked):
        return None
    if failed.command and failed.command.checks:  # No other action stands in for a failed check.
        return False
    ways_round = [one.call for one in later if one.acts]
    if succeeded is not None:  # The task failed, so only an action on the same thing is one.
        ways_round = [call for call in ways_round if _same_thing(call, failed.call)]
    return None if ways_round else False


def _same_thing(first: ToolCall, second: ToolCall) -> bool:
    return bool(texts_given(first) & texts_given(second))


def _attempt(call: ToolCall) -> _Attempt:
    command = command_of(call)
    kind = kind_by_name(call.name) if command is None else "write" if command.actions else "read"
    return _Attempt(call, has_failed(call), command, kind == "read", kind == "write")


def _same_job(later: _Attempt, failed: _Attempt) -> bool:
    if failed.looks_up and later.looks_up and (failed.command or _searches_files(failed.call)):
        return True
    if failed.command and later.command:
        return later.command.retries(failed.command)
    file, later_file = _file_of(failed.call), _file_of(later.call)
    if (
        file and later_file and not failed.looks_up
    ):  # A file that could not be edited may be written whole.
        return file == later_file and not later.looks_up
    if failed.looks_up and later.looks_up:  # As `find_user_by_name` after `find_user_by_email`.
        return _subject(later.call) == _subject(failed.call)
    return later.call.name == failed.call.name


def _subject(call: ToolCall) -> str:
    return re.split(r"_by_|(?<=[a-z])By[A-Z]", call.name)[0]


def _searches_files(call: ToolCall) -> bool:
    return _file_of(call) is not None or dig(call.arguments, "pattern") is not None


def _file_of(call: ToolCall) -> str | None:
    """Return the name of the file that a call works on. A retry may correct its folder."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    path = first_of(arguments, "file_path", "path")
    return path.replace("\\", "/").rpartition("/")[2] if isinstance(path, str) else None
