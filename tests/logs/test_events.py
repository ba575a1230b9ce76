import pytest

from fairtrial.core.errors import InputError
from fairtrial.core.trace import TraceBuilder
from fairtrial.logs.events.streams import EVENT_READERS, detect_events
from tests.support import logs
from tests.support.logs import trials_in, write_lines


def play(*turns, builder=None):
    builder = builder or TraceBuilder()
    reader = EVENT_READERS[detect_events(turns[0])](builder)
    for builder.turn, events in enumerate(turns, 1):
        for event in events:
            reader.add(event)
        reader.end_turn()
    return reader, builder.build()


def claude_reply(reply_id, *content, **line):
    usage = {"input_tokens": 5, "output_tokens": 1}
    message = {"id": reply_id, "model": "m", "content": list(content), "usage": usage}
    return {"type": "assistant", "message": message, **line}


def claude_turn(number, own, total, cost):
    return [
        {"type": "system", "subtype": "init", "session_id": "s"},
        claude_reply(f"r{number}", {"type": "text", "text": "Done."}),
        {
            "type": "result",
            "subtype": "success",
            "usage": {"input_tokens": own},
            "modelUsage": {"m": {"inputTokens": total, "outputTokens": total, "costUSD": cost}},
        },
    ]


def codex_turn(*events):
    return [{"type": "thread.started", "thread_id": "t"}, {"type": "turn.started"}, *events]


def completed(total):
    return {"type": "turn.completed", "usage": {"input_tokens": total, "output_tokens": 0}}


def test_a_stream_is_told_by_its_first_line_that_decides():
    error = {"type": "error", "message": "Reconnecting"}

    assert detect_events(logs.claude_lines("session_id")) == "claude-code"
    assert detect_events(["text", error, *logs.codex_lines()]) == "codex"
    assert detect_events(logs.own_lines()) == detect_events([error]) == "events"
    assert detect_events([{"answer": 4}, {"type": "message", "content": "x"}, [1]]) is None


@pytest.mark.parametrize(("total", "cost"), [(250, 0.25), (150, 0.15)], ids=["running", "per turn"])
def test_claude_codes_totals_count_each_turn_once(total, cost):
    reader, trace = play(claude_turn(1, 100, 100, 0.1), claude_turn(2, 150, total, cost))

    assert [(c.turn, c.usage.input_tokens) for c in trace.model_calls] == [(1, 100), (2, 150)]
    assert trace.usage.cost_usd == pytest.approx(0.25)
    assert (reader.session_id, reader.error) == ("s", None)


def test_a_claude_code_turn_that_is_cut_short_keeps_its_input_and_not_a_placeholder():
    _, trace = play(claude_turn(1, 100, 100, 0.1)[:-1])

    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (5, None)
    assert trace.usage.cost_usd is None


def test_a_lone_claude_code_result_has_an_answer_and_says_nothing_of_tools():
    _, trace = play([{"type": "result", "subtype": "success", "result": "Done."}])

    assert (trace.answer, trace.captured) == ("Done.", ("message",))


def test_claude_codes_failure_is_its_error_and_not_its_answer():
    failed = claude_reply("r", {"type": "text", "text": "API Error: 529"}, error="server_error")

    reader, trace = play([failed])

    assert (reader.error, trace.answer) == ("API Error: 529", None)
    assert play([{"type": "result", "subtype": "error_max_turns"}])[0].error == "error_max_turns"


def test_a_sub_agents_file_joins_its_session(tmp_path):
    def at(second, line, **more):
        return {**line, "sessionId": "s", "timestamp": f"2025-01-02T03:04:0{second}Z", **more}

    def call(name, **arguments):
        return claude_reply(
            name, {"type": "tool_use", "id": name, "name": name, "input": arguments}
        )

    task = call("Task", prompt="Count them", subagent_type="Explore")
    prompt = {"type": "user", "message": {"role": "user", "content": "Count them"}}
    aside = {"isSidechain": True, "agentId": "a1"}
    write_lines(tmp_path / "s.jsonl", [at(1, task), at(4, call("Write"))])
    inner = [at(2, prompt, **aside), at(3, call("Glob"), **aside)]
    write_lines(tmp_path / "s" / "subagents" / "agent-a1.jsonl", inner)

    (trial,) = trials_in(tmp_path)

    calls = trial.trace.tool_calls
    assert [(c.name, c.agent) for c in calls] == [
        ("Task", None),
        ("Glob", "Explore"),
        ("Write", None),
    ]
    assert {said.parent for said in trial.trace.messages if said.agent} == {calls[0].id}


