import gc
import gzip
import json
import random
import tracemalloc
from pathlib import Path

import pytest
from pydantic import ValidationError

from fairtrial.core.errors import InputError
from fairtrial.core.trace import Trace
from fairtrial.logs import records
from fairtrial.logs.reader import read_logs
from fairtrial.logs.settings import LogSource
from tests.support import logs
from tests.support.logs import FORMATS, read, trials_in, write_lines


def chat(name, **more):
    said = [{"role": "user", "content": f"Is {name} in Zürich?"}]
    return {"id": name, "messages": [*said, {"role": "assistant", "content": "Yes."}], **more}


def line(name):
    return json.dumps(chat(name), ensure_ascii=False)


def lines_of(unreadable):
    return [int(one.place.rpartition(":")[2]) for one in unreadable]


def test_each_broken_line_is_located_and_costs_no_other(tmp_path):
    path = tmp_path / "log.jsonl"
    broken = [line("b")[:40], "INFO started", "INFO ready", line("c") + "}", '{"x": 1}', "7"]
    wrong_shape = json.dumps({"messages": [{"role": "narrator", "content": "Once"}]})
    path.write_text("\n".join([line("a"), *broken, wrong_shape, "", line("d"), line("e")[:-2]]))

    trials, unreadable, _ = read(path)

    assert [trial.case.id for trial in trials] == ["a", "d"]
    assert lines_of(unreadable) == [2, 3, 4, 5, 6, 7, 8, 11]
    assert unreadable[4].problem.endswith(
        "Its keys are: x. Name its parts with `fields:`, under `traces:` in a suite."
    )
    assert 'the role "narrator"' in unreadable[6].problem


def test_a_broken_array_says_which_lines_were_lost(tmp_path):
    path = tmp_path / "log.json"
    path.write_text(f"[\n  {line('a')},\n  {{oops}},\n  {line('c')}\n]\n")

    trials, (unreadable,), _ = read(path)

    assert [trial.case.id for trial in trials] == ["a"]
    assert unreadable.problem.endswith("Lines 3 to 5 were not read.")


def test_a_conversation_that_is_cut_short_gives_no_half_trace(tmp_path):
    path = tmp_path / "log.json"
    path.write_text(json.dumps(logs.messages())[:-30])

    trials, unreadable, _ = read(path)

    assert (trials, len(unreadable)) == ([], 1)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: "".join(json.dumps(chat(name), indent=2) for name in "ab").encode(),
        lambda text: json.dumps([chat("a"), chat("b")], indent=1).encode(),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(saved, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(saved(f"{line('a')}\n{line('b')}\n"))

    assert [trial.case.input for trial in trials_in(path)] == ["Is a in Zürich?", "Is b in Zürich?"]


def test_a_folder_is_searched_and_what_is_passed_over_is_said(tmp_path):
    write_lines(tmp_path / "day2" / "calls.jsonl.1", [chat("a")])
    write_lines(tmp_path / "output.txt", [chat("b")])
    write_lines(tmp_path / ".cache" / "x.json", [chat("hidden")])
    (tmp_path / "NOTES.md").write_text("# Notes")
    (tmp_path / "empty.json").write_text("")
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(line("c").encode())[:-9])

    trials, unreadable, notices = read(tmp_path)

    assert [trial.case.id for trial in trials] == ["a", "b"]
    assert [one.place for one in unreadable] == [str(tmp_path / "cut.json.gz")]
    assert "empty.json: passed over" in notices[0] and notices[1].endswith("not a log: NOTES.md.")


def test_a_missing_path_and_a_folder_without_logs_are_errors(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "logs")
    with pytest.raises(InputError, match="no JSON or JSONL file"):
        read(tmp_path)


def test_a_named_format_reads_nothing_else(tmp_path):
    path = write_lines(tmp_path / "log.jsonl", [chat("a"), logs.otlp(logs.genai_attributes())])

    trials, (unreadable,), _ = read(path, format="spans")

    assert [trial.case.id for trial in trials] == [logs.TRACE_ID]
    assert 'not a "spans" record' in unreadable.problem


def test_case_ids_do_not_depend_on_the_order_or_the_file(tmp_path):
    first, second = chat("a")["messages"], chat("b")["messages"]

    one = trials_in(write_lines(tmp_path / "one.jsonl", [first, second]))
    other = trials_in(write_lines(tmp_path / "other.jsonl", [second, first]))

    assert [t.case.id for t in one] == [t.case.id for t in reversed(other)]
    assert one[0].case.id != one[1].case.id


