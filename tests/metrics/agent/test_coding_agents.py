"""The detectors on an agent that works through a shell and edits files."""

import pytest

from fairtrial.core.trace import TraceBuilder
from fairtrial.metrics import agent
from fairtrial.metrics.agent.results import failed_calls, ran_to_its_end
from tests.metrics.agent.test_detectors import counts


def ran(command, output="", code=0):
    result = f"Exit code {code}\n{output}" if code else output
    return "Bash", {"command": command}, result, bool(code)


def failed(command, output="it failed"):
    return ran(command, output, 1)


def edited(path, error=None, tool="Edit"):
    return tool, {"file_path": path}, error or "Updated.", bool(error)


def trace_of(*calls, **fields):
    builder = TraceBuilder()
    for name, arguments, result, is_error in calls:
        reply = builder.message("assistant", "")
        builder.tool_call(name, arguments, result=result, is_error=is_error, parent=reply)
    return builder.build(**fields)


@pytest.mark.parametrize(
    "calls",
    [
        [failed("pytest -q"), edited("app.py"), ran("pytest -q")],
        [failed("cd a && npm run test"), edited("a.js"), ran("CI=1 npx vitest 2>&1 | tail")],
        [failed("pytest"), ran("uv run python -m pytest tests/")],
        [failed("go build ./..."), edited("a.go"), ran("go test ./...")],
        [failed("python app.py", "python: command not found"), ran("python3 app.py")],
        [failed("/bin/bash -lc 'python -V'"), ran("/bin/bash -lc 'python3 -V'")],
        [failed("python - <<'EOF'\nimport x\nEOF"), ran("python3 - <<'EOF'\nimport y\nEOF")],
        [failed("git push"), ran("git pull --rebase"), ran("git push -u origin main")],
        [failed("cat a.yml", "Is a directory"), ("Glob", {"pattern": "a.*"}, "a.yaml", False)],
        [edited("a.py", "String not found"), edited("b.py"), edited("a.py", tool="Write")],
        [("find_user_by_email", {}, "Error: no", True), ("find_user_by_name", {}, "u1", False)],
    ],
)
async def test_a_failure_is_put_right_by_a_later_call_that_does_its_job(calls):
    assert await counts(agent.recovery, trace_of(*calls)) == (1, 1)


@pytest.mark.parametrize(
    "calls",
    [
        [failed("pytest -q"), ran("ls"), ran("git commit -am done")],
        [failed("npm test"), ran("npm install"), ran("npm run lint")],
        [failed("pytest"), ran("cat tests/test_app.py"), ran("grep -r test .")],
        [failed("git push"), ran("git status")],
        [edited("a.py", "String not found"), edited("a.py", tool="Read")],
        [("get_order", {}, "Error: no", True), ("get_user", {}, "u1", False)],
    ],
)
async def test_another_call_that_works_does_not_put_a_failure_right(calls):
    assert await counts(agent.recovery, trace_of(*calls)) == (0, 1)


async def test_a_failure_that_the_agent_may_have_gone_round_is_not_counted():
    change = ("update_order", {"order": "A"}, "Error: shipped", True)
    same, other = (("cancel_order", {"order": name}, "done", False) for name in "AB")

    assert await counts(agent.recovery, trace_of(failed("wget x"), ran("curl -O y"))) is None
    assert await counts(agent.recovery, trace_of(edited("a.py", "No"), edited("b.py"))) is None
    assert await counts(agent.recovery, trace_of(change, outcome=1)) is None
    assert await counts(agent.recovery, trace_of(change, same, outcome=0)) is None
    assert await counts(agent.recovery, trace_of(change, other, outcome=0)) == (0, 1)


