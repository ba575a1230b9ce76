"""The counts that are recorded beside each public data set."""

from collections import Counter

import pytest

from fairtrial.core.usage import total_usage
from fairtrial.metrics.agent import is_error
from tests.support.data import real_data
from tests.support.logs import read, trials_in


def traces_in(name):
    return [trial.trace for trial in trials_in(real_data(f"traces/{name}"))]


def calls_of(traces):
    return [call for trace in traces for call in trace.tool_calls]


def roles(traces):
    results = sum(call.result is not None for call in calls_of(traces))
    return {**Counter(said.role for trace in traces for said in trace.messages), "tool": results}


def parallel(trace):
    return sorted(n for n in Counter(call.parent for call in trace.tool_calls).values() if n > 1)


def tokens(trace):
    return trace.usage.input_tokens, trace.usage.output_tokens


def fresh_input(usage):
    return usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens


def test_all_sets_read_as_one_folder_and_the_notes_beside_them_are_named():
    trials, unreadable, notices = read(real_data("traces"))

    assert (len(trials), unreadable) == (86 + 3 + 2 + 1 + 4 + 3 + 6 + 200, [])
    assert len(notices) == 1 and "ace/LICENSE, ace/SOURCE.md" in notices[0]


def test_ace():
    trials = trials_in(real_data("traces/ace"))
    traces = [trial.trace for trial in trials]

    kinds = Counter(trial.case.id.partition("_")[0] for trial in trials)
    assert kinds == {"base": 34, "disambiguation": 20, "hallucination": 32}
    assert roles(traces) == {"system": 86, "user": 250, "assistant": 419, "tool": 349}
    assert (len(calls_of(traces)), len({call.name for call in calls_of(traces)})) == (349, 46)
    assert sum(not trace.tool_calls for trace in traces) == 4
    assert sum(call.result == "" for call in calls_of(traces)) == 6
    unknown = {(trace.outcome, trace.duration_ms, *tokens(trace)) for trace in traces}
    assert unknown == {(None, None, None, None)}


def test_tau_bench():
    trials = trials_in(real_data("traces/tau-bench"))
    traces = [trial.trace for trial in trials]

    assert {(t.case.id, t.variant, t.repeat) for t in trials} == {
        (str(task), "default", trial) for task in range(50) for trial in range(4)
    }
    assert {trace.status for trace in traces} == {"ok"}
    won = [trial for trial in trials if trial.trace.outcome == 1]
    assert Counter(trial.repeat for trial in won) == {0: 21, 1: 22, 2: 20, 3: 21}
    assert Counter(Counter(t.case.id for t in won).values()) == {1: 12, 2: 10, 3: 4, 4: 10}
    assert roles(traces) == {"system": 200, "user": 1490, "assistant": 2454, "tool": 1164}
    assert sorted(Counter(call.name for call in calls_of(traces)).values(), reverse=True) == (
        [377, 141, 120, 104, 96, 92, 69, 53, 48, 38, 14, 8, 2, 2]
    )
    assert Counter(call.name for call in calls_of(traces) if is_error(call)) == {
        "update_reservation_flights": 42,
        "book_reservation": 30,
        "update_reservation_baggages": 1,
    }
    assert {call.result for call in calls_of(traces) if call.name == "think"} == {""}
    assert sum(not trace.tool_calls for trace in traces) == 18
    with_text = [
        said
        for trace in traces
        for said in trace.messages
        if said.text and any(call.parent == said.id for call in trace.tool_calls)
    ]
    assert len(with_text) == 90
    asked = [[(call.name, call.arguments) for call in trace.tool_calls] for trace in traces]
    repeats = [sum(call in calls[:at] for at, call in enumerate(calls)) for calls in asked]
    assert (sum(repeats), sum(map(bool, repeats))) == (32, 16)
    assert Counter(trace.steps[-1].kind for trace in traces) == {"message": 149, "tool_call": 51}


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("10e53c1d-51be-4c64-b5bf-99adb3fa4719", (2, 1, 1, 1, 1416, 137)),
        ("b38bbf6c-9a76-40ca-b09d-7a3911776e0f", (2, 1, 1, 0, 1426, 99)),
        ("e075a6c2-de4d-4125-9709-f0e178058190", (2, 2, 1, 0, 1535, 174)),
    ],
)
def test_anthropic_messages(name, counts):
    (trace,) = traces_in(f"anthropic-messages/{name}.json")

    calls, errors = trace.tool_calls, sum(map(is_error, trace.tool_calls))
    found = (len(trace.model_calls), len(calls), roles([trace])["tool"], errors, *tokens(trace))
    assert (found, parallel(trace)) == (counts, [])


@pytest.mark.parametrize(
    ("name", "model_calls", "tools", "errors", "batches", "spent", "turns"),
    [
        (
            "sample_main_transcript",
            12,
            {"Bash": 5, "Write": 3, "Read": 2},
            2,
            [2, 3],
            (132, 8467, 223265, 1480),
            5,
        ),
        (
            "full-session-two",
            11,
            {"Read": 3, "Edit": 2, "TodoWrite": 2, "ExitPlanMode": 2, "AskUserQuestion": 1},
            1,
            [2],
            (45, 63095, 307871, 107),
            4,
        ),
    ],
)
def test_claude_code_sessions(name, model_calls, tools, errors, batches, spent, turns):
    (trace,) = traces_in(f"claude-code-session/{name}.jsonl")
    usage = trace.usage

    assert len(trace.model_calls) == model_calls
    assert Counter(call.name for call in trace.tool_calls) == tools
    assert (roles([trace])["tool"], roles([trace])["user"]) == (10, turns)
    assert (sum(map(is_error, trace.tool_calls)), parallel(trace)) == (errors, batches)
    cached = (usage.cache_write_tokens, usage.cache_read_tokens)
    assert (fresh_input(usage), *cached, usage.output_tokens) == spent