def test_a_reward_is_an_outcome_and_only_a_crash_is_a_status(tmp_path):
    given = [chat("a", reward=0), chat("b", error="Request timed out"), chat("c", error="boom")]

    traces = [trial.trace for trial in trials_in(write_lines(tmp_path / "log.jsonl", given))]

    assert [(t.status, t.outcome) for t in traces] == [
        ("ok", 0),
        ("timeout", None),
        ("failed", None),
    ]


def test_calls_in_an_unknown_shape_are_unreadable_and_not_zero(tmp_path):
    shapes = [{"content": [{"type": "tool-call"}]}, {"content": [{"toolUse": {}}]}, {"parts": []}]
    given = [[{"role": "assistant", **shape}] for shape in shapes]

    trials, unreadable, _ = read(write_lines(tmp_path / "log.jsonl", given))

    assert (trials, lines_of(unreadable)) == ([], [1, 2, 3])


def test_a_picture_is_kept_by_hash(tmp_path):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    path = write_lines(tmp_path / "log.json", [[{"role": "user", "content": [picture]}]])

    trace = trials_in(path)[0].trace

    assert trace.blobs[trace.messages[0].images[0].blob] == b"hi"


def test_fields_name_the_parts_of_any_record(tmp_path):
    turns = [{"from": "human", "value": "Hi"}, {"from": "ai", "value": "Hello"}]
    record = {"Ticket No": "T1", "log": {"turns": turns, "llm": "m"}, "solved": True}
    fields = {"id": "Ticket No", "messages": "log.turns", "role": "from", "content": "value"}
    fields |= {"variant": "log.llm", "outcome": "solved", "reference": "idael"}

    (trial,), unreadable, notices = read(write_lines(tmp_path / "x.jsonl", [record]), fields=fields)

    assert (trial.case.id, trial.variant, trial.trace.outcome, unreadable) == ("T1", "m", 1, [])
    assert (trial.case.input, trial.trace.answer) == ("Hi", "Hello")
    assert 'no record has "idael"' in notices[0]


def test_a_question_and_its_answer_say_nothing_of_tools(tmp_path):
    path = write_lines(tmp_path / "x.jsonl", [{"q": "2+2?", "a": "4", "tokens": [7, 1]}, {"b": 1}])
    fields = {"input": "q", "answer": "a", "input_tokens": "tokens[0]"}

    (trial,), unreadable, _ = read(path, fields=fields)

    assert (trial.case.input, trial.trace.answer) == ("2+2?", "4")
    assert (trial.trace.usage.input_tokens, trial.trace.usage.output_tokens) == (7, None)
    assert "tool_call" not in trial.trace.captured and lines_of(unreadable) == [2]


def test_a_misspelt_field_is_refused_with_a_suggestion():
    with pytest.raises(ValidationError, match='Did you mean "messages"'):
        LogSource(path="x", fields={"mesages": "log"})


def test_tau_bench_files_in_one_folder_are_variants(tmp_path):
    for name in ("gpt", "sonnet"):
        write_lines(tmp_path / f"{name}.json", FORMATS["tau-bench"]())

    assert [trial.variant for trial in trials_in(tmp_path)] == ["gpt", "sonnet"]


def test_tau2_keeps_crashes_and_leaves_the_users_own_calls_out(tmp_path):
    results = logs.tau2_results(3)
    own = [
        {"role": "user", "content": None, "tool_calls": [{"id": "u", "name": "reboot"}]},
        {"role": "tool", "id": "u", "content": "done", "requestor": "user"},
    ]
    first, second, third = results["simulations"]
    first |= {"messages": first["messages"] + own, "termination_reason": "max_steps"}
    second["messages"] = [{"content": "no role"}]
    third["termination_reason"] = "agent_error"

    trials, unreadable, _ = read(write_lines(tmp_path / "results.json", [results]))

    found = [(t.case.id, t.variant, t.repeat, t.trace.status) for t in trials]
    assert found == [("retail/7", "m", 0, "ok"), ("retail/7", "m", 2, "failed")]
    assert (len(trials[0].trace.tool_calls), len(unreadable)) == (4, 1)


def test_interleaved_exchanges_are_sorted_into_their_conversations(tmp_path):
    one = list(logs.openai_exchanges())
    other = json.loads(json.dumps(one).replace("Please", "Kindly"))
    for number, exchange in enumerate(reversed(one + other)):
        write_lines(tmp_path / f"{number}.json", [exchange])

    assert [len(trial.trace.model_calls) for trial in trials_in(tmp_path)] == [4, 4]