@pytest.mark.parametrize(
    ("calls", "in_a_loop"),
    [
        ([ran("mkdir a"), ran("touch a/b"), ran("ls a", "b")], 0),
        ([failed("make", "no go.sum"), ran("go mod tidy"), failed("make", "bad type")], 0),
        ([ran("sleep 30 && gh pr checks", "pending")] * 3, 0),
        ([failed("make", f"failed in {took}s") for took in (1, 2, 3)], 3),
        ([ran("ls", f"Wall time: {took} seconds\nOutput:\na") for took in (1, 2, 3)], 3),
    ],
)
async def test_commands_that_make_progress_are_no_loop(calls, in_a_loop):
    assert await counts(agent.loops, trace_of(*calls)) == (in_a_loop, 3)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (failed("grep -r 'a|b' src", ""), (0, 1)),
        (failed("git merge main", "Auto-merging a\nCONFLICT (content): Merge conflict"), (0, 1)),
        (failed("git diff --exit-code", "-a\n+b"), (0, 1)),
        (ran("ls .env* 2>/dev/null", "ls: .env*: No such file", 2), (0, 1)),
        (failed("rg '<<<<<<<|>>>>>>>' a.py | grep b", ""), (0, 1)),
        (ran("gh pr checks 7", "Build pending", 8), (0, 1)),
        (ran("grep '(' a.txt", "grep: Unmatched (", 2), (1, 1)),
        (ran("python run.py", "No such file", 2), (1, 1)),
        (failed("make && grep ok log", "make: *** no rule"), (1, 1)),
        (failed("./deploy.sh", ""), (1, 1)),
        (edited("a.py", "The user doesn't want to proceed with this tool use."), None),
        (edited("a.py", "<tool_use_error>Sibling tool call errored</tool_use_error>"), None),
        (ran("pytest", "[Request interrupted by user for tool use]", 137), None),
        (edited("a.py", "patch rejected by user"), None),
    ],
)
async def test_a_search_that_finds_nothing_or_a_call_that_never_ran_is_no_error(call, expected):
    trace = trace_of(call)
    ended = [each for each in trace.tool_calls if ran_to_its_end(each)]

    assert (len(failed_calls(trace)), len(ended)) == (expected or (0, 0))


CODEX_HEADER = "Command: zsh -lc x\nChunk ID: 1\nProcess exited with code 1\nOutput:\n"


@pytest.mark.parametrize(
    "call",
    [
        ("exec_command", {"cmd": "rg -n Widget src"}, CODEX_HEADER, True),
        failed("pytest -q", "FileNotFoundError: no such file"),
        ran("tsc", "tsc: command not found", 127),
        failed("npm unpublish a", "Refusing to delete the last version"),
        ("write_stdin", {"session_id": 1}, CODEX_HEADER + "--- FAIL: TestA", True),
        failed("which ffmpeg && which ffprobe", "ffmpeg not found"),
        failed("ls -d .trees 2>/dev/null; ls -d trees 2>/dev/null", ".trees"),
        failed("git worktree list && ls ../old", "ls: ../old: No such file or directory"),
        edited("/home/u/memory/MEMORY.md", "File does not exist.", tool="Read"),
        edited("big.log", "File content (61000 tokens) exceeds maximum allowed", tool="Read"),
        ("Bash", {"command": "git merge main"}, "Hook PreToolUse:Bash denied this tool", True),
        edited("a.md", "PreToolUse:Write hook error: [check.py]: not here", tool="Write"),
    ],
)
async def test_a_probe_a_verdict_or_a_call_that_a_hook_stopped_is_no_bad_call(call):
    assert await counts(agent.bad_calls, trace_of(ran("true"), call)) in ((0, 1), (0, 2))


@pytest.mark.parametrize(
    "call",
    [
        failed("gh pr diff --stat", "unknown flag: --stat"),
        failed("sed -n 1x a.py", "sed: unknown command"),
        edited("src/app.py", "File does not exist.", tool="Read"),
        edited("AGENTS.md", "String to replace not found in file."),
    ],
)
async def test_a_mistake_that_looks_like_a_probe_is_a_bad_call(call):
    assert await counts(agent.bad_calls, trace_of(call)) == (1, 1)