def test_claude_code_stream():
    (trace,) = traces_in("claude-code-stream")
    by_model = {call.model: call for call in trace.model_calls}
    main = by_model["claude-sonnet-4-6"].usage

    assert {model: call.calls for model, call in by_model.items()} == {
        "claude-sonnet-4-6": 2,
        "claude-haiku-4-5-20251001": 1,
    }
    cached = (main.cache_write_tokens, main.cache_read_tokens)
    assert (fresh_input(main), *cached, main.output_tokens) == (4, 7281, 40618, 576)
    assert (fresh_input(trace.usage), trace.usage.output_tokens) == (577, 710)
    assert trace.usage.cost_usd == pytest.approx(0.0763163)
    assert trace.duration_ms == 19333 and trace.answer.startswith("There are **21**")
    started, inner = trace.tool_calls
    assert (started.name, inner.name, inner.agent) == ("Agent", "Bash", "Explore")
    assert next(said for said in trace.messages if said.id == inner.parent).parent == started.id
    assert not any(map(is_error, trace.tool_calls)) and parallel(trace) == []


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("hello_world", (1, 0, 0, 0, 7464, 25, 6528)),
        ("failed_command", (2, 1, 1, 0, 15086, 114, 14080)),
        ("file_change", (3, 1, 0, 1, 22857, 250, 20736)),
        ("multi_command", (2, 3, 0, 0, 30669, 205, 28288)),
    ],
)
def test_codex(name, counts):
    (trace,) = traces_in(f"codex/{name}.jsonl")

    commands = [call for call in trace.tool_calls if call.name == "command_execution"]
    changes = sum(step.kind == "file_change" for step in trace.steps)
    steps = (len(trace.messages), len(commands), sum(map(is_error, commands)), changes)
    assert (*steps, *tokens(trace), trace.usage.cache_read_tokens) == counts
    assert all(call.parent is None for call in trace.tool_calls)
    assert "file_change" not in trace.captured


AGENT = ["get_current_time", "write_file"]


@pytest.mark.parametrize(
    ("name", "spans", "model_calls", "tools", "spent"),
    [
        ("otel-genai/OPENAI_trace", 6, 3, AGENT, (1020, 76)),
        ("otel-genai/GOOGLE_trace", 7, 3, [*AGENT, "final_output"], (2251, 86)),
        ("otel-genai/LANGCHAIN_trace", 7, 4, AGENT, (1262, 125)),
        ("otel-genai/SMOLAGENTS_trace", 7, 3, [*AGENT, "final_answer"], (2294, 87)),
        ("otel-genai/tempo_export_with_batches", 86, 2, ["helm_list_releases"], (4648, 129)),
        ("otel-genai/helm", 96, 2, ["helm_list_releases"], (3776, 130)),
        ("openinference/OPENAI_trace", 9, 3, AGENT, (1048, 58)),
        ("openinference/LANGCHAIN_trace", 24, 3, AGENT, (1024, 57)),
        ("openinference/rag_earnings_agent", 18, 1, [], (629, 19)),
    ],
)
def test_spans(name, spans, model_calls, tools, spent):
    (trace,) = traces_in(f"{name}.json")

    assert (trace.metadata["spans"], len(trace.model_calls)) == (spans, model_calls)
    assert ([call.name for call in trace.tool_calls], tokens(trace)) == (tools, spent)
    assert (trace.status, trace.failures, parallel(trace)) == ("ok", (), [])
    assert all(call.parent and not is_error(call) for call in trace.tool_calls)
    assert roles([trace])["user"] == 1 and trace.answer


def test_retrieved_documents_become_contexts():
    (trace,) = traces_in("openinference/rag_earnings_agent.json")

    assert len(trace.output["contexts"]) == 3


def test_interactions_match_their_table():
    folder = real_data("interactions")
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in (folder / "SOURCE.md").read_text().splitlines()
        if line.startswith(("| recommend", "| remediate"))
    ]

    trials, unreadable, notices = read(folder)

    found = [
        [
            trial.case.metadata["tool"],
            trial.case.metadata["scenario"],
            trial.variant,
            *map(str, (trial.trace.metadata["interactions"], *tokens(trial.trace))),
            f"{trial.trace.duration_ms:.0f}",
            *(str(trial.trace.metadata[count]) for count in ("iterations", "tool_calls")),
            "".join(failure.kind for failure in trial.trace.failures),
        ]
        for trial in trials
    ]
    assert len(rows) == 24 and sorted(found) == sorted(rows)
    assert Counter(trial.trace.status for trial in trials) == {"ok": 17, "timeout": 3, "failed": 4}
    spent = total_usage(trial.trace.usage for trial in trials)
    assert (spent.input_tokens, spent.output_tokens) == (1046683, 116103)
    assert len({trial.case.id for trial in trials}) == 7
    assert all("tool_call" not in trial.trace.captured for trial in trials)
    broken = "remediate_manual_analyze_vercel_mistral-large-latest_2025-10-13_173814311Z.jsonl"
    assert [one.place for one in unreadable] == [f"{folder / broken}:1"]
    assert any(notice.endswith("own judge: 7.") for notice in notices)
