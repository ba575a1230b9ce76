import cProfile
import json
import pstats

import pytest

from fairtrial.logs.span import Span
from fairtrial.logs.spans import span_trial
from tests.support import logs
from tests.support.logs import flat, read, trials_in, write_lines


def span(number, parent=None, error=None, events=(), **attributes):
    times = {"start_ns": number * 10**6, "end_ns": (number + 1) * 10**6}
    parent_id, given = parent and str(parent), flat(attributes, "gen_ai")
    return Span("t", str(number), parent_id, attributes=given, events=events, error=error, **times)


def chat(number, parent=None, tokens=10, **more):
    usage = {"input_tokens": tokens}
    return span(number, parent, operation={"name": "chat"}, usage=usage, **more)


def tool(number, name, parent=None, call=None, **more):
    named = {"name": name, "call": call}
    return span(number, parent, operation={"name": "execute_tool"}, tool=named, **more)


def trace_of(*spans):
    return span_trial(spans, "here").trace


def test_spans_without_text_leave_messages_and_tools_unknown():
    trace = trace_of(chat(1))

    assert (trace.captured, trace.answer, trace.usage.input_tokens) == (("model_call",), None, 10)


def test_an_operation_of_an_exporters_own_is_still_a_model_call():
    given = {"request": {"model": "m"}, "usage": {"input_tokens": 10}}
    spans = [
        span(n, operation={"name": name}, **given)
        for n, name in enumerate(("ask", "embeddings"), 1)
    ]

    assert trace_of(*spans).usage.input_tokens == 10


def test_nested_and_repeated_spans_are_one_model_call():
    inner = chat(2, parent=1, tokens=None)

    assert [c.usage.input_tokens for c in trace_of(chat(1), inner, inner).model_calls] == [10]


def test_a_span_that_sums_several_calls_is_not_a_call_itself():
    trace = trace_of(chat(1, tokens=30), chat(2, 1, tokens=10), chat(3, 1, tokens=20))

    assert [call.usage.input_tokens for call in trace.model_calls] == [10, 20]


def test_a_model_inside_a_tool_is_a_sub_agent_and_a_call_of_its_own():
    trace = trace_of(chat(1), tool(2, "research", parent=1), chat(3, parent=2))

    inner = trace.model_calls[1]
    assert (inner.agent, inner.parent) == ("research", trace.tool_calls[0].id)
    assert (trace.usage.input_tokens, inner.start_ms, inner.duration_ms) == (20, 2, 1)


def test_a_tools_client_and_server_are_one_call_and_its_error_is_no_crash():
    trace = trace_of(span(1), tool(2, "ls", 1, error="denied"), tool(3, "ls", 2))

    assert [(call.result, call.is_error) for call in trace.tool_calls] == [("denied", True)]
    assert trace.status == "ok"


def test_parallel_calls_without_ids_are_matched_by_their_arguments():
    parts = [{"type": "tool_call", "name": "get", "arguments": {"n": n}} for n in (1, 2)]
    asked = chat(1, output={"messages": json.dumps([{"role": "assistant", "parts": parts}])})
    second = tool(2, "get", call={"arguments": '{"n": 2}', "result": "two"})
    first = tool(3, "get", call={"arguments": '{"n": 1}', "result": "one"})

    assert [call.result for call in trace_of(asked, second, first).tool_calls] == ["one", "two"]


def test_a_failed_model_call_fails_the_trace_unless_a_later_one_works():
    failed = chat(1, tokens=None, error="Request timed out")

    retried = trace_of(failed, chat(2))

    assert trace_of(failed).status == "timeout"
    assert (retried.status, retried.failures[0].recovered) == ("ok", True)
    assert trace_of(span(1, error="KeyError"), chat(2, parent=1)).status == "failed"


def test_messages_may_travel_as_events():
    events = [
        ("gen_ai.user.message", {"content": "Hi"}),
        ("gen_ai.choice", {"message": '{"content": "Hello"}'}),
    ]

    trial = span_trial([chat(1, events=events)], "here")

    assert (trial.case.input, trial.trace.answer) == ("Hi", "Hello")


def test_parents_in_a_ring_do_not_hang():
    assert len(trace_of(span(1, parent=2), span(2, parent=1), chat(3, parent=1)).model_calls) == 1


def test_a_trace_may_be_spread_over_files_among_others(tmp_path):
    spans = logs.sdk_spans(logs.genai_attributes())
    other = {"context": {"trace_id": "0x1", "span_id": "0x1"}, "name": "GET /health"}
    write_lines(tmp_path / "a.jsonl", [*spans[3:], other])
    write_lines(tmp_path / "b.jsonl", spans[:5])

    (trial,), unreadable, notices = read(tmp_path)

    assert (len(trial.trace.model_calls), len(trial.trace.tool_calls), unreadable) == (4, 4, [])
    assert notices[0].endswith("traces with no model or tool span: 1.")


def test_hex_in_capitals_and_base64_name_the_same_trace(tmp_path):
    ids = (logs.TRACE_ID.upper(), "CvdlGRbNQ92ESOshHIAxnA==")
    path = write_lines(tmp_path / "x.jsonl", [logs.otlp(logs.genai_attributes(), i) for i in ids])

    assert [trial.case.id for trial in trials_in(path)] == [logs.TRACE_ID]


@pytest.mark.parametrize("call_id", [str, lambda number: None], ids=["ids", "no ids"])
def test_the_work_on_a_trace_without_results_grows_in_step_with_its_length(call_id):
    def function_calls(length):
        spans = [tool(number, "get", call={"id": call_id(number)}) for number in range(1, length)]
        with cProfile.Profile() as profile:
            trace = trace_of(*spans)
        assert [call.result for call in trace.tool_calls] == [None] * len(spans)
        return pstats.Stats(profile).total_calls

    function_calls(2)  # Validators are built on first use.
    assert function_calls(1000) < 12 * function_calls(100)


def test_the_tool_calls_of_an_earlier_turn_are_not_counted_in_this_turns_trace():
    def user(text):
        return [{"role": "user", "parts": [{"type": "text", "content": text}]}]

    asked, answered = logs.genai_turn("", [("c1", "get_order", {}, "It costs $5.")])
    again, answered_again = logs.genai_turn("", [("c2", "refund", {}, "Refunded.")])
    history = [*user("Find it."), *asked, *answered, *user("Refund it.")]
    requests = [
        (history, again),
        (history + again + answered_again, logs.genai_turn("Done.", [])[0]),
    ]

    trace = trace_of(
        *(
            chat(n, input={"messages": json.dumps(told)}, output={"messages": json.dumps(reply)})
            for n, (told, reply) in enumerate(requests, 1)
        )
    )

    assert [(call.name, call.result) for call in trace.tool_calls] == [("refund", "Refunded.")]
    assert [one.text for one in trace.messages if one.role == "system"] == ["It costs $5."]