def test_codexs_usage_is_a_running_total():
    reader, trace = play(codex_turn(completed(100)), codex_turn(completed(250)))

    assert [call.usage.input_tokens for call in trace.model_calls] == [100, 150]
    assert reader.session_id == "t"


def test_a_failed_codex_turn_spent_an_unknown_amount():
    failed = {"type": "turn.failed", "error": {"message": "quota"}}

    reader, trace = play(codex_turn(completed(100)), codex_turn(failed))

    assert (reader.error, trace.usage.input_tokens) == ("quota", None)


def test_codexs_patch_leaves_file_changes_to_a_watched_workspace():
    patch = {"id": "1", "type": "file_change", "changes": [{"path": "a.txt", "kind": "add"}]}
    turn = codex_turn({"type": "item.completed", "item": patch}, completed(1))

    _, watched = play(turn, builder=TraceBuilder("file_change"))
    _, logged = play(turn)

    assert [step.kind for step in watched.steps] == ["tool_call", "model_call"]
    assert [step.kind for step in logged.steps] == ["tool_call", "file_change", "model_call"]


def test_a_log_keeps_an_error_that_the_agent_got_past(tmp_path):
    events = codex_turn({"type": "error", "message": "Reconnecting"}, {"type": "new"}, completed(1))

    (trial,) = trials_in(write_lines(tmp_path / "log.jsonl", events))

    assert (trial.trace.status, [one.recovered for one in trial.trace.failures]) == ("ok", [True])


def test_sessions_in_one_file_are_traces_of_their_own(tmp_path):
    hello = {"type": "message", "text": "Hello"}
    events = [{"type": "session", "id": "a"}, hello, {"type": "session", "id": "b"}, hello]
    path = write_lines(tmp_path / "log.jsonl", [*events, {"type": "error", "message": "boom"}])

    assert [(t.case.id, t.trace.status) for t in trials_in(path)] == [("a", "ok"), ("b", "failed")]


def test_our_own_calls_have_no_parent_unless_they_name_their_reply():
    call = {"type": "tool_call", "name": "ls"}

    _, trace = play([call, call | {"reply": 1}], [call | {"reply": 1}])

    assert [one.parent for one in trace.tool_calls] == [None, "s2", "s4"]


def test_a_broken_event_says_what_it_lacks():
    with pytest.raises(InputError, match='"tool_call" line: "name" is missing'):
        play([{"type": "message", "text": "Hello"}, {"type": "tool_call", "tool": "ls"}])


@pytest.mark.parametrize(
    "events", [claude_turn(1, 100, 100, 0.1), codex_turn(completed(1))], ids=["claude", "codex"]
)
def test_a_log_with_no_end_is_ok_with_a_notice_and_unknown_output(tmp_path, events):
    whole = write_lines(tmp_path / "whole.jsonl", events)
    cut = write_lines(tmp_path / "cut.jsonl", events[:-1])

    (trial,), unreadable, (notice,) = logs.read(cut)

    assert (trial.trace.status, trial.trace.usage.output_tokens, unreadable) == ("ok", None, [])
    assert notice.startswith(f"{cut}:2: a turn in this log has no end")
    assert logs.read(whole)[2] == []


def test_a_codex_turn_that_failed_has_an_end(tmp_path):
    events = codex_turn({"type": "turn.failed", "error": {"message": "quota"}})

    (trial,), _, notices = logs.read(write_lines(tmp_path / "log.jsonl", events))

    assert (trial.trace.status, notices) == ("failed", [])


def test_a_broken_line_leaves_a_gap_in_its_own_session_only(tmp_path):
    hello = '{"type": "message", "text": "Hello"}'
    lines = ['{"type": "session", "id": "a"}', hello, '{"type": "tool_call", "name": "a"b"}']
    path = tmp_path / "log.jsonl"
    path.write_text("\n".join([*lines, '{"type": "session", "id": "b"}', hello]))

    (first, second), unreadable, _ = logs.read(path)

    assert (first.trace.status, len(unreadable), second.trace.unread) == ("ok", 1, [])
    assert first.trace.unread[0].message.startswith(f"{path}:3")


def test_negative_usage_is_unreadable_and_leaves_the_total_unknown(tmp_path):
    events = [{"type": "usage", "input_tokens": count} for count in (9, -5)]
    chat = {"messages": [{"role": "assistant", "content": "b"}], "usage": {"input_tokens": -5}}

    (trial,), (line,), _ = logs.read(write_lines(tmp_path / "events.jsonl", events))
    trials, (record,), _ = logs.read(write_lines(tmp_path / "chat.jsonl", [chat]))

    assert (trial.trace.usage.input_tokens, trial.trace.unread, trials) == (None, [], [])
    assert all('"input_tokens" is -5' in one.problem for one in (line, record))
