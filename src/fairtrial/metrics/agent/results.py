"""Tell a tool's error from an answer, and find the later call that puts a failed call right."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fairtrial.core.jsontext import as_text
from fairtrial.core.patterns import search
from fairtrial.core.trace import ToolCall, Trace
from fairtrial.logs.values import dig, first_of, parsed
from fairtrial.metrics.agent.events import calls_by_agent, in_parallel
from fairtrial.metrics.agent.tool_kinds import Command, command_of, kind_by_name

OTHER = "other"
# The first class that matches wins.
ERROR_CLASSES = {
    "rejected": r"rejected|declined",
    "timeout": r"time[d ]*out|deadline exceeded",
    "rate_limit": r"rate.?limit|too many requests|quota",
    "permission": r"permission|forbidden|unauthori[sz]ed|not allowed|denied",
    "not_found": r"not.?found|no such|does not exist|unknown (tool|function)",
    "unavailable": r"not available|unavailable|not enough|connection (refused|reset)",
    "invalid_input": (
        r"invalid|validation|required|missing|unexpected keyword|must be|does not (add up|match)"
    ),
    "exit_code": r"exit code",
}

# Not `Errors: 0`, nor a listing that starts with `Error.tsx`.
_ERROR_TEXT = re.compile(r"\s*(Error\b(?![./-]\w)|(?i:error):)")
_FAILED = ("error", "failure", "failed")
# How Claude Code and Codex answer a call that the user or the user's hook stopped, or that they
# dropped themselves.
_CALLED_OFF = re.compile(
    r"The user doesn't want to|(Exit code \d+\n)?\[Request interrupted by user"
    r"|(patch|exec command) rejected by user|(Wall time: .*\n)?aborted by user"
    r"|<tool_use_error>(Sibling tool call errored|Cancelled: parallel tool call)"
    r"|(Hook )?PreToolUse:\S+ (denied|hook)|Permission (to use|for) .{1,300}? (has been|was) denied"
)
# What Claude Code and Codex put before a command's output.
_HEADER = re.compile(
    r"((Command:|Chunk ID|Wall time|Original token count|Exit code|Process exited|Output:).*\n?)*"
)
_OUTAGE = re.compile(
    r"service unavailable|bad gateway|temporar|overloaded|rate.?limit|too many requests"
    r"|time[d ]+out|try again later",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(
    r"not.?found|no such|does not exist|not registered|n(o|ão) (encontrad|existe|registrad)"
    r"|introuvable|nicht gefunden|不存在",
    re.IGNORECASE,
)
_MERGE_CONFLICT = re.compile(r"^CONFLICT \(", re.MULTILINE)
_NO_FILE = re.compile(r"no such file|no matches found|cannot find path", re.IGNORECASE)
# A look-up that expects to fail: it hides its complaints, or asks whether a program is there.
_PROBE = re.compile(r"2> ?/dev/null|\b(which|command -v) ")
# Agents look for these notes to themselves, which need not exist.
_NOTES = re.compile(r"\b(MEMORY|CLAUDE|AGENTS)\.md$")
# How a reader says that a file must be read in parts.
_TOO_LONG = re.compile(r"File content \(.*\) exceeds maximum")
# `gh pr checks` exits with 8 while checks are pending.
_EXIT_NO = re.compile(r"code:? [18]$", re.MULTILINE)
_EXIT_CODE = re.compile(r"^(Exit code|Process exited with code):? \d", re.MULTILINE)
_NOT_INSTALLED = re.compile(r"code:? 12[67]$|command not found|not permitted", re.MULTILINE)
_MISUSE = re.compile(
    r"usage:|(unknown|unrecogni[sz]ed|invalid|illegal|unexpected) (\w+ )?(flag|option|command"
    r"|argument|field|revision|token)|syntax ?error|parse error|no such file|no matches found"
    r"|did not match|is a directory|not a (git repository|directory)",
    re.IGNORECASE,
)
_COMPLAINT = re.compile(r"no such file|not found|error|denied|not permitted", re.IGNORECASE)


def has_result(call: ToolCall) -> bool:
    """Return whether it is known how the call ended."""
    return call.result is not None or call.is_error is not None


def ran_to_its_end(call: ToolCall) -> bool:
    """Return whether the call has a result, and neither the user nor a hook stopped it."""
    return has_result(call) and not _was_called_off(call)


def output_of(call: ToolCall) -> str:
    """Return the call's result as text, without the timings that come before a command's."""
    return _HEADER.sub("", as_text(call.result), count=1).strip()


def is_error(call: ToolCall) -> bool:
    """Return whether the log flags the result as an error, or its text or JSON says so."""
    if call.is_error:
        return True
    result: Any = parsed(call.result)
    if isinstance(result, dict):
        flagged = any(result.get(key) for key in ("error", "errors", "isError"))
        return flagged or str(result.get("status")).lower() in _FAILED
    return isinstance(result, str) and bool(_ERROR_TEXT.match(result))


def has_failed(call: ToolCall) -> bool:
    """Return whether the call is an error, but for a stopped one, a conflict or an empty search."""
    return is_error(call) and not _was_called_off(call) and not _answered_no(call)


def is_mistake(call: ToolCall) -> bool:
    """Return whether a call failed because the call itself was wrong, or the tool was broken.

    A command's exit code is more often a verdict on the project or the machine, as when a test
    fails or a program is not installed. So a command counts only if it was told that it is wrong.
    """
    command, result = command_of(call), as_text(call.result)
    if command is None:  # With an exit code, it reads the output of an earlier command.
        return not _EXIT_CODE.search(result[:500])
    if command.checks or _NOT_INSTALLED.search(result):
        return False
    return not _EXIT_CODE.search(result[:500]) or bool(_MISUSE.search(result))


def failed_calls(trace: Trace) -> list[ToolCall]:
    """Return the calls with an error, but for look-ups whose answer is that nothing is there.

    "No such customer" answers a name that the user misspelt, as "no such file" answers `ls`.
    """
    failed, told = [], []
    for step in trace.steps:
        if step.kind == "message" and step.role == "user" and step.agent is None:
            told.append(step.text)
        elif step.kind == "tool_call" and has_failed(step) and not _found_nothing(step, told):
            failed.append(step)
    return failed


def _found_nothing(call: ToolCall, told: list[str]) -> bool:
    values, output = texts_given(call), output_of(call)
    if command := command_of(call):
        is_probe = _PROBE.search(as_text(call.arguments))
        return not command.actions and bool(is_probe or _NO_FILE.search(output))
    if _TOO_LONG.match(output) or (any(map(_NOTES.search, values)) and _NOT_FOUND.search(output)):
        return kind_by_name(call.name) == "read"
    quoted = {value for value in values if value in output}
    if kind_by_name(call.name) != "read":
        values, nothing = quoted, bool(_NOT_FOUND.search(output))
    else:  # In any language, such an error quotes what was not found.
        unexplained = error_class(call, ERROR_CLASSES) == OTHER and not may_pass(call)
        nothing = bool(_NOT_FOUND.search(output) or (quoted and unexplained))
    if not (values and nothing):
        return False
    if any(key.endswith("_id") and str(value).isalpha() for key, value in call.arguments.items()):
        return False  # The agent gave a name where an id was wanted.
    said = "\n".join(told)
    # Not all of them, since the agent rewrites a date or a telephone number.
    return 2 * sum(_holds(said, value) for value in values) > len(values)


def _holds(said: str, value: str) -> bool:
    """Return whether the text holds the value, or a long id without its prefix, such as `#W`."""
    bare = re.sub(r"^\W?[A-Z]?(?=\d{6,}$)", "", value)
    whole = rf"(?<![\w.@])({re.escape(value)}|{re.escape(bare)})(?![\w@])"
    return bool(re.search(whole, said, re.IGNORECASE))


def texts_given(call: ToolCall) -> set[str]:
    """Return the values of the call's arguments that are text."""
    given = call.arguments.values() if isinstance(call.arguments, dict) else ()
    return {value for value in given if isinstance(value, str) and value}


def may_pass(call: ToolCall) -> bool:
    """Return whether the error is an outage, after which the same call may well work."""
    return has_failed(call) and bool(_OUTAGE.search(output_of(call)[:200]))


def _was_called_off(call: ToolCall) -> bool:
    return isinstance(call.result, str) and bool(_CALLED_OFF.match(call.result))


def _answered_no(call: ToolCall) -> bool:
    """Return whether the exit code is an answer: `grep` found no match, or git found a conflict."""
    command, header = command_of(call), _HEADER.match(as_text(call.result))
    if not (command and header and _EXIT_NO.search(header[0])):
        return False
    output = output_of(call)
    if not command.ends_in_a_question:
        return bool(_MERGE_CONFLICT.search(output))
    return not output or not (command.actions or _COMPLAINT.search(output))


def error_class(call: ToolCall, classes: Mapping[str, str]) -> str:
    text = as_text(call.result)
    matching = (name for name, pattern in classes.items() if search(pattern, text, re.I))
    return next(matching, OTHER)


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
    if file and later_file and not failed.looks_up:
        # A file that could not be edited may be written whole.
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