def test_a_failed_request_is_kept_whether_or_not_a_retry_got_past_it(tmp_path):
    first, second, third, _ = logs.openai_exchanges()
    refused = {"response": {"status_code": 429, "body": {"error": {"message": "slow down"}}}}
    path = write_lines(tmp_path / "x.jsonl", [first, second | refused, second, third | refused])

    (trial,) = trials_in(path)

    assert [(one.message, one.recovered) for one in trial.trace.failures] == [
        ("slow down", True),
        ("slow down", False),
    ]
    assert trial.trace.status == "failed"
    assert [call.result is not None for call in trial.trace.tool_calls] == [True] * 3


def test_interactions_are_merged_by_time_and_keep_every_failure(tmp_path):
    def interaction(second, failure):
        return {
            "input": {"issue": f"step {second}", "setup_context": "the disk is full"},
            "output": f"answer {second}",
            "performance": {"sdk": "acme", "model_version": "m-1", "iterations": 2},
            "metadata": {"timestamp": f"2025-01-02T03:04:0{second}Z", "failure_analysis": failure},
        }

    as_text = json.dumps({"failure_type": "infrastructure", "failure_reason": "no cluster"})
    write_lines(tmp_path / "fix_disk_full_acme_a.jsonl", [interaction(2, "{broken")])
    write_lines(tmp_path / "fix_disk_full_acme_b.jsonl", [interaction(1, as_text)])

    (trial,) = trials_in(tmp_path)

    assert trial.case.metadata == {"tool": "fix", "scenario": "disk_full"}
    assert (trial.case.input, trial.trace.answer) == ("step 1", "answer 2")
    assert trial.case.fields == {"setup_context": "the disk is full"}
    assert [failure.message for failure in trial.trace.failures] == ["no cluster", "{broken"]
    assert (trial.trace.metadata["iterations"], trial.trace.metadata["tool_calls"]) == (4, None)


def test_a_flat_interaction_names_its_own_scenario(tmp_path):
    record = {"operation": "remediate-investigation", "test_scenario": "oom", "modelVersion": "m"}
    record |= {"user_intent": "fix it", "status": "timeout", "toolCallCount": 3}

    (trial,) = trials_in(write_lines(tmp_path / "metrics.jsonl", [record]))

    assert (trial.case.id, trial.case.input) == ("remediate_oom", "fix it")
    assert (trial.trace.status, trial.trace.metadata["tool_calls"]) == ("timeout", 3)


@pytest.mark.parametrize("name", FORMATS)
def test_reading_in_slices_changes_nothing(name, tmp_path, monkeypatch):
    path = write_lines(tmp_path / "log.jsonl", FORMATS[name]())
    whole = trials_in(path)

    monkeypatch.setattr(records, "LARGE", 20)
    monkeypatch.setattr("fairtrial.formats.jsonstream._CHUNK", 16)

    assert trials_in(path) == whole


def places(value):
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in pairs:
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@pytest.mark.parametrize("name", FORMATS)
def test_no_wrong_value_anywhere_crashes_the_reader_or_gives_an_invalid_trace(name, tmp_path):
    chance, text = random.Random(name), json.dumps(list(FORMATS[name]()))
    for _ in range(40):
        damaged = json.loads(text)
        holder, key = chance.choice(list(places(damaged)))
        holder[key] = chance.choice([None, 7, "x\ud83d", [], {}, [[1]], {"a": {}}, True])

        trials, unreadable, _ = read(write_lines(tmp_path / "log.jsonl", damaged))

        assert trials or unreadable or holder[key] in (None, [], {})
        assert all(Trace.from_json(trial.trace.to_json()) == trial.trace for trial in trials)


def one_export(count):
    requests = [logs.otlp(logs.genai_attributes(), f"{n:032x}") for n in range(1, count + 1)]
    spans = [span for one in requests for span in one["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]


@pytest.fixture
def no_collections():
    """A full collection empties Python's stock of spare tuples, whose refill looks like growth."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize(
    "log",
    [
        lambda count: [[{"messages": logs.messages()}] * count],
        lambda count: [logs.tau2_results(count)],
        lambda count: [logs.otlp(logs.genai_attributes(), f"{n:032x}") for n in range(count)],
        one_export,
    ],
)
def test_memory_does_not_grow_with_the_number_of_traces(log, tmp_path, no_collections):
    def peak(count):
        path = write_lines(tmp_path / "log.json", log(count))
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_logs(path, Path(), pytest.fail)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(400)  # It builds the validators, and fills that stock.
    assert peak(4000) < 1.5 * peak(400)
