"""Codex's patches, sub-agents and forks, in the shapes that its source defines."""

import json

import pytest

from tests.support.cli import fairtrial
from tests.support.logs import trials_in, write_lines

PATCH = """*** Begin Patch
*** Add File: new.txt
+hello
*** Update File: app.py
@@
-a
+b
*** Update File: old.py
*** Move to: moved.py
@@
+c
*** Delete File: gone.txt
*** End Patch"""
CHANGES = [
    ("new.txt", "created"),
    ("app.py", "edited"),
    ("old.py", "deleted"),
    ("moved.py", "created"),
    ("gone.txt", "deleted"),
]
APPLIED = "Exit code: 0\nWall time: 0 seconds\nOutput:\nSuccess. Updated the following files:\n"


def line(kind, **payload):
    return {"timestamp": "2026-05-04T13:18:12Z", "type": kind, "payload": payload}


def said(role, text):
    return line("response_item", type="message", role=role, content=[{"text": text}])


def called(name, given, output, *between, call_id="c"):
    return [
        line("response_item", type="custom_tool_call", name=name, input=given, call_id=call_id),
        *between,
        line("response_item", type="custom_tool_call_output", output=output, call_id=call_id),
    ]


def counted(total, last):
    info = {
        "total_token_usage": {"input_tokens": total},
        "last_token_usage": {"input_tokens": last},
    }
    return line("event_msg", type="token_count", info=info)


def session(tmp_path, *lines):
    (trial,) = trials_in(write_lines(tmp_path / "s.jsonl", [line("session_meta", id="s"), *lines]))
    return trial.trace


def changes(trace):
    return [(step.path, step.change) for step in trace.steps if step.kind == "file_change"]


@pytest.mark.parametrize(
    "output",
    [
        "apply_patch verification failed: Failed to find expected lines in app.py:\na",
        "apply_patch handler received invalid patch input",
        "patch rejected by user",
        "failed to parse function arguments: missing field `input`",
        "execution error: Io(Os { code: 2 })",
        "exec_command failed for `ls`: CreateProcess",
        [{"type": "input_text", "text": "Script failed\nWall time 0.1 seconds\nOutput:\n"}],
    ],
)
def test_a_failure_with_no_exit_code_is_an_error_and_changes_no_file(tmp_path, output):
    trace = session(tmp_path, *called("apply_patch", PATCH, output))

    assert (trace.tool_calls[0].is_error, changes(trace)) == (True, [])


def test_a_command_that_prints_the_words_of_a_failure_has_not_failed(tmp_path):
    output = "Exit code: 0\nOutput:\napply_patch verification failed: no"

    assert session(tmp_path, *called("shell", "cat log", output)).tool_calls[0].is_error is False


@pytest.mark.parametrize(
    "given",
    [
        PATCH,
        json.dumps({"input": PATCH}),
        json.dumps({"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}\nEOF"]}),
    ],
)
def test_a_patch_gives_a_file_change_for_each_path(tmp_path, given):
    assert changes(session(tmp_path, *called("apply_patch", given, APPLIED))) == CHANGES


@pytest.mark.parametrize("patch_id", ["c", "exec-1"])
def test_changes_that_codex_lists_itself_count_once_and_keep_their_diff(tmp_path, patch_id):
    listed = {"/w/app.py": {"type": "update", "unified_diff": "-a\n+b\n", "move_path": None}}
    end = line("event_msg", type="patch_apply_end", call_id=patch_id, success=True, changes=listed)

    trace = session(tmp_path, *called("exec", PATCH, APPLIED, end))

    assert changes(trace) == [("/w/app.py", "edited")]
    assert (trace.steps[-1].diff, trace.steps[-1].parent) == ("-a\n+b\n", trace.tool_calls[0].id)


def test_an_audit_counts_patches_as_a_lower_bound_of_file_changes(project):
    session(project, *called("apply_patch", PATCH, APPLIED))

    assert "at least 5 file changes" in " ".join(fairtrial("audit", "s.jsonl").out.split())


def test_calls_to_sub_agents_are_tool_calls_with_their_answers(tmp_path):
    def item(event, number, tool, status, prompt=None, **states):
        fields = {"id": number, "type": "collab_tool_call", "tool": tool, "status": status}
        fields |= {"prompt": prompt, "receiver_thread_ids": list(states), "agents_states": states}
        return {"type": f"item.{event}", "item": fields}

    events = [
        {"type": "thread.started", "thread_id": "t"},
        item("started", 1, "spawn_agent", "in_progress", "Count them."),
        item("completed", 1, "spawn_agent", "completed", "Count them.", a={"status": "running"}),
        item("completed", 2, "wait", "completed", a={"status": "completed", "message": "Seven."}),
        item("completed", 3, "send_input", "failed", "Again.", b={"status": "not_found"}),
    ]

    (trial,) = trials_in(write_lines(tmp_path / "log.jsonl", events))

    spawn, wait, send = trial.trace.tool_calls
    assert (spawn.name, wait.name, send.name) == ("spawn_agent", "wait", "send_input")
    assert spawn.arguments == {"prompt": "Count them.", "receiver_thread_ids": ["a"]}
    assert ("Seven." in wait.result, wait.is_error, send.is_error) == (True, False, True)


def test_what_was_spent_before_a_session_file_began_is_not_counted(tmp_path):
    trace = session(tmp_path, counted(9000, 100), counted(9000, 100), counted(9250, 250))

    assert [call.usage.input_tokens for call in trace.model_calls] == [100, 250]


@pytest.mark.parametrize(
    "origin",
    [
        {"forked_from_id": "p"},
        {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "p"}}}},
    ],
)
def test_the_history_that_a_fork_copies_from_its_parent_counts_once(tmp_path, origin):
    history = [said("user", "List them."), *called("shell", "ls", "a"), counted(100, 100)]
    parent = [line("session_meta", id="p"), *history, said("assistant", "Done.")]
    own = [said("user", "Count them."), *called("shell", "wc", "1", call_id="d"), counted(130, 30)]
    write_lines(tmp_path / "1.jsonl", parent)
    copy = [line("session_meta", id="f", **origin), *parent, *own, said("assistant", "Done.")]
    write_lines(tmp_path / "2.jsonl", copy)

    found = {
        trial.case.id: (
            len(trial.trace.tool_calls),
            trial.trace.usage.input_tokens,
            trial.trace.answer,
        )
        for trial in trials_in(tmp_path)
    }

    assert found == {"p": (1, 100, "Done."), "f": (1, 30, "Done.")}


def test_a_skills_text_is_not_what_the_user_asked(tmp_path):
    trace = session(tmp_path, said("user", "<skill>\nx\n</skill>"), said("user", "Hi"))

    assert [message.role for message in trace.messages] == ["system", "user"]
